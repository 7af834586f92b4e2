// JSON that keeps large integers exact.
//
// Node 20's JSON can neither show a number's source text nor write a bigint. So such a number passes
// through it as a string with a random prefix, which no caller can guess.

import { randomUUID } from "node:crypto";

export type JsonObject = Record<string, unknown>;

// Converting digits to a bigint takes more than linear time. This is Python's limit too.
const MAX_DIGITS = 4300;

const PREFIX = randomUUID();
const WRITTEN_BIGINT = new RegExp(`"${PREFIX}(-?\\d+)"`, "g");
const MAYBE_LARGE = /\d{16}|\d[eE]/;
// An escape, a quote or a number. A pattern for a whole string would overflow the stack on a long one.
const TOKEN = /\\.|"|-?\d[\d.eE+-]*/g;
const NUMBER = /^(-?\d+)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** An integer beyond 2^53 becomes a bigint, however it is written. */
export function parse(text: string): unknown {
  if (!MAYBE_LARGE.test(text)) return JSON.parse(text);
  let inString = false;
  let found = false;
  const marked = text.replace(TOKEN, (token) => {
    if (token === '"') inString = !inString;
    if (inString || !(Math.abs(Number(token)) > Number.MAX_SAFE_INTEGER)) return token;
    const integer = exactInteger(token);
    if (integer === undefined) return token;
    found = true;
    return JSON.stringify(protect(integer));
  });
  return found ? JSON.parse(marked, restore) : JSON.parse(text);
}

/** Writes a bigint as a number, a Set as an array and a Map as an object. Refuses what JSON would lose. */
export function stringify(value: unknown): string {
  const text = JSON.stringify(value, replace) ?? "null";
  return text.replace(WRITTEN_BIGINT, "$1");
}

/** The `number` that stands for this integer, or undefined if it would be rounded. */
export function toNumber(integer: bigint): number | undefined {
  const number = Number(integer);
  if (!Number.isFinite(number)) return undefined;
  // 1e300 is not exactly 10^300, but it is written back as it came.
  const same = BigInt(number) === integer || exactInteger(String(number)) === integer;
  return same ? number : undefined;
}

/** A stand-in for a bigint that survives another library's JSON round trip. {@link restore} undoes it. */
export function protect(integer: bigint): string {
  return `${PREFIX}${integer}`;
}

/** A reviver for `JSON.parse`. */
export function restore(_key: string, value: unknown): unknown {
  if (typeof value === "string" && value.startsWith(PREFIX)) return BigInt(value.slice(PREFIX.length));
  return value;
}

function exactInteger(token: string): bigint | undefined {
  const match = NUMBER.exec(token);
  if (!match) return undefined;
  const [, whole = "", fraction = "", exponent = "0"] = match;
  if (token.length + Math.abs(Number(exponent)) > MAX_DIGITS) {
    throw new RangeError(`a number has more than ${MAX_DIGITS} digits`);
  }
  const digits = BigInt(whole + fraction);
  const shift = Number(exponent) - fraction.length;
  const scale = 10n ** BigInt(Math.abs(shift));
  if (shift >= 0) return digits * scale;
  return digits % scale === 0n ? digits / scale : undefined;
}

function replace(this: JsonObject, key: string, value: unknown): unknown {
  if (typeof value === "bigint") return protect(value);
  if (typeof value === "string") return value.toWellFormed();
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`JSON cannot hold ${value}; use null or a string`);
  }
  if (typeof value !== "object") return value;
  if (this[key] instanceof Uint8Array) {
    throw new TypeError("JSON cannot hold bytes; return them as content, or encode them as base64");
  }
  if (value instanceof Promise) throw new TypeError("JSON cannot hold a promise; await it");
  if (value instanceof Set) return [...value];
  if (value instanceof Map) return Object.fromEntries(value);
  return value;
}
