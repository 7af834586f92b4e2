// One tool: what a model is told about it, and a form or raw JSON with which to try it.

import { arrange, h, patch } from "./dom.js";
import { schemaForm } from "./form.js";
import { bytes, messageOf } from "./format.js";
import { isObject, parse, pretty, same } from "./json.js";
import { badge, block, button } from "./parts.js";
import { link } from "./route.js";
import { runner } from "./run.js";

/** @import {Tool} from "./mcp.js" */

/** @type {[string, string, import("./parts.js").Tone][]} */
const HINTS = [
  ["readOnlyHint", "read-only", "good"],
  ["destructiveHint", "destructive", "bad"],
  ["idempotentHint", "idempotent", "plain"],
  ["openWorldHint", "open world", "plain"],
];

/** The bytes of its JSON. @param {unknown} value */
export function sizeOf(value) {
  return new Blob([JSON.stringify(value)]).size;
}

/** @param {Tool} first */
export function toolPanel(first) {
  let tool = first;
  const form = schemaForm(tool.inputSchema);
  const raw = h("textarea", {
    class: "raw",
    "aria-label": "Arguments as JSON",
    spellcheck: "false",
    hidden: true,
  });
  const asForm = button("Form", () => attempt(showForm));
  const asJson = button("JSON", () => attempt(showJson));
  const problem = h("div", { role: "alert" });
  const about = h("div", { class: "stack" });
  const schemas = h("div", { class: "card stack" });
  const run = runner();
  const editor = h(
    "form",
    { class: "stack", novalidate: true, "aria-label": "Arguments", onsubmit, onkeydown },
    h(
      "div",
      { class: "line" },
      h("h3", { class: "grow" }, "Arguments"),
      h("div", { class: "switch" }, asForm, asJson),
    ),
    form.element,
    raw,
    problem,
    h(
      "div",
      { class: "actions" },
      run.controls,
      h("span", { class: "muted small keys" }, "Ctrl+Enter runs it"),
    ),
  );
  const element = h(
    "div",
    { class: "stack" },
    h("div", { class: "card stack" }, about, editor),
    run.element,
    schemas,
  );

  /** @param {() => void} action */
  function attempt(action) {
    arrange(problem);
    try {
      action();
    } catch (error) {
      arrange(problem, h("p", { class: "notice bad" }, messageOf(error)));
    }
  }

  /** @param {boolean} isRaw */
  function setMode(isRaw) {
    raw.hidden = !isRaw;
    form.element.hidden = isRaw;
    asForm.ariaPressed = String(!isRaw);
    asJson.ariaPressed = String(isRaw);
  }

  function readRaw() {
    const value = parse(raw.value.trim() || "{}");
    if (!isObject(value)) throw new Error("The arguments must be a JSON object.");
    return value;
  }

  function showJson() {
    if (!raw.hidden) return;
    raw.value = pretty(form.draft());
    setMode(true);
  }

  function showForm() {
    if (raw.hidden) return;
    const value = readRaw();
    form.write(value);
    if (!same(form.draft(), value))
      throw new Error("The form cannot hold these arguments, so they stay as JSON.");
    setMode(false);
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    attempt(() => run.start(tool, raw.hidden ? form.read() : readRaw()));
  }

  /** @param {Event} event */
  function onkeydown(event) {
    if (event instanceof KeyboardEvent && event.key === "Enter" && (event.ctrlKey || event.metaKey))
      onsubmit(event);
  }

  /** @param {Tool} latest */
  function update(latest) {
    tool = latest;
    form.setSchema(tool.inputSchema);
    const hints = HINTS.filter(([key]) => tool.annotations?.[key] === true);
    patch(
      about,
      h(
        "div",
        { class: "line" },
        h("h2", { class: "mono" }, tool.name),
        h("span", { class: "line grow" }, ...hints.map(([, text, tone]) => badge(text, tone))),
        h("a", { href: link("calls", "", { tool: tool.name }) }, "Its calls"),
      ),
      tool.title && h("strong", {}, tool.title),
      h(
        "p",
        { class: "prose" },
        tool.description || "It has no description, so a model has only its name to go by.",
      ),
    );
    patch(
      schemas,
      disclosure("Input schema", tool.inputSchema),
      tool.outputSchema && disclosure("Output schema", tool.outputSchema),
      disclosure("Whole definition", tool),
    );
  }

  setMode(false);
  return { element, update, isBusy: run.isBusy };
}

/** @param {string} title @param {unknown} value */
function disclosure(title, value) {
  const size = h("span", { class: "muted" }, bytes(sizeOf(value)));
  return h(
    "details",
    { "data-key": title },
    h("summary", {}, `${title} `, size),
    block(title, pretty(value)),
  );
}
