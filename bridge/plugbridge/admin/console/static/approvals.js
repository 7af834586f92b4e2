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
 * @property {"waiting" | "granted" | "denied" | "expired" | "unknown"} state The last is the page's own.
 * @property {string} tenant
 * @property {string} user
 * @property {string} name
 * @property {string} correlation_id
 * @property {string} arguments Empty once the bridge has dropped them.
 * @property {string} created
 * @property {string} expires
 * @property {string | null} decided_by
 * @property {string | null} decided
 */
/** @typedef {{approval: Approval, sending: boolean, steady: boolean}} Row */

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

  const finished = () => [...rows.values()].filter(({ approval }) => approval.state !== "waiting");

  /** @param {Approval} approval */
  function place(approval, sending = false) {
    const row = { approval, sending, steady: false };
    rows.set(approval.id, row);
    return row;
  }

  /** A late answer cannot undo an outcome. @param {string} id @param {Approval | null} latest */
  function update(id, latest) {
    const row = rows.get(id);
    if (!row || isFinal(row.approval)) return;
    row.approval = {
      ...(latest ?? { ...row.approval, state: "unknown" }),
      arguments: row.approval.arguments,
    };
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
    settle([...rows.values()].map(({ approval, sending }) => place(approval, sending)));
    draw();
  }

  /** @param {Row} row @param {"grant" | "deny"} decision */
  async function decide(row, decision) {
    if (!canDecide(row)) return;
    const { approval } = row;
    row.sending = true;
    draw();
    try {
      update(approval.id, await post("approvals", approval.id, decision));
      toast(`${decision === "grant" ? "Granted" : "Denied"} ${approval.name} for ${who(approval)}.`);
    } catch (error) {
      toast(messageOf(error), "bad");
    }
    // The list may have been tidied meanwhile, which makes its rows anew.
    (rows.get(approval.id) ?? row).sending = false;
    draw();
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
      patch(list, empty("That approval is not known", "It may be over three days old, or not yours to see."));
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
    for (const each of approvals) update(each.id, each);
    const ended = [...rows.values()].filter(
      ({ approval }) => !isFinal(approval) && !waiting.has(approval.id),
    );
    await Promise.all(ended.map(async ({ approval: { id } }) => update(id, await lookUp(id))));
    const wanted = only;
    const linked = wanted && !rows.has(wanted) && !waiting.has(wanted) && (await lookUp(wanted));
    const fresh = (linked ? [...approvals, linked] : approvals).filter((each) => !rows.has(each.id));
    if (fresh.length) settle(fresh.map((each) => place(each)));
    loaded = wanted === only;
    if (finished().length > MAX_FINISHED) tidy();
    else draw();
  }

  return { title: "Approvals", element, show, refresh };
}

/** @param {string} id @returns {Promise<Approval | null>} */
async function lookUp(id) {
  return (await get("approval", { id })).approval;
}

/** An unknown one is asked for again, since its decision may be on its way. @param {Approval} approval */
function isFinal({ state }) {
  return state !== "waiting" && state !== "unknown";
}

/** @param {Row} row */
function canDecide({ approval, sending, steady }) {
  return approval.state === "waiting" && steady && !sending;
}

/** @param {Approval} approval */
function outcome({ state, decided_by }) {
  if (state === "granted") return badge(`Granted by ${decided_by}`, "good");
  if (state === "denied") return badge(`Denied by ${decided_by}`, "bad");
  if (state === "expired") return badge("Expired");
  return state === "waiting" ? badge("Waiting", "warn") : badge("Gone, with no record of a decision");
}

/** @param {Approval} approval @returns {[string, string]} */
function ending({ state, decided, expires }) {
  if (decided) return ["Decided", localTime(decided)];
  return [state === "expired" ? "Expired" : "Expires", localTime(expires)];
}

/** @param {string} iso */
function localTime(iso) {
  return moment(Date.parse(iso) / 1000);
}

/** @param {Row} row @param {(row: Row, decision: "grant" | "deny") => unknown} decide */
function card(row, decide) {
  const { approval } = row;
  // Unlike `disabled`, this leaves the keyboard's focus where it is.
  const common = { type: "button", "aria-disabled": String(!canDecide(row)) };
  const status = outcome(approval);
  /** @param {"grant" | "deny"} decision @returns {(event: Event) => unknown} */
  function onClick(decision) {
    // The second half of a double click was not aimed at this card, if something above has moved it.
    return (event) => /** @type {MouseEvent} */ (event).detail <= 1 && decide(row, decision);
  }
  return h(
    "article",
    {
      class: `card stack ${approval.state}`,
      "data-key": approval.id,
      "aria-label": `Approval ${approval.id}`,
    },
    h("h2", { class: "mono" }, approval.name),
    h("div", { class: "outcome", title: status.textContent ?? "", "aria-live": "polite" }, status),
    facts([
      ["Id", h("a", { class: "mono", href: link("approvals", approval.id) }, approval.id)],
      ["Caller", who(approval)],
      ["Asked", localTime(approval.created)],
      ending(approval),
      ["Correlation id", code(approval.correlation_id)],
    ]),
    approval.arguments
      ? h("pre", { class: "block whole" }, approval.arguments)
      : h("p", { class: "muted small" }, "Its arguments are no longer kept here."),
    approval.arguments &&
      h(
        "div",
        { class: "actions" },
        h("button", { ...common, class: "primary", onclick: onClick("grant") }, "Grant"),
        h("button", { ...common, onclick: onClick("deny") }, "Deny"),
      ),
  );
}
