// What the test helper cannot reach. "#kit/" is this package's private name for its built modules.

import assert from "node:assert/strict";
import { test } from "node:test";

import { create } from "@bufbuild/protobuf";
import { z } from "zod";

import { ResumeSchema } from "#kit/generated/plugin_pb.js";
import { parse, stringify } from "#kit/json.js";
import { format } from "#kit/log.js";
import { Conversation, Unanswered } from "#kit/questions.js";
import { CompiledSchema } from "#kit/schema.js";
import { Security } from "#kit/serving/security.js";

test("large integers stay exact however they are written, and strings are left alone", () => {
  const text = String.raw`[9007199254740993, 9007199254740993.0, 1e18, 2.0, 1e3, "\" 9007199254740993 \\", 1.5]`;
  const big = 2n ** 53n + 1n;
  assert.deepEqual(parse(text), [big, big, 10n ** 18n, 2, 1000, '" 9007199254740993 \\', 1.5]);
  assert.equal(stringify({ big, set: new Set([1]) }), '{"big":9007199254740993,"set":[1]}');
  assert.throws(() => parse("1e999999999"), /digits/);
  assert.throws(() => stringify([Number.NaN]), /NaN/);
});

test("a bigint is published as an integer with its exact bounds and default", () => {
  const schema = z.object({ id: z.int64().describe("An id.").default(1n) });
  assert.deepEqual(new CompiledSchema(schema, "input", "test").properties.id, {
    type: "integer",
    description: "An id.",
    default: 1n,
    minimum: -(2n ** 63n),
    maximum: 2n ** 63n - 1n,
  });
});

test("an answer counts only if the state shows that those words were asked", () => {
  const question = (message: string) => ({ key: { method: "elicitation/create", params: { message } } });
  const resumed = (state = "") =>
    new Conversation(create(ResumeSchema, { state, responsesJson: { key: '{"action":"accept"}' } }));
  const first = resumed();
  assert.throws(() => first.ask(question("Erase a?"), true), Unanswered);
  const state = first.inputRequired()?.state;
  assert.throws(() => resumed(state).ask(question("Erase b?"), true), Unanswered);
  assert.deepEqual(resumed(state).ask(question("Erase a?"), true), { key: { action: "accept" } });
});

test("a caller's text cannot pass for a field or a line of the log", () => {
  const line = format("INFO", "call started", { user: 'a\nb="c"\u2028' });
  assert.ok(line.endsWith(`${String.raw`msg="call started" user="a\nb=\"c\"\u{2028}"`}\n`), line);
});

test("settings that would leave the plugin unprotected are refused", () => {
  assert.throws(() => new Security("0.0.0.0:50051", {}), /not a loopback address/);
  assert.throws(() => new Security("127.0.0.1", {}), /must be "unix:/);
  assert.throws(() => new Security("[::1]:50051", { PLUGBRIDGE_ISSUER: "a" }), /needs PLUGBRIDGE_JWKS_URL/);
  assert.throws(() => new Security("unix:/s", { PLUGBRIDGE_TLS_CERT: "missing.pem" }), /path of a PEM file/);
  assert.doesNotThrow(() => new Security("0.0.0.0:50051", { PLUGBRIDGE_INSECURE: "1" }));
});
