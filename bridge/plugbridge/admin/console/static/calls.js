// The view of calls: the charts, what runs now, and what has ended.

import { get } from "./api.js";
import { callDetail, isDecision, outcomeBadge } from "./call-detail.js";
import { CallPage } from "./call-pages.js";
import { charts } from "./chart.js";
import { h, patch } from "./dom.js";
import { clock, duration, messageOf, moment, who } from "./format.js";
import { badge, button, code, empty, row, table } from "./parts.js";
import { current, link, setFilters } from "./route.js";
import { runningParts } from "./running.js";

/** @import {Overview, Route, View} from "./route.js" */

// What the filter suggests. A plugin may have other codes.
const USUAL_OUTCOMES = ["ok", "failed", "cancelled", "internal", "deadline_exceeded", "budget_exceeded"];

/** @returns {View} */
export function callsView() {
  const filters = filterForm();
  const figures = h("div", { class: "charts" });
  const running = h("div", { class: "stack", tabindex: -1 });
  const trouble = h("div");
  const list = h("div", { class: "stack master", tabindex: -1 });
  const detail = callDetail();
  const pause = button("Pause", togglePause, "quiet");
  const element = h(
    "section",
    { class: "calls" },
    h("div", { class: "heading" }, h("h1", { class: "grow" }, "Calls"), pause),
    h(
      "div",
      { class: "stack" },
      [figures, running, filters.element, trouble],
      h("div", { class: "split" }, list, detail.element),
    ),
  );
  let route = current();
  let paused = false;
  let isReading = false;
  let hasHistory = false;
  /** The page that the route asks for. The last one is shown, dimmed, until this has been read. */
  let wanted = new CallPage(route.filters);
  /** @type {CallPage | undefined} */
  let shown;

  function togglePause() {
    paused = !paused;
    patch(pause, paused ? "Resume" : "Pause");
  }

  /** @param {Route} next */
  function show(next) {
    const previous = route;
    route = next;
    if (link("", "", next.filters) !== link("", "", wanted.filters)) wanted = new CallPage(next.filters);
    filters.write(next.filters);
    element.classList.toggle("chosen", next.item !== "");
    detail.show(next);
    draw();
    if (next.filters.before !== previous.filters.before) scrollTo(0, 0);
    if (next.item && next.item !== previous.item) detail.element.focus();
    else if (!next.item && previous.item)
      list
        .querySelector(`[data-key="${CSS.escape(previous.item)}"]`)
        ?.querySelector("a")
        ?.focus();
  }

  function draw() {
    if (!shown) return;
    list.classList.toggle("stale", shown !== wanted);
    redraw(list, [...listParts(shown, route.item, hasHistory), pager(shown)]);
  }

  /** It runs beside the polling, so that a slow history holds up nothing else. @param {number} now */
  async function read(now) {
    isReading = true;
    try {
      do {
        const page = wanted;
        await (page === shown && page.isSearching ? page.searchOn(now) : page.update(now));
        if (page === wanted) shown = page;
        patch(trouble);
        draw();
      } while (!element.hidden && (shown !== wanted || (wanted.isSearching && !paused)));
    } catch (error) {
      patch(trouble, h("p", { class: "notice bad" }, `The calls cannot be listed. ${messageOf(error)}`));
    } finally {
      isReading = false;
    }
  }

  /** @param {Overview} bridge */
  async function refresh(bridge) {
    hasHistory = bridge.has_history;
    detail.refresh();
    if (paused && shown === wanted) return;
    if (!isReading) read(bridge.time);
    const activity = await get("activity");
    patch(figures, activity.chart && charts(activity.chart));
    redraw(running, runningParts(activity, bridge.time));
  }

  return { title: "Calls", element, show, refresh };
}

/** If what had the focus goes, the keyboard keeps its place. @param {HTMLElement} area @param {import("./dom.js").Leaf[]} parts */
function redraw(area, parts) {
  const hadFocus = area.contains(document.activeElement);
  patch(area, parts);
  if (hadFocus && !area.contains(document.activeElement)) area.focus({ preventScroll: true });
}

