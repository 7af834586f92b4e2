// The view of calls: the charts, what runs now, and what has ended, live or from the history.

import { get } from "./api.js";
import { callDetail, outcomeBadge } from "./call-detail.js";
import { charts } from "./chart.js";
import { arrange, h, patch } from "./dom.js";
import { clock, duration, moment, who } from "./format.js";
import { button, code, empty, row, table } from "./parts.js";
import { current, link, setFilters } from "./route.js";
import { runningParts } from "./running.js";

/** @import {Call} from "./call-detail.js" */
/** @import {Overview, Route, View} from "./route.js" */

/** @typedef {{calls: Call[], older: number | null}} Page */

const PAGE = 100;
// A query of a large history can take a second, so it is repeated less often than the rest.
const HISTORY_POLL_MS = 5000;

/** @returns {View} */
export function callsView() {
  const filters = filterForm();
  const figures = h("div", { class: "charts" });
  const running = h("div", { class: "stack" });
  const list = h("div", { class: "stack master" });
  const close = h("a", { class: "close" }, "Close");
  const contents = h("div", { class: "stack" });
  const detail = h("aside", { class: "card detail", tabindex: -1, "aria-label": "Call" }, close, contents);
  const pause = button("Pause", togglePause, "quiet");
  const element = h(
    "section",
    { class: "calls" },
    h("div", { class: "heading" }, h("h1", { class: "grow" }, "Calls"), pause),
    h(
      "div",
      { class: "stack" },
      figures,
      running,
      filters.element,
      h("div", { class: "split" }, list, detail),
    ),
  );
  let route = current();
  let paused = false;
  /** When the list was read for this route, or 0. */
  let readAt = 0;
  let opened = "";
  /** @type {Page | undefined} */
  let page;

  function togglePause() {
    paused = !paused;
    patch(pause, paused ? "Resume" : "Pause");
  }

  /** @param {Route} next */
  function show(next) {
    const previous = route;
    route = next;
    if (link("", "", next.filters) !== link("", "", previous.filters)) readAt = 0;
    filters.write(next.filters);
    close.href = link("calls", "", next.filters);
    detail.hidden = !next.item;
    element.classList.toggle("chosen", next.item !== "");
    if (next.item !== opened) {
      opened = "";
      arrange(contents);
    }
    if (page) patch(list, listParts(page, route));
    if (next.item && next.item !== previous.item) detail.focus();
    else if (!next.item && previous.item)
      list
        .querySelector(`[data-key="${CSS.escape(previous.item)}"]`)
        ?.querySelector("a")
        ?.focus();
  }

  /** @param {Overview} bridge */
  async function refresh(bridge) {
    const asked = route;
    if (asked.item && !opened) {
      const parts = await callDetail(asked.item, bridge);
      if (asked !== route) return;
      arrange(contents, parts);
      opened = asked.item;
    }
    if (paused && readAt) return;
    const activity = await get("activity");
    patch(figures, activity.chart && charts(activity.chart));
    patch(running, runningParts(activity, bridge.time));

    const fromHistory = asked.filters.source === "history";
    if (fromHistory && !bridge.has_history) {
      page = undefined;
      patch(list, empty("The history is off", "Add ", code("[history]"), " to keep calls across restarts."));
    } else if (!fromHistory || Date.now() - readAt > HISTORY_POLL_MS) {
      const answer = await get(fromHistory ? "history" : "calls", queryOf(asked.filters, bridge.time));
      if (asked !== route) return;
      readAt = Date.now();
      page = answer;
      patch(list, listParts(answer, route));
    }
  }

  return { title: "Calls", element, show, refresh };
}

/** @param {Record<string, string>} filters @param {number} now */
function queryOf({ tool = "", user = "", tenant = "", failed = "", within, before = "" }, now) {
  const pattern = tool.includes("*") ? tool : `*${tool}*`;
  const since = Number(within) ? String(now - Number(within)) : "";
  return {
    tool: tool && pattern,
    user,
    tenant,
    failed: failed && "true",
    since,
    before,
    limit: String(PAGE),
  };
}

/** @param {Page} page @param {Route} route */
function listParts({ calls, older }, { item, filters }) {
  const rows = calls.map((call) => {
    const target = { href: link("calls", call.id, filters), "aria-current": call.id === item && "true" };
    return row(
      call.id,
      h("time", { title: moment(call.time) }, clock(call.time)),
      [
        h("a", { ...target, class: "mono" }, call.name),
        call.error && h("div", { class: "muted clip" }, call.error),
      ],
      who(call),
      outcomeBadge(call),
      duration(call.duration_ms),
    );
  });
  const before = String(older);
  const pages = h(
    "div",
    { class: "line" },
    filters.before && h("a", { href: link("calls", "", { ...filters, before: "" }) }, "Newest"),
    older !== null && h("a", { href: link("calls", "", { ...filters, before }) }, "Older"),
  );
  if (rows.length)
    return [table("Calls", ["Time", "Name", "Caller", "Outcome", "Took"], rows, "card ended"), pages];
  if (older !== null) return [empty("None on this page", "Its calls are outside your toolsets."), pages];
  const { source = "", ...narrowing } = filters;
  if (Object.keys(narrowing).length) {
    return [empty("No call matches", h("a", { href: link("calls", "", { source }) }, "Clear the filters"))];
  }
  return [empty("No calls yet", "Connect a client, or ", h("a", { href: link("tools") }, "try a tool"), ".")];
}

function filterForm() {
  /** @param {[string, string][]} options */
  const select = (options) =>
    h("select", {}, ...options.map(([value, text]) => h("option", { value }, text)));
  const inputs = {
    source: select([
      ["", "Live"],
      ["history", "History"],
    ]),
    tool: h("input", { type: "search", placeholder: "Part of a name, or crm__*" }),
    user: h("input", { type: "search", placeholder: "Anyone" }),
    tenant: h("input", { type: "search", placeholder: "Any" }),
    within: select([
      ["", "Any time"],
      ["900", "15 minutes"],
      ["3600", "1 hour"],
      ["86400", "1 day"],
      ["604800", "7 days"],
    ]),
  };
  const failed = h("input", { type: "checkbox" });

  function oninput() {
    const values = Object.entries(inputs).map(([name, input]) => [name, input.value]);
    setFilters({ ...Object.fromEntries(values), failed: failed.checked ? "1" : "" });
  }

  /** @param {Record<string, string>} filters */
  function write(filters) {
    for (const [name, input] of Object.entries(inputs)) {
      if (input.value !== (filters[name] ?? "")) input.value = filters[name] ?? "";
    }
    failed.checked = Boolean(filters.failed);
  }

  const element = h(
    "div",
    { class: "filters", role: "search", oninput },
    h("label", {}, "Source", inputs.source),
    h("label", { class: "wide" }, "Tool", inputs.tool),
    h("label", {}, "User", inputs.user),
    h("label", {}, "Tenant", inputs.tenant),
    h("label", {}, "Within", inputs.within),
    h("label", { class: "check" }, failed, "Failed only"),
  );
  return { element, write };
}
