// JSON whose numbers, and the order of whose keys, stay exactly as they were written.

/** @typedef {JSON & {rawJSON(text: string): object, isRawJSON(value: unknown): boolean}} ExactJson */
const exact = /** @type {ExactJson} */ (JSON);

export const isSupported = "rawJSON" in JSON;

// An object lists such keys first, in rising order. No string can match, since its quotes are escaped.
const NUMERIC_KEY = /([{,]\s*")(?=\d+"\s*:)/g;
// Put before those keys while they are parsed. It is random, so that no real key has it.
const MARK = `key${Math.random()}:`;

/**
 * A number that a double would change becomes an object that JSON.stringify writes back unchanged.
 * @param {string} text @returns {any}
 */
export function parse(text) {
  /** @param {string} _key @param {unknown} value @param {{source?: string}} [context] */
  function keep(_key, value, context) {
    if (typeof value !== "number" || !context?.source || context.source === String(value)) return value;
    return exact.rawJSON(context.source);
  }
  const marked = text.replace(NUMERIC_KEY, `$1${MARK}`);
  if (marked === text) return JSON.parse(text, keep);
  // An error must quote the text as it was written.
  JSON.parse(text);
  return JSON.parse(marked, (key, value, ...context) => unmarked(keep(key, value, ...context)));
}

/** @param {unknown} value */
function unmarked(value) {
  if (!isObject(value) || !Object.keys(value).some((key) => key.startsWith(MARK))) return value;
  return ordered(Object.entries(value).map(([key, inner]) => [key.replace(MARK, ""), inner]));
}

/** An object whose keys keep this order, even numeric ones. @param {[string, unknown][]} entries */
export function ordered(entries) {
  const keys = [...new Set(entries.map(([key]) => key))];
  return new Proxy(Object.freeze(Object.fromEntries(entries)), { ownKeys: () => keys });
}

/** @param {unknown} value */
export function pretty(value) {
  return JSON.stringify(value, null, 2);
}

/** A string as it is, and anything else as JSON. @param {unknown} value */
export function textOf(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** The JSON object or array that the text is, or else the text. @param {string} text @returns {unknown} */
export function parseIfJson(text) {
  if (!/^\s*[[{]/.test(text)) return text;
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/** Lays text out if it is a JSON object or array. @param {string} text */
export function prettyIfJson(text) {
  const value = parseIfJson(text);
  return typeof value === "string" ? text : pretty(value);
}

/** @param {unknown} value */
export function isNumber(value) {
  return typeof value === "number" || exact.isRawJSON(value);
}

/** The nearest double, for a figure that need not be exact. @param {unknown} value */
export function toNumber(value) {
  return Number(JSON.stringify(value));
}

/** @param {unknown} value @returns {value is Record<string, any>} */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);
}

/** Whether two values are the same JSON, in any order of keys. @param {any} a @param {any} b @returns {boolean} */
export function same(a, b) {
  if ((isObject(a) && isObject(b)) || (Array.isArray(a) && Array.isArray(b))) {
    const entries = Object.entries(a);
    return (
      entries.length === Object.keys(b).length &&
      entries.every(([key, value]) => Object.hasOwn(b, key) && same(value, Reflect.get(b, key)))
    );
  }
  return JSON.stringify(a) === JSON.stringify(b);
}
