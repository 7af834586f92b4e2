// A tool's question to the person at the console.

import { arrange, h } from "./dom.js";
import { schemaForm } from "./form.js";
import { messageOf } from "./format.js";
import { button } from "./parts.js";

/** @typedef {{action: string, content?: unknown}} Answer */

/**
 * Shows the question in `place` until it is answered, or the call is cancelled.
 * @param {HTMLElement} place @param {{method: string, params: any}} request @param {AbortSignal} signal
 */
export async function ask(place, { method, params }, signal) {
  if (method !== "elicitation/create") throw new Error(`The console cannot answer ${method}.`);
  signal.throwIfAborted();
  /** @type {PromiseWithResolvers<Answer>} */
  const { promise, resolve, reject } = Promise.withResolvers();
  const form = params.mode === "url" ? undefined : formFor(params.requestedSchema ?? {});
  const problem = h("div", { role: "alert" });

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    try {
      resolve({ action: "accept", content: form?.read() });
    } catch (error) {
      arrange(problem, h("p", { class: "notice bad" }, messageOf(error)));
    }
  }

  const element = h(
    "form",
    { class: "question stack", "aria-label": "Question", tabindex: -1, novalidate: true, onsubmit },
    h("p", { class: "prose" }, params.message),
    form ? form.element : address(String(params.url)),
    problem,
    h(
      "div",
      { class: "actions" },
      h("button", { class: "primary" }, form ? "Answer" : "Done"),
      button("Decline", () => resolve({ action: "decline" })),
    ),
  );
  arrange(place, element);
  // Someone who has gone on to type elsewhere must not answer by accident.
  if (!document.activeElement?.matches("input, textarea, select")) element.focus();
  signal.addEventListener("abort", reject);
  try {
    return await promise;
  } finally {
    if (element.contains(document.activeElement)) place.focus();
    element.remove();
  }
}

/** MCP has a question's defaults filled in, unlike a tool's. @param {Record<string, any>} schema */
function formFor(schema) {
  const form = schemaForm(schema);
  const properties = Object.entries(schema.properties ?? {});
  form.write(Object.fromEntries(properties.map(([name, each]) => [name, each?.default])));
  form.element.hidden = properties.length === 0;
  return form;
}

/** The link's text is where it really leads. @param {string} text */
function address(text) {
  const url = URL.parse(text);
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    return h("p", {}, h("code", {}, text), " is no web address, so it is not a link.");
  }
  const anchor = h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, url.href);
  return h("p", {}, "It asks you to visit ", h("strong", {}, url.host), ": ", anchor);
}
