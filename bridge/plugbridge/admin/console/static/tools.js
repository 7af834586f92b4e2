// The view of tools: a list to search, and the chosen tool beside it.

import { arrange, h, patch } from "./dom.js";
import { bytes, count } from "./format.js";
import { listTools } from "./mcp.js";
import { code, empty } from "./parts.js";
import { current, link, setFilters } from "./route.js";
import { sizeOf, toolPanel } from "./tool.js";

/** @import {Tool} from "./mcp.js" */

// The list can be megabytes, and clients may keep it for 5 s.
const LIST_POLL_MS = 3000;
// More rows would only slow typing; the search finds the rest.
const MAX_LISTED = 300;
// More than fits on the one line that a row has for it.
const MAX_SUMMARY_CHARACTERS = 200;
// How many tools remember their input and their last result.
const MAX_PANELS = 20;

/** @returns {import("./route.js").View} */
export function toolsView() {
  /** @type {HTMLInputElement} */
  const search = h("input", {
    type: "search",
    placeholder: "Search tools",
    "aria-label": "Search tools",
    oninput: () => setFilters({ q: search.value }),
  });
  const summary = h("span", { class: "muted", role: "status" });
  const list = h("ul", { class: "tool-list", "aria-label": "Tools" });
  const back = h("a", { class: "back" }, "All tools");
  const detail = h("div", { class: "stack detail", tabindex: -1 });
  const placeholder = h("div");
  const element = h(
    "section",
    { class: "tools" },
    h("div", { class: "heading" }, h("h1", {}, "Tools"), summary),
    h("div", { class: "split" }, h("div", { class: "stack master" }, search, list), detail),
  );
  /** The one used longest ago comes first. @type {Map<string, ReturnType<typeof toolPanel>>} */
  const panels = new Map();
  /** @type {Tool[] | undefined} */
  let tools;
  let size = 0;
  let readAt = 0;
  let route = current();
  let revealed = "";

  /** @param {Tool[]} all */
  function drawList(all) {
    const found = matching(all, search.value);
    if (found.length === all.length) patch(summary, `${count(all.length, "tool")}, ${bytes(size)} as listed`);
    else patch(summary, `${found.length} of ${count(all.length, "tool")}`);
    const items = found.slice(0, MAX_LISTED).map(({ name, title, description }) => {
      const target = {
        href: link("tools", name, route.filters),
        "aria-current": name === route.item && "true",
      };
      const about = h(
        "span",
        { class: "muted clip" },
        (description ?? title)?.slice(0, MAX_SUMMARY_CHARACTERS),
      );
      return h("li", { "data-key": name }, h("a", target, h("span", { class: "mono" }, name), about));
    });
    let note = "";
    if (!all.length) note = "No tools are listed.";
    else if (!found.length) note = "No tool has all those words in its name or description.";
    else if (found.length > MAX_LISTED) note = `Search to find the other ${found.length - MAX_LISTED}.`;
    patch(list, items, note && h("li", { class: "muted note" }, note));
  }

  /** @param {Tool[]} all */
  function drawDetail(all) {
    const { item } = route;
    const tool = all.find((each) => each.name === item);
    // A tool may be missing only while its plugin reloads, so its panel stays.
    const panel = panels.get(item) ?? (tool && toolPanel(tool));
    const why = [h("a", { href: link("plugins") }, "Plugins"), " shows what is down or left out."];
    if (tool) patch(placeholder);
    else if (item)
      patch(
        placeholder,
        empty("That tool is not listed", code(item), " may need a scope that you lack. ", why),
      );
    else if (all.length)
      patch(placeholder, empty("Choose a tool", "See what a model is told about it, and try it."));
    else patch(placeholder, empty("No tools", why));
    arrange(detail, back, placeholder, panel?.element);
    if (!panel) return;
    if (tool) panel.update(tool);
    panels.delete(item);
    panels.set(item, panel);
    for (const [name, each] of panels) {
      if (panels.size > MAX_PANELS && !each.isBusy()) panels.delete(name);
    }
  }

  function draw() {
    if (!tools) return;
    drawList(tools);
    drawDetail(tools);
    if (revealed === route.item) return;
    // A link may name a tool that is far down the list.
    revealed = route.item;
    const chosen = list.querySelector("a[aria-current]");
    if (!(chosen instanceof HTMLElement)) return;
    const top = chosen.offsetTop - list.scrollTop;
    if (top < 0 || top > list.clientHeight) list.scrollTop = chosen.offsetTop - list.clientHeight / 2;
  }

  /** @param {import("./route.js").Route} next */
  function show(next) {
    const moved = next.item !== route.item;
    route = next;
    if (search.value !== (next.filters.q ?? "")) search.value = next.filters.q ?? "";
    back.href = link("tools", "", next.filters);
    element.classList.toggle("chosen", next.item !== "");
    draw();
    if (moved && next.item) detail.focus();
  }

  async function refresh() {
    if (Date.now() - readAt < LIST_POLL_MS) return;
    tools = await listTools();
    size = sizeOf(tools);
    readAt = Date.now();
    draw();
  }

  return { title: "Tools", element, show, refresh };
}

/** Those with every word; first those that have them in their name. @param {Tool[]} tools @param {string} query */
function matching(tools, query) {
  const words = query.toLowerCase().split(/\s+/);
  /** @param {string} text */
  const hasAll = (text) => words.every((word) => text.toLowerCase().includes(word));
  const found = tools.filter((tool) => hasAll([tool.name, tool.title, tool.description].join(" ")));
  return found.sort((a, b) => Number(hasAll(b.name)) - Number(hasAll(a.name)));
}
