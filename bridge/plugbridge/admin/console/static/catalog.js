// The view of tools, of resources or of prompts: a list to search, and the chosen entry beside it.

import { arrange, h, patch } from "./dom.js";
import { entryPanel, sizeOf } from "./entry.js";
import { bytes, count } from "./format.js";
import { code, empty } from "./parts.js";
import { current, link, setFilters } from "./route.js";

/** @import {Entry, Kind} from "./kinds.js" */

// The list can be megabytes, and clients may keep it for 5 s.
const LIST_POLL_MS = 3000;
// More rows would only slow typing; the search finds the rest.
const MAX_LISTED = 300;
// More than fits on the one line that a row has for it.
const MAX_SUMMARY_CHARACTERS = 200;
// How many entries remember their last result.
const MAX_PANELS = 20;

/** @param {Kind} kind @returns {import("./route.js").View} */
export function catalogView(kind) {
  const { view, noun } = kind;
  /** @type {HTMLInputElement} */
  const search = h("input", {
    type: "search",
    placeholder: `Search ${view}`,
    "aria-label": `Search ${view}`,
    oninput: () => setFilters({ q: search.value }),
  });
  const summary = h("span", { class: "muted", role: "status" });
  const list = h("ul", { class: "tool-list", "aria-label": kind.title });
  const back = h("a", { class: "back" }, `All ${view}`);
  const detail = h("div", { class: "stack detail", tabindex: -1 });
  const placeholder = h("div");
  const element = h(
    "section",
    { class: "tools" },
    h("div", { class: "heading" }, h("h1", {}, kind.title), summary),
    h("div", { class: "split" }, h("div", { class: "stack master" }, search, list), detail),
  );
  /** The one used longest ago comes first. @type {Map<string, ReturnType<typeof entryPanel>>} */
  const panels = new Map();
  /** @type {Entry[] | undefined} */
  let entries;
  let size = 0;
  let readAt = 0;
  let route = current();
  let revealed = "";

  /** @param {Entry[]} all */
  function drawList(all) {
    const found = matching(all, search.value);
    if (found.length === all.length) patch(summary, `${count(all.length, noun)}, ${bytes(size)} as listed`);
    else patch(summary, `${found.length} of ${count(all.length, noun)}`);
    const items = found.slice(0, MAX_LISTED).map(({ name, title, description }) => {
      const target = {
        href: link(view, name, route.filters),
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
    if (!all.length) note = `No ${view} are listed.`;
    else if (!found.length) note = `No ${noun} has all those words in its name or description.`;
    else if (found.length > MAX_LISTED) note = `Search to find the other ${found.length - MAX_LISTED}.`;
    patch(list, items, note && h("li", { class: "muted note" }, note));
  }

  /** @param {Entry[]} all */
  function drawDetail(all) {
    const { item } = route;
    const entry = all.find((each) => each.name === item) ?? kind.unlisted?.(item);
    // It may be missing only while its plugin reloads, so its panel stays.
    const panel = panels.get(item) ?? (entry && entryPanel(kind, entry));
    const why = [h("a", { href: link("plugins") }, "Plugins"), " shows what is down or left out."];
    if (entry) patch(placeholder);
    else if (item)
      patch(
        placeholder,
        empty(`That ${noun} is not listed`, code(item), " may need a scope that you lack. ", why),
      );
    else if (all.length)
      patch(placeholder, empty(`Choose a ${noun}`, "See what a model is told about it, and try it."));
    else patch(placeholder, empty(`No ${view}`, why));
    arrange(detail, back, placeholder, panel?.element);
    if (!panel) return;
    if (entry) panel.update(entry);
    panels.delete(item);
    panels.set(item, panel);
    for (const [name, each] of panels) {
      if (panels.size > MAX_PANELS && !each.isBusy()) panels.delete(name);
    }
  }

  function draw() {
    if (!entries) return;
    drawList(entries);
    drawDetail(entries);
    if (revealed === route.item) return;
    // A link may name one that is far down the list.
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
    back.href = link(view, "", next.filters);
    element.classList.toggle("chosen", next.item !== "");
    draw();
    if (moved && next.item) detail.focus();
  }

  async function refresh() {
    if (Date.now() - readAt < LIST_POLL_MS) return;
    entries = await kind.list();
    size = sizeOf(entries.map((entry) => entry.definition));
    readAt = Date.now();
    draw();
  }

  return { title: kind.title, element, show, refresh };
}

/** Those with every word; first those that have them in their name. @param {Entry[]} entries @param {string} query */
function matching(entries, query) {
  const words = query.toLowerCase().split(/\s+/);
  /** @param {string} text */
  const hasAll = (text) => words.every((word) => text.toLowerCase().includes(word));
  const found = entries.filter((each) => hasAll([each.name, each.title, each.description].join(" ")));
  return found.sort((a, b) => Number(hasAll(b.name)) - Number(hasAll(a.name)));
}