/** @param {CallPage} page @param {string} chosen @param {boolean} hasHistory */
function listParts(page, chosen, hasHistory) {
  const rows = page.calls.map((call) => {
    const target = {
      href: link("calls", call.id, page.filters),
      "aria-current": call.id === chosen && "true",
    };
    return row(
      call.id,
      h("time", { title: moment(call.time) }, clock(call.time)),
      [
        h("a", { ...target, class: "mono" }, call.name),
        call.kind !== "tool" && h("span", {}, " ", badge(call.kind)),
        call.error && h("div", { class: "muted clip" }, call.error),
        isDecision(call) && h("div", { class: "muted clip" }, `Decided by ${call.decided_by}`),
      ],
      who(call),
      outcomeBadge(call),
      !isDecision(call) && duration(call.duration_ms),
    );
  });
  return [
    page.problem &&
      h(
        "p",
        { class: "notice warn", "data-key": "problem" },
        `The history cannot be read, so older calls may be missing. ${page.problem}`,
      ),
    rows.length > 0 && table("Calls", ["Time", "Name", "Caller", "Outcome", "Took"], rows, "card ended"),
    !rows.length && !page.isSearching && nothingFound(page),
    !hasHistory &&
      page.older === null &&
      h("p", { class: "muted small" }, [
        "Only recent calls are kept, until the bridge stops. ",
        "Add ",
        code("[history]"),
        " to keep more.",
      ]),
  ];
}

/** @param {CallPage} page */
function nothingFound({ filters, problem }) {
  if (Object.keys(filters).length)
    return empty("No call matches", h("a", { href: link("calls") }, "Clear the filters"));
  const advice = ["Connect a client, or ", h("a", { href: link("tools") }, "try a tool"), "."];
  return empty(problem ? "No recent calls" : "No calls yet", advice);
}

/** Each link has a key and a side of its own, so that a second click never lands on the other. @param {CallPage} page */
function pager({ filters, older, isSearching }) {
  /** @param {string} text @param {string} before */
  const to = (text, before) =>
    h("a", { href: link("calls", "", { ...filters, before }), "data-key": text }, text);
  let place = filters.before ? `Before ${clock(Number(filters.before))}` : "";
  if (isSearching) place = `Searching older calls, now at ${clock(older ?? 0)}…`;
  if (!place && older === null) return null;
  return h(
    "div",
    { class: "pager", "data-key": "pager" },
    filters.before && to("Newest", ""),
    h("span", { class: "muted" }, place),
    older !== null && !isSearching && to("Older", String(older)),
  );
}

function filterForm() {
  /** @param {string} placeholder @param {string} [list] */
  const search = (placeholder, list) => h("input", { type: "search", placeholder, list, maxlength: 1000 });
  const spans = [
    ["", "Any time"],
    ["900", "15 minutes"],
    ["3600", "1 hour"],
    ["86400", "1 day"],
    ["604800", "7 days"],
  ];
  const inputs = {
    tool: search("Part of a name, or crm__*"),
    user: search("Anyone"),
    tenant: search("Any"),
    outcome: search("Any", "outcomes"),
    correlation: search("Any"),
    within: h(
      "select",
      {},
      spans.map(([value, text]) => h("option", { value }, text)),
    ),
  };

  function oninput() {
    setFilters(Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, input.value])));
  }

  /** @param {Record<string, string>} filters */
  function write(filters) {
    for (const [name, input] of Object.entries(inputs)) {
      if (input.value !== (filters[name] ?? "")) input.value = filters[name] ?? "";
    }
  }

  const element = h(
    "div",
    { class: "filters", role: "search", oninput },
    h("label", { class: "wide" }, "Tool", inputs.tool),
    h("label", {}, "User", inputs.user),
    h("label", {}, "Tenant", inputs.tenant),
    h("label", {}, "Outcome", inputs.outcome),
    h("label", {}, "Correlation id", inputs.correlation),
    h("label", {}, "Within", inputs.within),
    h(
      "datalist",
      { id: "outcomes" },
      USUAL_OUTCOMES.map((value) => h("option", { value })),
    ),
  );
  return { element, write };
}
