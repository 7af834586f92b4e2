// One tool, resource or prompt: what a model is told about it, and the means to try it.

import { h, patch } from "./dom.js";
import { editor } from "./editor.js";
import { bytes } from "./format.js";
import { pretty } from "./json.js";
import { badge, block, disclosure } from "./parts.js";
import { link } from "./route.js";

/** @import {Entry, Kind} from "./kinds.js" */

/** @type {Record<string, import("./parts.js").Tone>} */
const TONES = { "read-only": "good", destructive: "bad", "not listed": "warn" };

/** The bytes of its JSON. @param {unknown} value */
export function sizeOf(value) {
  return new Blob([JSON.stringify(value)]).size;
}

/** @param {Kind} kind @param {Entry} first */
export function entryPanel(kind, first) {
  const about = h("div", { class: "stack" });
  const schemas = h("div", { class: "card stack" });
  const trial = editor(kind, first);
  const element = h(
    "div",
    { class: "stack" },
    h("div", { class: "card stack" }, about, trial.element),
    trial.result,
    schemas,
  );

  /** @param {Entry} entry */
  function update(entry) {
    const { name, title, description, labels, definition } = entry;
    trial.update(entry);
    patch(
      about,
      h(
        "div",
        { class: "line" },
        h("h2", { class: "mono" }, name),
        h("span", { class: "line grow" }, ...labels.map((label) => badge(label, TONES[label]))),
        definition && h("a", { href: link("calls", "", { tool: name }) }, "Its calls"),
      ),
      title && !name.endsWith(title) && h("strong", {}, title),
      h(
        "p",
        { class: "prose" },
        description || "It has no description, so a model has only its name to go by.",
      ),
    );
    patch(
      schemas,
      schemaPart("Input schema", definition?.inputSchema),
      schemaPart("Output schema", definition?.outputSchema),
      schemaPart("Whole definition", definition),
    );
  }

  return { element, update, isBusy: trial.isBusy };
}

/** @param {string} title @param {unknown} value */
function schemaPart(title, value) {
  if (!value) return undefined;
  const size = h("span", { class: "muted" }, bytes(sizeOf(value)));
  return disclosure(title, size, false, block(title, pretty(value)));
}
