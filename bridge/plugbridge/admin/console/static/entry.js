// One tool, resource or prompt: what a model is told about it, and the means to try it.

import { h, patch } from "./dom.js";
import { editor } from "./editor.js";
import { bytes } from "./format.js";
import { pretty } from "./json.js";
import { badge, block } from "./parts.js";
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
      title && h("strong", {}, title),
      h(
        "p",
        { class: "prose" },
        description || "It has no description, so a model has only its name to go by.",
      ),
    );
    patch(
      schemas,
      disclosure("Input schema", definition?.inputSchema),
      disclosure("Output schema", definition?.outputSchema),
      disclosure("Whole definition", definition),
    );
  }

  return { element, update, isBusy: trial.isBusy };
}

/** @param {string} title @param {unknown} value */
function disclosure(title, value) {
  if (!value) return undefined;
  const size = h("span", { class: "muted" }, bytes(sizeOf(value)));
  return h(
    "details",
    { "data-key": title },
    h("summary", {}, `${title} `, size),
    block(title, pretty(value)),
  );
}
