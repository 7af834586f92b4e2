// Questions for the client. A call that lacks an answer ends, and is made again from the top once there is one.

import { createHash } from "node:crypto";

import { create } from "@bufbuild/protobuf";

import * as pb from "./generated/plugin_pb.js";
import { isObject, type JsonObject, parse, stringify } from "./json.js";
import type { CompiledSchema } from "./schema.js";

/** A question in MCP's own terms, such as `{ method: "roots/list" }`. */
export interface Question {
  method: string;
  params?: Record<string, unknown>;
}

/** Ends the handler. The question stays the call's outcome even if the handler catches this. */
export class Unanswered extends Error {
  override message = "The call ends here, and is made again when the client has answered.";
}

/** Each key has the digest of its question, so an answer counts only for the exact words that were asked. */
interface Entry {
  key: string;
  digest: string;
  answer?: unknown;
}

export class Conversation {
  readonly #responses = new Map<string, unknown>();
  readonly #known = new Map<string, Entry>();
  readonly #next = new Map<string, Entry>();
  readonly #unanswered = new Map<string, Question>();
  readonly #timesAsked = new Map<string, number>();

  constructor(resume: pb.Resume | undefined) {
    for (const [key, text] of Object.entries(resume?.responsesJson ?? {}))
      this.#responses.set(key, parse(text));
    for (const entry of readState(resume?.state ?? "")) {
      this.#known.set(entry.key, { ...entry, answer: entry.answer ?? this.#responses.get(entry.key) });
    }
  }

  /** Throws Unanswered unless every question has its answer. */
  ask(questions: Record<string, Question>, sealed: boolean): Record<string, JsonObject> {
    const answers = new Map<string, JsonObject>();
    for (const [key, question] of Object.entries(questions)) {
      const digest = digestOf(question);
      const known = this.#known.get(key);
      const wasAsked = known?.digest === digest;
      let answer: unknown;
      if (wasAsked) answer = known.answer;
      else if (!sealed) answer = this.#responses.get(key);

      if (isObject(answer)) {
        answers.set(key, answer);
        // A volunteered answer is not stored, or the next round would trust it as sealed.
        // The copy keeps what a handler does to its answer out of the next round.
        if (wasAsked) this.#next.set(key, { key, digest, answer: structuredClone(answer) });
      } else {
        this.#pose(key, question);
      }
    }
    if (answers.size < Object.keys(questions).length) throw new Unanswered();
    return Object.fromEntries(answers);
  }

  /** The same question asked twice needs two answers. `askAgain` refuses this one. */
  askOne(question: Question): { answer: JsonObject; askAgain(): never } {
    const digest = digestOf(question);
    const count = (this.#timesAsked.get(digest) ?? 0) + 1;
    this.#timesAsked.set(digest, count);
    const key = `${digest.slice(0, 12)}-${count}`;
    return {
      answer: this.ask({ [key]: question }, true)[key] as JsonObject,
      askAgain: () => {
        this.#pose(key, question);
        throw new Unanswered();
      },
    };
  }

  inputRequired(): pb.InputRequired | undefined {
    if (this.#unanswered.size === 0) return undefined;
    const requests = [...this.#unanswered].map(([key, { method, params }]) => [
      key,
      { method, paramsJson: stringify(params ?? {}) },
    ]);
    return create(pb.InputRequiredSchema, {
      requests: Object.fromEntries(requests),
      state: stringify([...this.#next.values()]),
    });
  }

  #pose(key: string, question: Question): void {
    this.#next.set(key, { key, digest: digestOf(question) });
    this.#unanswered.set(key, question);
  }
}

function digestOf({ method, params }: Question): string {
  const text = stringify([method, params ?? {}]);
  return createHash("sha256").update(text).digest("hex").slice(0, 32);
}

/** If another version of the plugin made the state, the questions are asked afresh. */
function readState(state: string): Entry[] {
  try {
    return (parse(state) as Entry[]).filter(isObject);
  } catch {
    return [];
  }
}

// ---- Forms, which MCP limits to flat fields

const SCALARS: unknown[] = ["string", "number", "integer", "boolean"];
const FORMATS: unknown[] = ["email", "uri", "date", "date-time"];
const KEYWORDS = new Set([
  ...["type", "title", "description", "default", "enum", "enumNames", "oneOf", "items", "format"],
  ...["minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"],
]);

/** Constraints that a form cannot state are left out, and checked when the answer comes. */
export function formSchema(schema: CompiledSchema): JsonObject {
  const fields = Object.entries(schema.properties).map(([name, property]) => {
    const field = Object.fromEntries(Object.entries(property).filter(([key]) => KEYWORDS.has(key)));
    if (!FORMATS.includes(field.format)) delete field.format;
    if (typeof property.const === "string") field.enum = [property.const];
    const isChoices = isObject(field.items) && ("enum" in field.items || "anyOf" in field.items);
    if (!SCALARS.includes(field.type) && !isChoices) {
      throw new TypeError(
        `"${name}" cannot be a field of a form; use a string, a number, a boolean, an enum or an array ` +
          "of an enum, and optional() for one that may be left blank",
      );
    }
    return [name, field];
  });
  return { type: "object", properties: Object.fromEntries(fields), required: schema.required };
}
