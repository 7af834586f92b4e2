// The calls and tasks that are running, each of which an admin can cancel.

import { post } from "./api.js";
import { h, visible } from "./dom.js";
import { duration, messageOf, number, who } from "./format.js";
import { badge, button, row, table, toast } from "./parts.js";

/**
 * @typedef {object} Running
 * @property {string} id
 * @property {number} started
 * @property {string} tenant
 * @property {string} user
 * @property {string} name
 * @property {string} correlation_id
 * @property {string} [status] Only a task has one.
 * @property {{completed: number, total: number | null, message: string} | null} [progress]
 */
/** @typedef {{running: Running[], tasks: Running[], tasks_problem: string | null}} Activity */

/** @param {Activity} activity @param {number} now By the bridge's clock. */
export function runningParts({ running, tasks, tasks_problem: problem }, now) {
  const rows = [...tasks, ...besides(tasks, running)].map((each) =>
    row(
      each.id,
      [h("span", { class: "mono" }, each.name), " ", each.status && badge("task"), progressOf(each)],
      who(each),
      duration(Math.max(now - each.started, 0) * 1000),
      button("Cancel", () => cancel(each), "quiet"),
    ),
  );
  return [
    problem && h("p", { class: "notice warn" }, `Tasks cannot be listed: ${problem}`),
    rows.length > 0 && table("Running", ["Running now", "Caller", "For", "Action"], rows, "card running"),
  ];
}

/** The calls, less the one that each working task is making. @param {Running[]} tasks @param {Running[]} calls */
function besides(tasks, calls) {
  /** @param {Running} each */
  const key = (each) => JSON.stringify([each.name, each.tenant, each.user, each.correlation_id]);
  const working = tasks.filter((task) => task.status === "working");
  const unmatched = Map.groupBy(working, key);
  return calls.filter((call) => !unmatched.get(key(call))?.pop());
}

/** @param {Running} task */
function progressOf({ status, progress }) {
  if (status === "input_required") return h("div", { class: "muted small" }, "Waits for its caller's answer");
  if (!progress) return null;
  const total = progress.total === null ? "" : ` of ${number(progress.total, 2)}`;
  return h("div", { class: "muted small" }, `${number(progress.completed, 2)}${total} ${progress.message}`);
}

/** Rows come and go, so the question names the one that was hit. @param {Running} call */
async function cancel(call) {
  if (!confirm(visible(`Cancel ${call.name} for ${who(call)}?`))) return;
  try {
    await post(call.status ? "tasks" : "calls", call.id, "cancel");
    toast(`Cancelled ${call.name}.`);
  } catch (error) {
    toast(messageOf(error), "bad");
  }
}
