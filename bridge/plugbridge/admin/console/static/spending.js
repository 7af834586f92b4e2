// The view of what tenants and users have spent of their budgets.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { number } from "./format.js";
import { badge, code, empty, row, table } from "./parts.js";

/**
 * @typedef {object} Spent
 * @property {string} period
 * @property {string} tenant
 * @property {string | null} user
 * @property {number} tokens
 * @property {number} cost_micros
 * @property {number | null} token_limit
 * @property {number | null} cost_limit_micros
 */

// From this share of a limit, its meter changes colour.
const NEARLY_SPENT = 0.8;

/** @returns {import("./route.js").View} */
export function spendingView() {
  const content = h("div", { class: "stack" });
  const note = h("span", { class: "muted" }, "Current periods, in UTC");
  const element = h("section", {}, h("div", { class: "heading" }, h("h1", {}, "Spending"), note), content);

  /** @param {import("./route.js").Overview} bridge */
  async function refresh(bridge) {
    if (bridge.is_confined) {
      patch(content, empty("Spending is not shown", "Your token is confined to toolsets."));
      return;
    }
    if (!bridge.has_budget) {
      patch(
        content,
        empty("No budget is set", "Add ", code("[budget]"), " to record spending and to limit it."),
      );
      return;
    }
    /** @type {{refused: Spent[], others: Spent[], left_out: number}} */
    const { refused, others, left_out: rest } = await get("spending");
    const rows = [
      ...refused.map((each) => spentRow(each, true)),
      ...others.map((each) => spentRow(each, false)),
    ];
    if (!rows.length) {
      patch(
        content,
        empty("Nothing spent yet", "A tool's ", code("cost"), " and its use of a model appear here."),
      );
      return;
    }
    patch(
      content,
      table("Spending", ["Who", "Cost", "Tokens"], rows, "card spending"),
      rest > 0 && h("p", { class: "muted" }, `And ${number(rest)} more, who spent less and are not refused.`),
    );
  }

  return { title: "Spending", element, refresh };
}

/** @param {Spent} spent @param {boolean} isRefused */
function spentRow(spent, isRefused) {
  const { period, tenant, user } = spent;
  const scope = user === null ? "whole tenant" : `user in ${tenant}`;
  const refusal = isRefused && badge(user === null ? "its users are refused" : "refused", "bad");
  const element = row(
    JSON.stringify([period, tenant, user]),
    [
      h("strong", {}, user ?? tenant),
      " ",
      refusal,
      h("div", { class: "muted small" }, `${scope} · ${period}`),
    ],
    gauge("Cost", spent.cost_micros, spent.cost_limit_micros, (micros) => number(micros / 1e6, 6)),
    gauge("Tokens", spent.tokens, spent.token_limit, number),
  );
  element.classList.toggle("refused", isRefused);
  return element;
}

/** @param {string} label @param {number} used @param {number | null} limit @param {(amount: number) => string} write */
function gauge(label, used, limit, write) {
  if (limit === null) return [write(used), h("span", { class: "muted" }, " (no limit)")];
  let tone = "";
  if (used >= limit) tone = "bad";
  else if (used >= limit * NEARLY_SPENT) tone = "warn";
  return [
    `${write(used)} of ${write(limit)} `,
    used >= limit && badge("used up", "bad"),
    h("progress", { value: used, max: limit, class: tone, "aria-label": label }),
  ];
}
