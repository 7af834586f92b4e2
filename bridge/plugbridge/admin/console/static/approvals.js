// The view of the calls that wait for an admin.
//
// No row may move under the pointer. So new rows go at the end, and one that no longer waits keeps its place
// and its height until the list is tidied. A row that has just appeared or moved cannot be granted for a moment.

import { get, post } from "./api.js";
import { h, patch } from "./dom.js";
import { messageOf, moment, who } from "./format.js";
import { badge, button, code, empty, facts, toast } from "./parts.js";
import { link } from "./route.js";

/**
 * @typedef {object} Approval
 * @property {string} id
 * @property {string} tenant
 * @property {string} user
 * @property {string} name
 * @property {string} correlation_id
 * @property {string} arguments
 * @property {string} created
 * @property {string} expires
 */
/** @typedef {{approval: Approval, state: "waiting" | "sending" | "granted" | "denied" | "gone", steady: boolean}} Row */

// Longer than a person takes to stop a click that they have begun.
const SETTLE_MS = 700;
// A page that stays open for weeks tidies itself at this many finished rows.
const MAX_FINISHED = 100;

/** @returns {import("./route.js").View} */
export function approvalsView() {
  /** @type {Map<string, Row>} */
  const rows = new Map();
  let only = "";
  let loaded = false;
  const controls = h("span", { class: "line" });
  const list = h("div", { class: "stack" });
  const title = h("h1", { class: "grow", tabindex: -1 }, "Approvals");
  const element = h("section", { class: "approvals" }, h("div", { class: "heading" }, title, controls), list);

  const finished = () => [...rows.values()].filter(({ state }) => state !== "waiting" && state !== "sending");

  /** @param {Approval} approval @param {Row["state"]} state */
  function place(approval, state) {
    const row = { approval, state, steady: false };
    rows.set(approval.id, row);
    return row;
  }

  /** @param {Row[]} placed */
  function settle(placed) {
    setTimeout(() => {
      for (const row of placed) row.steady = true;
      draw();
    }, SETTLE_MS);
  }

  function tidy() {
    for (const { approval } of finished()) rows.delete(approval.id);
    settle([...rows.values()].map(({ approval, state }) => place(approval, state)));
    draw();
  }

  /** @param {Row} row @param {"grant" | "deny"} decision */
  async function decide({ approval, state, steady }, decision) {
    if (state !== "waiting" || !steady) return;
    /** @param {Row["state"]} next */
    function become(next) {
      const row = rows.get(approval.id);
      if (row) row.state = next;
      draw();
    }
    become("sending");
    try {
      await post("approvals", approval.id, decision);
      become(decision === "grant" ? "granted" : "denied");
      toast(`${decision === "grant" ? "Granted" : "Denied"} ${approval.name} for ${who(approval)}.`);
    } catch (error) {
      become("waiting");
      toast(messageOf(error), "bad");
    }
  }

  function clear() {
    title.focus();
    tidy();
  }

  function draw() {
    if (only) patch(controls, h("a", { href: link("approvals") }, "Show all"));
    else patch(controls, finished().length > 0 && button("Clear finished", clear, "quiet"));
    const chosen = [...rows.values()].filter(({ approval }) => !only || approval.id === only);
    if (chosen.length || !loaded) {
      patch(list, ...chosen.map((row) => card(row, decide)));
    } else if (only) {
      patch(list, empty("That approval is not waiting", "It has been decided, or has expired."));
    } else {
      const advice = ["Calls of a tool with ", code('approve = "admin"'), " wait here for your decision."];
      patch(list, empty("Nothing waits for approval", advice));
    }
  }

  /** @param {import("./route.js").Route} route */
  function show(route) {
    only = route.item;
    loaded = false;
    tidy();
  }

  async function refresh() {
    /** @type {{approvals: Approval[]}} */
    const { approvals } = await get("approvals");
    const waiting = new Set(approvals.map((each) => each.id));
    for (const [id, row] of rows) {
      if (row.state === "waiting" && !waiting.has(id)) row.state = "gone";
    }
    const fresh = approvals.filter((each) => !rows.has(each.id));
    if (fresh.length) settle(fresh.map((each) => place(each, "waiting")));
    loaded = true;
    if (finished().length > MAX_FINISHED) tidy();
    else draw();
  }

  return { title: "Approvals", element, show, refresh };
}

/** @param {Row} row @param {(row: Row, decision: "grant" | "deny") => unknown} decide */
function card(row, decide) {
  const { approval, state } = row;
  // Unlike `disabled`, this leaves the keyboard's focus where it is.
  const common = { type: "button", "aria-disabled": String(state !== "waiting" || !row.steady) };
  return h(
    "article",
    { class: `card stack ${state}`, "data-key": approval.id, "aria-label": `Approval ${approval.id}` },
    h("h2", { class: "mono" }, h("a", { href: link("approvals", approval.id) }, approval.name)),
    facts([
      ["Caller", who(approval)],
      ["Asked", moment(Date.parse(approval.created) / 1000)],
      ["Expires", moment(Date.parse(approval.expires) / 1000)],
      ["Correlation id", code(approval.correlation_id)],
    ]),
    h("pre", { class: "block whole" }, approval.arguments),
    h(
      "div",
      { class: "actions" },
      h("button", { ...common, class: "primary", onclick: () => decide(row, "grant") }, "Grant"),
      h("button", { ...common, onclick: () => decide(row, "deny") }, "Deny"),
      state === "granted" && badge("Granted", "good"),
      state === "denied" && badge("Denied", "bad"),
      state === "gone" && badge("No longer waiting"),
    ),
  );
}
