// A list of like objects, as a table.

import { h } from "./dom.js";
import { count, number } from "./format.js";
import { isObject, textOf } from "./json.js";
import { table } from "./parts.js";

// A table is for a look. The JSON beside it has everything.
const MAX_TABLES = 3;
const MAX_ROWS = 100;
const MAX_COLUMNS = 20;
const MAX_CELL_CHARACTERS = 200;

/** A table for the value, or for each of its members, that is such a list. @param {unknown} value */
export function tablesOf(value) {
  /** @type {[string, unknown][]} */
  const members = isObject(value) ? Object.entries(value) : [["", value]];
  const tables = [];
  for (const [name, list] of members) {
    if (!Array.isArray(list) || tables.length === MAX_TABLES) continue;
    const columns = columnsOf(list);
    if (columns.length) tables.push(tableOf(name, list, columns));
  }
  return tables;
}

/** None, unless each item is an object that has at least half of them. @param {unknown[]} list */
function columnsOf(list) {
  if (list.length < 2 || !list.every(isObject)) return [];
  const keys = list.slice(0, MAX_ROWS).map(Object.keys);
  const columns = [...new Set(keys.flat())];
  return keys.every((own) => own.length * 2 >= columns.length) ? columns : [];
}

/** @param {string} name @param {Record<string, unknown>[]} list @param {string[]} all */
function tableOf(name, list, all) {
  const columns = all.slice(0, MAX_COLUMNS);
  const rows = list.slice(0, MAX_ROWS).map((item) =>
    h(
      "tr",
      {},
      columns.map((key) => cell(Object.hasOwn(item, key) ? item[key] : "")),
    ),
  );
  const caption = [
    name && `${name}: `,
    list.length > MAX_ROWS && `the first ${MAX_ROWS} of `,
    count(list.length, "row"),
    all.length > MAX_COLUMNS && `, and the first ${MAX_COLUMNS} of ${number(all.length)} columns`,
  ];
  return h(
    "div",
    {},
    h("p", { class: "muted small" }, caption),
    h(
      "div",
      { class: "block rows", tabindex: 0, role: "group", "aria-label": "Table" },
      table(name || "Rows", columns.map(clipped), rows),
    ),
  );
}

/** @param {unknown} value */
function cell(value) {
  const kind = typeof value === "string" ? undefined : "mono";
  return h("td", { class: kind }, h("div", { class: "cell" }, clipped(textOf(value))));
}

/** @param {string} text */
function clipped(text) {
  return text.length > MAX_CELL_CHARACTERS ? `${text.slice(0, MAX_CELL_CHARACTERS)}…` : text;
}
