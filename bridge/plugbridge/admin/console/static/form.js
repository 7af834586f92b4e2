// A form made from an object's JSON Schema. It turns input into JSON, and shows each mistake beside its field.

import { arrange, h } from "./dom.js";
import { isSecretField } from "./drafts.js";
import { messageOf } from "./format.js";
import { inputFor, resolved } from "./inputs.js";
import { isObject, ordered, textOf } from "./json.js";
import { limitsOf } from "./limits.js";

/** @import {Input, Schema} from "./inputs.js" */
/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} path Such as "place.city".
 * @property {boolean} required
 * @property {boolean} isSecret
 * @property {string} signature Changes when the field must be made again.
 * @property {Input} input
 * @property {Field[]} inner
 * @property {ReturnType<typeof limitsOf>} limits
 * @property {HTMLElement} element
 * @property {(text: string) => void} complain
 */

// Deeper objects, and so recursive ones, are typed as JSON.
const MAX_DEPTH = 3;
// References can multiply a small schema's fields. Past this many, objects are typed as JSON too.
const MAX_FIELDS = 300;

let lastId = 0;

/** The form's input is not valid, and its fields say why. */
export class Invalid extends Error {}

/** @param {Schema} schema @param {[string, string][]} draft What `typed` gave. */
export function schemaForm(schema, draft = []) {
  const element = h("div", { class: "stack" });
  /** By path. It outlasts a field, which the next edit of the plugin may bring back. */
  const texts = new Map(draft);
  /** Paths whose field has ever looked secret. @type {Set<string>} */
  const secrets = new Set();
  /** @type {Field[]} */
  let fields = [];

  function remember() {
    for (const { path, input } of leaves(fields)) texts.set(path, input.text());
  }

  /** A field whose schema is unchanged stays as it is. Any other gets its input and focus back. @param {Schema} root */
  function setSchema(root) {
    remember();
    const focused = leaves(fields).find((field) => field.element.contains(document.activeElement));
    const top = resolved(root, root);
    const before = new Map(fields.map((field) => [field.name, field]));
    fields = fieldsOf(top, { root, room: MAX_FIELDS }, []).map((field) => {
      const old = before.get(field.name);
      if (old?.signature === field.signature) return old;
      for (const { path, input, isSecret } of leaves([field])) {
        input.setText(texts.get(path) ?? "");
        if (isSecret) secrets.add(path);
      }
      return field;
    });
    const note = top.additionalProperties === false ? "It takes none." : "It names none. JSON can give any.";
    if (fields.length) arrange(element, ...fields.map((field) => field.element));
    else arrange(element, h("p", { class: "muted" }, note));
    if (focused && !element.contains(document.activeElement))
      focus(leaves(fields).find((field) => field.path === focused.path));
  }

  /** @param {boolean} complete */
  function check(complete) {
    for (const field of all(fields)) field.complain("");
    /** @type {Field[]} */
    const wrong = [];
    const value = read(fields, complete, wrong);
    if (!wrong.length) return value;
    focus(wrong[0]);
    throw new Invalid();
  }

  /** Puts each "path: reason" of a refusal beside its field. Gives the first such field. @param {string} message */
  function blame(message) {
    const problems = message.replace(/^Invalid arguments[^:]*: /, "").split("; ");
    const found = Map.groupBy(problems, (problem) =>
      all(fields).findLast(
        ({ path }) => problem.startsWith(path) && /^[:.[]/.test(problem.slice(path.length)),
      ),
    );
    for (const [field, its] of found) field?.complain(its.join("; "));
    return all(fields).find((field) => found.has(field));
  }

  setSchema(schema);
  return {
    element,
    setSchema,
    /** Throws Invalid if a field is no value, breaks a limit, or is required and blank. */
    read: () => check(true),
    /** Only what has been filled in. Throws Invalid if a field is no value. */
    filled: () => check(false),
    /** @param {unknown} value */
    write: (value) => write(fields, value),
    blame,
    hasSecrets: () => secrets.size > 0,
    /** What was typed, valid or not, but for secrets. */
    typed() {
      remember();
      return [...texts].filter(([path, text]) => text && !secrets.has(path));
    },
  };
}

/** Brings the whole field into view, with its complaint. @param {Field | undefined} field */
export function focus(field) {
  /** @type {HTMLElement | null | undefined} */
  const control = field?.element.querySelector("input, textarea, select");
  control?.focus({ preventScroll: true });
  field?.element.scrollIntoView({ block: "nearest" });
}

/** Each field, and then those inside it. @param {Field[]} fields @returns {Field[]} */
function all(fields) {
  return fields.flatMap((field) => [field, ...all(field.inner)]);
}

/** @param {Field[]} fields */
function leaves(fields) {
  return all(fields).filter((field) => !field.inner.length);
}

/** @param {Schema} schema @param {{root: Schema, room: number}} form @param {string[]} parents @returns {Field[]} */
function fieldsOf(schema, form, parents) {
  const properties = Object.entries(isObject(schema.properties) ? schema.properties : {});
  form.room -= properties.length;
  return properties.map(([name, declared]) => {
    const own = resolved(declared, form.root);
    const names = [...parents, name];
    const required = Array.isArray(schema.required) && schema.required.includes(name);
    const inner = names.length < MAX_DEPTH && form.room > 0 ? fieldsOf(own, form, names) : [];
    const items = own.items && resolved(own.items, form.root);
    const field = {
      name,
      path: names.join("."),
      required,
      isSecret: !inner.length && isSecretField(names.join(" "), { ...own, items }),
      signature: JSON.stringify([own, required, items]) + inner.map((each) => each.signature).join(),
      input: inner.length ? group(inner) : inputFor(own, form.root, required),
      inner,
      limits: limitsOf(own),
    };
    return { ...field, ...labelled(field, own) };
  });
}

/** `read` and `write` below go through its fields themselves. @param {Field[]} fields @returns {Input} */
function group(fields) {
  return {
    element: h("div", { class: "stack nested", role: "group" }, ...fields.map((field) => field.element)),
    kind: "object",
    read: () => (fields.some(({ input }) => input.text() || input.read() !== undefined) ? {} : undefined),
    blank: () => ({}),
    write: (value) => write(fields, value),
    text: () => "",
    setText() {},
  };
}

/** @param {Omit<Field, "element" | "complain">} field @param {Schema} schema */
function labelled({ name, required, isSecret, input, limits }, schema) {
  lastId += 1;
  const id = `field-${lastId}`;
  // Libraries make up a title from the name, which says nothing more.
  const plain = (/** @type {string} */ text) => text.toLowerCase().replace(/[_ ]/g, "");
  const title = typeof schema.title === "string" && plain(schema.title) !== plain(name) && schema.title;
  const notes = [
    input.kind,
    // Beside a box, the word would read as "must be ticked".
    required && !input.hasBoxes && "required",
    ...limits.map((limit) => limit.text),
    typeof schema.pattern === "string" && `matches ${schema.pattern}`,
    "default" in schema && `default ${JSON.stringify(schema.default)}`,
    isSecret && "not kept over a refresh",
  ];
  const complaint = h("p", { id: `${id}-complaint`, class: "complaint" });
  input.element.id = id;
  input.element.setAttribute("aria-labelledby", `${id}-name`);
  input.element.setAttribute("aria-describedby", `${id}-complaint ${id}-notes ${id}-about`);

  /** @param {string} text */
  function complain(text) {
    arrange(complaint, text);
    input.element.ariaInvalid = text ? "true" : null;
  }

  const element = h(
    "div",
    { class: "field", oninput: () => complain("") },
    h(
      "div",
      { class: "line" },
      h("label", { id: `${id}-name`, for: id, class: "mono" }, name),
      title && h("span", {}, title),
      h("span", { id: `${id}-notes`, class: "muted small" }, notes.filter(Boolean).join(" · ")),
    ),
    input.element,
    complaint,
    input.extra,
    h(
      "p",
      { id: `${id}-about`, class: "muted small prose" },
      schema.description && textOf(schema.description),
    ),
  );
  return { element, complain };
}

/** @param {Field[]} fields @param {boolean} complete @param {Field[]} wrong Gets those that are not valid. */
function read(fields, complete, wrong) {
  /** @type {[string, unknown][]} */
  const entries = [];
  for (const field of fields) {
    try {
      const value = readField(field, complete);
      if (value === undefined) continue;
      entries.push([field.name, field.inner.length ? read(field.inner, complete, wrong) : value]);
    } catch (error) {
      field.complain(`${field.name}: ${messageOf(error)}`);
      wrong.push(field);
    }
  }
  return ordered(entries);
}

/** @param {Field} field @param {boolean} complete */
function readField({ input, required, limits }, complete) {
  let value = input.read();
  if (!complete) return value;
  if (value === undefined && required) {
    value = input.blank?.();
    if (value === undefined) throw new Error("needs a value.");
  }
  const broken = limits.find((limit) => limit.isBrokenBy(value));
  if (broken) throw new Error(broken.complaint);
  return value;
}

/** @param {Field[]} fields @param {unknown} value */
function write(fields, value) {
  const given = new Map(isObject(value) ? Object.entries(value) : []);
  for (const { name, input, complain } of fields) {
    input.write(given.get(name));
    complain("");
  }
}
