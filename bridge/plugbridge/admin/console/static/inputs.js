// The control for one value of a schema.

import { h } from "./dom.js";
import { isNumber, isObject, parse, pretty, same, textOf } from "./json.js";

/** @typedef {Record<string, any>} Schema */
/** @typedef {{value: unknown, text: string}} Choice */
/**
 * @typedef {object} Input
 * @property {HTMLElement} element
 * @property {HTMLElement} [extra] Stands under it.
 * @property {boolean} [hasBoxes] Whether it is filled in by ticking.
 * @property {string} kind Its type, for people.
 * @property {() => unknown} read Gives undefined if it is blank, and throws if it is no value.
 * @property {() => unknown} [blank] What a blank one means where a value is required, if anything.
 * @property {(value: unknown) => void} write
 * @property {() => string} text What it shows, valid or not. Empty if it is blank.
 * @property {(text: string) => void} setText Takes the text of any kind of input, as far as it can show it.
 */

// Ends a loop of references.
const MAX_HOPS = 10;
// The portable form of a schema has a choice of numbers only in its description: "(enum: [1,2])".
const NOTED_CHOICES = /(?:\(|; )enum: (\[[^\]]+\])[;)]/;

/**
 * The schema with its local reference followed, and "or null" taken off.
 * @param {unknown} schema @param {Schema} root @returns {Schema}
 */
export function resolved(schema, root, hops = 0) {
  if (!isObject(schema) || hops > MAX_HOPS) return {};
  const { $ref, allOf, anyOf, oneOf, ...own } = schema;
  if (typeof $ref === "string" && /^#(\/|$)/.test($ref)) {
    const keys = $ref.split("/").slice(1);
    const target = keys.reduce((node, key) => node?.[key.replaceAll("~1", "/").replaceAll("~0", "~")], root);
    return { ...resolved(target, root, hops + 1), ...own };
  }
  const branches = [allOf ?? anyOf ?? oneOf ?? []].flat().filter((each) => each?.type !== "null");
  if (branches.length === 1) return withChoices({ ...resolved(branches[0], root, hops + 1), ...own });
  const types = [schema.type].flat().filter((each) => each !== "null");
  return types.length === 1 ? withChoices({ ...schema, type: types[0] }) : schema;
}

/** Gives a number the `enum` that its description notes. @param {Schema} schema @returns {Schema} */
function withChoices(schema) {
  const noted = NOTED_CHOICES.exec(schema.description ?? "")?.[1];
  if (!noted || schema.enum || !["integer", "number"].includes(schema.type)) return schema;
  try {
    const description = schema.description.replace(`(enum: ${noted})`, "").trim();
    return { ...schema, description, enum: parse(noted) };
  } catch {
    // An author's own words may only look like the note.
    return schema;
  }
}

/** @param {Schema} schema Resolved. @param {Schema} root @param {boolean} required @returns {Input} */
export function inputFor(schema, root, required) {
  const choices = choicesOf(schema);
  if (choices) return select(choices, "choice");
  if (schema.type === "boolean") {
    // One that may be left out has three states.
    return required ? checkbox() : select([true, false].map(plainChoice), "boolean");
  }
  if (schema.type === "string") return string(schema, required);
  if (schema.type === "integer" || schema.type === "number") return numeric(schema.type);
  const items = schema.type === "array" && choicesOf(resolved(schema.items, root));
  return items ? checkboxes(items) : json(schema);
}

/** @param {unknown} value @returns {Choice} */
function plainChoice(value) {
  return { value, text: textOf(value) || '""' };
}

/** @param {Schema} schema @returns {Choice[] | undefined} */
function choicesOf(schema) {
  if (Array.isArray(schema.enum)) return schema.enum.map(plainChoice);
  if ("const" in schema) return [plainChoice(schema.const)];
  const branches = schema.oneOf ?? schema.anyOf;
  if (!Array.isArray(branches) || !branches.every((each) => isObject(each) && "const" in each))
    return undefined;
  return branches.map((each) => ({ value: each.const, text: textOf(each.title ?? each.const) }));
}

/** @param {Choice[]} choices @param {string} kind @returns {Input} */
function select(choices, kind) {
  const options = choices.map((choice) => h("option", {}, choice.text));
  const element = h("select", {}, h("option", {}, "(not set)"), options);
  const texts = ["", ...choices.map((choice) => plainChoice(choice.value).text)];
  return {
    element,
    kind,
    read: () => choices[element.selectedIndex - 1]?.value,
    write(value) {
      element.selectedIndex = choices.findIndex((choice) => same(choice.value, value)) + 1;
    },
    text: () => texts[element.selectedIndex] ?? "",
    setText(text) {
      element.selectedIndex = Math.max(0, texts.indexOf(text));
    },
  };
}

