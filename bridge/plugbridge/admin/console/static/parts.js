// Pieces that several views are made of.

import { arrange, h } from "./dom.js";

/** @import {Child} from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

// Long enough to read two sentences.
const TOAST_MS = 8000;

export const toasts = h("div", { role: "status" });

/** Says how an action went, over the page, so that nothing moves. @param {string} text @param {Tone} tone */
export function toast(text, tone = "plain") {
  const element = h("p", { class: `notice ${tone}` }, text);
  arrange(toasts, element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/** @param {string} text @param {Tone} tone */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {string} text @param {() => unknown} onclick @param {string} kind */
export function button(text, onclick, kind = "") {
  return h("button", { type: "button", class: kind, onclick }, text);
}

/** @param {string} title @param {Child[]} advice */
export function empty(title, ...advice) {
  return h("div", { class: "empty", "data-key": "empty" }, h("strong", {}, title), h("p", {}, ...advice));
}

/** @param {string} text */
export function code(text) {
  return h("code", {}, text);
}

/** Text that may be long. It takes focus, so that a keyboard can scroll it. @param {string} label @param {string} text */
export function block(label, text) {
  return h("pre", { class: "block", tabindex: 0, role: "group", "aria-label": label }, text);
}

/** A block that stays at its end as it grows. @param {string} label @param {HTMLElement} lines */
export function tail(label, lines) {
  return h("div", { class: "block tail", tabindex: 0, role: "group", "aria-label": label }, lines);
}

/** `open` counts only at first. @param {string} title @param {Child} note @param {boolean} open @param {Child[]} content */
export function disclosure(title, note, open, ...content) {
  return h("details", { open, "data-key": title }, h("summary", {}, `${title} `, note), ...content);
}

/** @param {string} label @param {string[]} headings @param {HTMLElement[]} rows @param {string} kind */
export function table(label, headings, rows, kind = "") {
  const head = headings.map((each) => h("th", { scope: "col" }, each));
  return h(
    "table",
    { "aria-label": label, "data-key": label, class: kind },
    h("thead", {}, h("tr", {}, head)),
    h("tbody", {}, rows),
  );
}

/** @param {string} key @param {Child[]} cells */
export function row(key, ...cells) {
  return h("tr", { "data-key": key }, ...cells.map((cell) => h("td", {}, cell)));
}

/** Pairs with no value are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  const entries = given.map(([name, value]) =>
    h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value)),
  );
  return h("dl", { class: "facts" }, entries);
}
