// The limits that a schema puts on one value, in words, and which of them a value breaks.

import { isNumber, same, textOf, toNumber } from "./json.js";

/** @typedef {(value: any, limit: unknown) => boolean} Breaks */

/** @param {unknown} value */
const length = (value) => (typeof value === "string" ? [...value].length : Number.NaN);
/** @param {unknown} value */
const items = (value) => (Array.isArray(value) ? value.length : Number.NaN);
/** @param {unknown} value */
const figure = (value) => (isNumber(value) ? toNumber(value) : Number.NaN);

// Rounding to doubles can let a near miss through to the bridge, but never refuses a good value.
/** @type {[keyword: string, words: string, unit: string, breaks: Breaks][]} */
const LIMITS = [
  ["minimum", "at least", "", (value, limit) => figure(value) < figure(limit)],
  ["exclusiveMinimum", "over", "", (value, limit) => figure(value) < figure(limit) || same(value, limit)],
  ["maximum", "at most", "", (value, limit) => figure(value) > figure(limit)],
  ["exclusiveMaximum", "under", "", (value, limit) => figure(value) > figure(limit) || same(value, limit)],
  ["minLength", "at least", "character", (value, limit) => length(value) < figure(limit)],
  ["maxLength", "at most", "character", (value, limit) => length(value) > figure(limit)],
  ["minItems", "at least", "item", (value, limit) => items(value) < figure(limit)],
  ["maxItems", "at most", "item", (value, limit) => items(value) > figure(limit)],
];

/** @param {Record<string, any>} schema */
export function limitsOf(schema) {
  return LIMITS.filter(([keyword]) => isNumber(schema[keyword])).map(([keyword, words, unit, breaks]) => {
    const limit = schema[keyword];
    const units = unit && limit !== 1 ? `${unit}s` : unit;
    const text = `${words} ${textOf(limit)} ${units}`.trim();
    return {
      text,
      complaint: `must ${unit ? "have" : "be"} ${text}.`,
      isBrokenBy: (/** @type {unknown} */ value) => breaks(value, limit),
    };
  });
}