/** @returns {Input} */
function checkbox() {
  /** @type {HTMLInputElement} */
  const element = h("input", { type: "checkbox", oninput: () => write(element.checked) });
  /** Undefined until it is touched, so that it alone does not fill in an optional object. @type {boolean | undefined} */
  let given;

  /** @param {unknown} value */
  function write(value) {
    given = typeof value === "boolean" ? value : undefined;
    element.checked = value === true;
  }

  return {
    element,
    kind: "boolean",
    hasBoxes: true,
    read: () => given,
    blank: () => false,
    write,
    text: () => String(given ?? ""),
    setText: (text) => write([true, false].find((each) => String(each) === text)),
  };
}

/** @param {Choice[]} choices @returns {Input} */
function checkboxes(choices) {
  const boxes = choices.map((choice) => ({ ...choice, box: h("input", { type: "checkbox" }) }));
  const labels = boxes.map(({ box, text }) => h("label", { class: "check" }, box, text));

  function read() {
    const values = boxes.filter(({ box }) => box.checked).map(({ value }) => value);
    return values.length ? values : undefined;
  }

  /** @param {unknown} values */
  function write(values) {
    for (const { box, value } of boxes) {
      box.checked = Array.isArray(values) && values.some((each) => same(each, value));
    }
  }

  return {
    element: h("div", { class: "line", role: "group" }, labels),
    kind: "choices",
    hasBoxes: true,
    read,
    blank: () => [],
    write,
    text: () => JSON.stringify(read()) ?? "",
    setText(text) {
      try {
        write(parse(text));
      } catch {
        write([]);
      }
    },
  };
}

/** @param {HTMLInputElement | HTMLTextAreaElement} element */
function typedInto(element) {
  return {
    element,
    text: () => element.value,
    setText(/** @type {string} */ text) {
      element.value = text;
    },
  };
}

/** A required one that is blank is sent only if its box says so. @param {Schema} schema @param {boolean} required @returns {Input} */
function string(schema, required) {
  const element = h("textarea", { rows: 1, spellcheck: "false", oninput: () => offer(false) });
  const box = h("input", { type: "checkbox" });
  const extra = h("label", { class: "check small", hidden: true }, box, "Send it blank");

  /** @param {boolean} isTicked */
  function offer(isTicked) {
    box.checked = isTicked;
    extra.hidden = !isTicked;
  }

  /** @param {string} text */
  const isBlank = (text) => (required ? text.trim() : text) === "";
  return {
    ...typedInto(element),
    extra,
    kind: typeof schema.format === "string" ? `string, ${schema.format}` : "string",
    read: () => (isBlank(element.value) && !box.checked ? undefined : element.value),
    blank() {
      extra.hidden = false;
    },
    write(value) {
      element.value = value === undefined ? "" : textOf(value);
      offer(typeof value === "string" && isBlank(value));
    },
  };
}

/** Not type="number", which goes through a double. @param {"integer" | "number"} kind @returns {Input} */
function numeric(kind) {
  const element = h("input", { type: "text", class: "mono", autocomplete: "off" });
  const [pattern, example] =
    kind === "integer"
      ? [/^-?(0|[1-9]\d*)$/, "an integer, such as 42"]
      : [/^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/, "a number, such as 0.5"];
  return {
    ...typedInto(element),
    kind,
    read() {
      const typed = element.value.trim();
      if (!typed) return undefined;
      if (!pattern.test(typed)) throw new Error(`must be ${example}.`);
      return parse(typed);
    },
    write(value) {
      element.value = isNumber(value) ? JSON.stringify(value) : "";
    },
  };
}

/** @param {Schema} schema @returns {Input} */
function json(schema) {
  const placeholder = schema.type === "array" ? "[ ]" : schema.type === "object" && "{ }";
  const element = h("textarea", { rows: 1, spellcheck: "false", placeholder });
  return {
    ...typedInto(element),
    kind: typeof schema.type === "string" ? `${schema.type}, as JSON` : "JSON",
    read: () => (element.value.trim() ? parse(element.value) : undefined),
    write(value) {
      element.value = value === undefined ? "" : pretty(value);
    },
  };
}
