// A tool's questions to the person at the console.

import { arrange, h } from "./dom.js";
import { Invalid, schemaForm } from "./form.js";
import { actOnce } from "./once.js";
import { button } from "./parts.js";

/** @typedef {{method: string, params: any}} Question */
/** @typedef {{action: string, content?: unknown}} Answer */

/** Asks the questions of one call in `place`, a round at a time. @param {HTMLElement} place */
export function questioner(place) {
  /** The last round's answers, by the JSON of their questions. @type {Map<string, Answer>} */
  let last = new Map();

  /** @param {Record<string, Question>} questions @param {AbortSignal} signal */
  return async (questions, signal) => {
    const earlier = last;
    last = new Map();
    const answers = [];
    for (const [key, question] of Object.entries(questions)) {
      const asked = JSON.stringify(question);
      const answer = await ask(place, question, earlier.get(asked)?.content, signal);
      last.set(asked, answer);
      answers.push([key, answer]);
    }
    return Object.fromEntries(answers);
  };
}

/**
 * Shows the question until it is answered, or the call is cancelled.
 * @param {HTMLElement} place @param {Question} question
 * @param {unknown} earlier What it was just answered with. A plugin refuses an answer by asking again.
 * @param {AbortSignal} signal
 */
async function ask(place, { method, params }, earlier, signal) {
  if (method !== "elicitation/create") throw new Error(`The console cannot answer ${method}.`);
  signal.throwIfAborted();
  /** @type {PromiseWithResolvers<Answer>} */
  const { promise, resolve, reject } = Promise.withResolvers();
  const isVisit = params.mode === "url";
  const hasFields = !isVisit && Object.keys(params.requestedSchema?.properties ?? {}).length > 0;
  const form = hasFields ? formFor(params.requestedSchema, earlier) : undefined;

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (!once.mayAct()) return;
    try {
      resolve({ action: "accept", content: isVisit ? undefined : (form?.read() ?? {}) });
    } catch (error) {
      if (!(error instanceof Invalid)) throw error;
    }
  }

  let agreement = "Yes, go ahead";
  if (isVisit) agreement = "I have been there";
  else if (form) agreement = "Send this answer";
  const buttons = [
    h("button", { class: "primary" }, agreement),
    button("Decline", () => once.mayAct() && resolve({ action: "decline" })),
    button("Cancel the question", () => once.mayAct() && resolve({ action: "cancel" })),
  ];
  const again = "It asks this again, so it may have refused your answer. What you sent is filled in.";
  const element = h(
    "form",
    { class: "question stack", "aria-label": "Question", tabindex: -1, novalidate: true, onsubmit },
    h("p", { class: "prose" }, params.message),
    form && earlier !== undefined && h("p", { class: "notice warn", role: "alert" }, again),
    isVisit ? address(String(params.url)) : form?.element,
    h("div", { class: "line" }, buttons),
  );
  const once = actOnce(element, buttons);
  once.pause();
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

/**
 * MCP has a question's defaults filled in, unlike a tool's. Such a field is always sent, or the plugin
 * would put back the default that the person took out.
 * @param {Record<string, any>} schema @param {unknown} earlier
 */
function formFor(schema, earlier) {
  const defaults = Object.entries(schema.properties)
    .map(([name, each]) => [name, each?.default])
    .filter(([, value]) => value !== undefined && value !== null);
  const required = [...(schema.required ?? []), ...defaults.map(([name]) => name)];
  const form = schemaForm({ ...schema, required });
  form.write(earlier ?? Object.fromEntries(defaults));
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
