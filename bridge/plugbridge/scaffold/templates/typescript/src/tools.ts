// The tools and resources. The bridge checks arguments against the schemas, but fills in no defaults.

import { setTimeout as sleep } from "node:timers/promises";

import type { Arguments, Resource, Tool } from "./server.js";

const INT64 = { type: "integer", minimum: -(2n ** 63n), maximum: 2n ** 63n - 1n };
const MAX_COUNT = 1000;
const DEFAULT_DELAY_MS = 100;
const MAX_DELAY_MS = 60_000;

/** A failure for the model to read. Anything else that a handler throws is reported as `internal`. */
export class ToolError extends Error {
  constructor(
    readonly code: string,
    message: string,
    readonly suggestion = "",
  ) {
    super(message);
  }
}

export const tools: Tool[] = [
  {
    name: "add",
    description: "Add two 64-bit integers.",
    inputSchema: { type: "object", properties: { a: INT64, b: INT64 }, required: ["a", "b"] },
    outputSchema: { type: "object", properties: { sum: INT64 }, required: ["sum"] },
    hints: { read_only: true },
    run(args) {
      const sum = integer(args, "a") + integer(args, "b");
      if (sum < INT64.minimum || sum > INT64.maximum) {
        throw new ToolError("overflow", "The sum does not fit in 64 bits.", "Use smaller numbers.");
      }
      return { sum };
    },
  },
  {
    name: "count",
    description: "Count from 1, streaming one number a line.",
    inputSchema: {
      type: "object",
      properties: {
        to: { type: "integer", minimum: 1, maximum: MAX_COUNT },
        delay_ms: { type: "integer", minimum: 0, maximum: MAX_DELAY_MS, default: DEFAULT_DELAY_MS },
      },
      required: ["to"],
    },
    hints: { read_only: true },
    streaming: true,
    async run(args, { send, signal }) {
      const to = Number(integer(args, "to"));
      const delayMs = Number(integer(args, "delay_ms", DEFAULT_DELAY_MS));
      for (let number = 1; number <= to; number++) {
        await send({ progress: { completed: number, total: to } });
        await send({ chunk: { text: `${number}\n` } });
        await sleep(delayMs, undefined, { signal }); // A cancel or the deadline interrupts this.
      }
    },
  },
];

export const resources: Resource[] = [
  {
    uri: "about",
    name: "About",
    description: "What this plugin is.",
    mimeType: "text/plain",
    read: () => "my-plugin is a plugbridge plugin.",
  },
];

function integer(args: Arguments, name: string, fallback?: number): bigint {
  const value = args[name] ?? fallback;
  if (typeof value === "bigint" || (typeof value === "number" && Number.isSafeInteger(value))) {
    return BigInt(value);
  }
  throw new ToolError("invalid_argument", `${name} must be an integer.`);
}
