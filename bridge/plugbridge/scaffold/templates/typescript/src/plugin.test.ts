import assert from "node:assert/strict";
import { test } from "node:test";

import { callTool } from "plugbridge-kit/testing";

import { plugin } from "./plugin.js";

test("add gives the sum, and refuses one that overflows", async () => {
  const { value } = await callTool(plugin, "add", { a: 2, b: 3 });
  assert.deepEqual(value, { sum: 5 });
  await assert.rejects(callTool(plugin, "add", { a: 2n ** 63n - 1n, b: 1 }), { code: "overflow" });
});
