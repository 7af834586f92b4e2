// The arguments of one tool, resource or prompt, as a form or as raw JSON, and the button that sends them.

import { arrange, h } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { focus, Invalid, schemaForm } from "./form.js";
import { messageOf } from "./format.js";
import { isObject, parse, pretty, same } from "./json.js";
import { actOnce } from "./once.js";
import { button } from "./parts.js";
import { errorOf } from "./result.js";
import { runner } from "./run.js";

/** @import {Entry, Kind} from "./kinds.js" */

/** @param {Kind} kind @param {Entry} first */
export function editor(kind, first) {
  let entry = first;
  const draftName = `${kind.view}/${entry.name}`;
  const draft = loadDraft(draftName);
  const form = schemaForm(entry.schema ?? {}, draft.fields);
  const raw = h("textarea", { class: "raw", "aria-label": "Arguments as JSON", spellcheck: "false" });
  const asForm = button("Form", () => attempt(showForm));
  const asJson = button("JSON", () => attempt(showJson));
  const problem = h("div", { role: "alert" });
  const submit = h("button", { class: "primary" }, kind.verb);
  const run = runner(ended);
  const element = h(
    "form",
    { class: "stack", novalidate: true, "aria-label": "Arguments", onsubmit, onkeydown, oninput: keep },
    entry.schema && [
      h(
        "div",
        { class: "line" },
        h("h3", { class: "grow" }, "Arguments"),
        h("div", { class: "switch" }, asForm, asJson),
      ),
      form.element,
      raw,
    ],
    problem,
    h(
      "div",
      { class: "actions" },
      [submit, run.cancel],
      entry.schema && h("span", { class: "muted small keys" }, `Ctrl+Enter ${kind.verb.toLowerCase()}s it`),
    ),
  );
  const once = actOnce(element, [submit], run.isBusy);

  function keep() {
    const keepsRaw = !raw.hidden && !form.hasSecrets();
    saveDraft(draftName, { fields: form.typed(), raw: keepsRaw ? raw.value : undefined });
  }

  /** @param {() => void} action */
  function attempt(action) {
    arrange(problem);
    try {
      action();
    } catch (error) {
      if (error instanceof Invalid) return;
      arrange(problem, h("p", { class: "notice bad" }, messageOf(error)));
      if (!raw.hidden) raw.focus({ preventScroll: true });
      problem.scrollIntoView({ block: "nearest" });
    }
  }

  /** @param {boolean} isRaw */
  function setMode(isRaw) {
    raw.hidden = !isRaw;
    form.element.hidden = isRaw;
    asForm.ariaPressed = String(!isRaw);
    asJson.ariaPressed = String(isRaw);
    keep();
  }

  function readRaw() {
    const value = parse(raw.value.trim() || "{}");
    if (!isObject(value)) throw new Error("The arguments must be a JSON object.");
    return value;
  }

  function showJson() {
    if (!raw.hidden) return;
    raw.value = pretty(form.filled());
    setMode(true);
  }

  function showForm() {
    if (raw.hidden) return;
    const value = readRaw();
    form.write(value);
    if (!holds(value)) throw new Error("The form cannot hold these arguments, so they stay as JSON.");
    setMode(false);
  }

  /** @param {unknown} value */
  function holds(value) {
    try {
      return same(form.filled(), value);
    } catch {
      return false;
    }
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (!once.mayAct()) return;
    attempt(() => {
      run.start(entry.request(raw.hidden ? form.read() : readRaw()));
      submit.focus({ preventScroll: true });
      once.draw();
    });
  }

  /** @param {Event} event */
  function onkeydown(event) {
    if (!(event instanceof KeyboardEvent) || event.repeat) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsubmit(event);
  }

  /** Shows how it went, unless the person has gone on to something else. @param {any} result */
  function ended(result) {
    once.pause();
    if (document.activeElement === run.cancel) submit.focus();
    const error = (result?.isError || result?.error) && errorOf(result);
    const field = raw.hidden && error?.code === "invalid_argument" ? form.blame(error.error) : undefined;
    if (document.activeElement !== submit && !run.element.contains(document.activeElement)) return;
    if (field) focus(field);
    else run.element.scrollIntoView({ block: "nearest" });
  }

  /** @param {Entry} latest */
  function update(latest) {
    entry = latest;
    form.setSchema(entry.schema ?? {});
    // A field may have become a secret, or a new key may have emptied the storage.
    keep();
  }

  raw.value = draft.raw ?? "";
  setMode(draft.raw !== undefined);
  return { element, result: run.element, update, isBusy: run.isBusy };
}
