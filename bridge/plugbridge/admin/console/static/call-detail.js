// All that is known of one call.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { duration, messageOf, moment } from "./format.js";
import { prettyIfJson } from "./json.js";
import { badge, block, code, empty, facts } from "./parts.js";
import { link } from "./route.js";

/**
 * @typedef {object} Call
 * @property {string} id
 * @property {number} time
 * @property {string} tenant
 * @property {string} user
 * @property {string | null} user_name
 * @property {string} plugin
 * @property {string} kind
 * @property {string} name
 * @property {string} outcome
 * @property {boolean} failed
 * @property {string | null} error
 * @property {number} duration_ms
 * @property {string} correlation_id
 * @property {string | null} session_id
 * @property {string | null} trace_id
 * @property {string | null} decided_by
 * @property {string | null} arguments
 */

/**
 * @typedef {object} Detail
 * @property {Call | null} call
 * @property {string | null} [result]
 * @property {string[] | null} [output] The errors that its plugin logged for it; null for a confined token.
 * @property {string | null} problem Why the history cannot be read.
 */

/** @param {Call} call */
export function outcomeBadge({ outcome, failed }) {
  if (["cancelled", "approval_required", "input_required", "unfinished"].includes(outcome))
    return badge(outcome, "warn");
  return badge(outcome, failed ? "bad" : "good");
}

/** An admin's decision on an approval is listed among the calls, though nothing ran. @param {Call} call */
export function isDecision({ kind }) {
  return kind === "approval";
}

/** The card of the call that the route names, by its id or its correlation id. */
export function callDetail() {
  const close = h("a", { class: "close" }, "Close");
  const contents = h("div", { class: "stack" });
  const element = h("aside", { class: "card detail", tabindex: -1, "aria-label": "Call" }, close, contents);
  let chosen = { id: "", isReading: false, isFinal: false };

  /** @param {import("./route.js").Route} route */
  function show({ item, filters }) {
    close.href = link("calls", "", filters);
    element.hidden = !item;
    if (item === chosen.id) return;
    chosen = { id: item, isReading: false, isFinal: false };
    patch(contents, h("p", { class: "muted" }, "Looking for the call…"));
  }

  /** It asks again until the call has ended, and all of it could be read. */
  async function refresh() {
    const asked = chosen;
    if (!asked.id || asked.isReading || asked.isFinal) return;
    asked.isReading = true;
    /** @type {import("./dom.js").Child[]} */
    let parts;
    try {
      /** @type {Detail} */
      const detail = await get("call", { id: asked.id });
      asked.isFinal = !detail.problem && detail.call?.outcome !== "unfinished";
      parts = detailParts(detail);
    } catch (error) {
      parts = [empty("That call cannot be read", messageOf(error))];
    }
    asked.isReading = false;
    if (asked === chosen) patch(contents, ...parts);
  }

  return { element, show, refresh };
}

/** @param {Detail} detail */
function detailParts({ call, result, output, problem }) {
  if (!call && problem) return [empty("The history cannot be read", problem)];
  if (!call) return [empty("That call is not kept", "It is older than what memory and the history hold.")];
  const sameId = link("calls", "", { correlation: call.correlation_id });
  return [
    h("div", { class: "line" }, h("h2", { class: "mono" }, call.name), outcomeBadge(call)),
    call.error && h("pre", { class: "notice bad" }, call.error),
    ...(call.outcome === "internal" && output ? tracebackParts(call.plugin, output) : []),
    facts([
      [isDecision(call) ? "Decided" : "Ended", moment(call.time)],
      ["Took", !isDecision(call) && duration(call.duration_ms)],
      ["User", h("a", { href: link("calls", "", { user: call.user }) }, call.user)],
      ["User's name", call.user_name],
      ["Tenant", call.tenant],
      ["Plugin", call.plugin],
      ["Kind", call.kind],
      ["Decided by", call.decided_by],
      ["Approval id", isDecision(call) && code(call.id)],
      ["Correlation id", h("a", { href: sameId }, code(call.correlation_id))],
      ["Session id", call.session_id && code(call.session_id)],
      ["Trace id", call.trace_id && code(call.trace_id)],
    ]),
    ...section("Arguments", call.arguments),
    ...section("Result", result),
    problem && h("p", { class: "notice warn" }, `The history cannot be read. ${problem}`),
    !call.arguments &&
      !problem &&
      h(
        "p",
        { class: "muted small" },
        ["Its arguments were not kept. ", code("plugbridge dev"), " keeps them, and so does "],
        [code("[history] arguments = true"), "."],
      ),
    call.kind === "tool" && h("a", { href: link("tools", call.name) }, "Try this tool"),
  ];
}

/** A kit logs an exception's traceback with the call's correlation id. @param {string} plugin @param {string[]} output */
function tracebackParts(plugin, output) {
  if (output.length) return [h("div", { class: "stack traceback" }, section("Traceback", output.join("\n")))];
  const recent = h("a", { href: link("plugins", plugin) }, "the plugin's recent output");
  const advice = ["No error in ", recent, " has this call's correlation id. Look in the bridge's log."];
  return [h("p", { class: "muted small" }, advice)];
}

/** @param {string} title @param {string | null | undefined} text */
function section(title, text) {
  return text ? [h("h3", {}, title), block(title, prettyIfJson(text))] : [];
}
