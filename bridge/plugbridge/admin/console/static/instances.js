// A plugin's instances, each of which an admin can stop.

import { postQuery } from "./api.js";
import { h, visible } from "./dom.js";
import { duration, messageOf, number, who } from "./format.js";
import { badge, button, row, table, toast } from "./parts.js";

/** @typedef {{state: string, address: string | null, pid: number | null, in_flight: number, problem: string | null}} Replica */
/**
 * @typedef {object} Instance
 * @property {string | null} tenant Null if it serves everybody.
 * @property {string | null} user
 * @property {string | null} user_name
 * @property {string} state
 * @property {string | null} problem
 * @property {number | null} idle_seconds
 * @property {number} in_flight
 * @property {Replica[]} replicas
 */

/** @param {import("./plugins.js").Plugin} plugin */
export function instanceTable({ id, instances, instance_count: total, can_stop: canStop }) {
  const rows = instances.map((each) =>
    row(
      JSON.stringify([each.tenant, each.user]),
      [
        ownerOf(each),
        h("div", { class: "muted small" }, each.replicas.map(placeOf).filter(Boolean).join(", ")),
      ],
      [stateBadge(each.state), each.problem && h("div", { class: "muted small" }, each.problem)],
      each.in_flight,
      each.idle_seconds ? duration(each.idle_seconds * 1000) : null,
      canStop && stopButton(id, each),
    ),
  );
  const unlisted = total - rows.length;
  const advice = canStop ? "“plugbridge status” lists them all." : "This token may not see whose they are.";
  return [
    rows.length > 0 && table("Instances", ["Owner", "State", "Running", "Idle for", "Action"], rows),
    total === 0 && h("p", { class: "muted" }, "None is running. Each starts at its owner's first call."),
    unlisted > 0 && h("p", { class: "muted" }, `Not shown: ${number(unlisted)}. ${advice}`),
  ].filter((part) => part !== false);
}

/** @param {string} plugin @param {Instance} instance */
export function stopButton(plugin, instance) {
  return button("Stop", () => stop(plugin, instance), "quiet");
}

/** @param {string} state */
export function stateBadge(state) {
  if (state === "ready") return badge(state, "good");
  if (state === "idle") return badge(state);
  const isBad = ["down", "crash_loop", "needs_settings"].includes(state);
  return badge(state.replace("_", " "), isBad ? "bad" : "warn");
}

/** @param {Replica} replica */
export function placeOf({ address, pid }) {
  return address ?? (pid && `process ${pid}`);
}

/** @param {Instance} instance */
function ownerOf({ tenant, user, user_name }) {
  if (tenant === null) return "everybody";
  return user === null ? `tenant ${tenant}` : who({ user, tenant, user_name });
}

/** Rows come and go, so the question names the one that was hit. @param {string} plugin @param {Instance} instance */
async function stop(plugin, instance) {
  const name = `${plugin} for ${ownerOf(instance)}`;
  if (!confirm(visible(`Stop ${name}? Its running calls fail, and what it has in memory is lost.`))) return;
  const { tenant, user } = instance;
  try {
    await postQuery("instances/stop", { plugin, ...(tenant && { tenant }), ...(user && { user }) });
    toast(`Stopping ${name}. The next call starts it again.`);
  } catch (error) {
    toast(messageOf(error), "bad");
  }
}
