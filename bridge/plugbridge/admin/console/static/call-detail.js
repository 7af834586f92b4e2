// All that is known of one call.

import { get } from "./api.js";
import { h } from "./dom.js";
import { duration, moment } from "./format.js";
import { prettyIfJson } from "./json.js";
import { badge, block, code, empty, facts } from "./parts.js";
import { link } from "./route.js";

/**
 * @typedef {object} Call
 * @property {string} id
 * @property {number} time
 * @property {string} tenant
 * @property {string} user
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
 * @property {string | null} [result]
 */

/** @param {Call} call */
export function outcomeBadge({ outcome, failed }) {
  if (["cancelled", "approval_required", "input_required"].includes(outcome)) return badge(outcome, "warn");
  return badge(outcome, failed ? "bad" : "good");
}

/** Memory comes first, since only it has results. @param {string} id @param {import("./route.js").Overview} bridge */
export async function callDetail(id, bridge) {
  /** @type {Call | undefined} */
  let call = (await get("calls", { id })).calls[0];
  if (bridge.has_history && !call?.arguments) call = (await get("history", { id })).calls[0] ?? call;
  if (!call) return [empty("That call is not kept", "It is older than what memory and the history hold.")];
  return [
    h("div", { class: "line" }, h("h2", { class: "mono" }, call.name), outcomeBadge(call)),
    call.error && h("pre", { class: "notice bad" }, call.error),
    facts([
      ["Ended", moment(call.time)],
      ["Took", duration(call.duration_ms)],
      ["User", h("a", { href: link("calls", "", { user: call.user }) }, call.user)],
      ["Tenant", call.tenant],
      ["Plugin", call.plugin],
      ["Kind", call.kind],
      ["Decided by", call.decided_by],
      ["Correlation id", code(call.correlation_id)],
      ["Session id", call.session_id && code(call.session_id)],
      ["Trace id", call.trace_id && code(call.trace_id)],
    ]),
    ...section("Arguments", call.arguments),
    ...section("Result", call.result),
    !call.arguments &&
      h(
        "p",
        { class: "muted small" },
        ["Its arguments were not kept. ", code("plugbridge dev"), " keeps them, and so does "],
        [code("[history] arguments = true"), "."],
      ),
    call.kind === "tool" && h("a", { href: link("tools", call.name) }, "Try this tool"),
  ];
}

/** @param {string} title @param {string | null | undefined} text */
function section(title, text) {
  return text ? [h("h3", {}, title), block(title, prettyIfJson(text))] : [];
}
