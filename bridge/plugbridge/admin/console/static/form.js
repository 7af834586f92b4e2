// A form made from an object's JSON Schema. The bridge validates; the form only turns input into JSON.

import { arrange, h } from "./dom.js";
import { inputFor, resolved } from "./inputs.js";
import { isObject, textOf } from "./json.js";

/** @import {Input, Schema} from "./inputs.js" */
/** @typedef {{name: string, required: boolean, signature: string, element: HTMLElement, input: Input}} Field */

// Deeper objects, and so recursive ones, are typed as JSON.
const MAX_DEPTH = 3;
// References can multiply a small schema's fields. Past this many, objects are typed as JSON too.
const MAX_FIELDS = 300;

let lastId = 0;

/** @param {Schema} schema */
export function schemaForm(schema) {
  const element = h("div", { class: "stack" });
  /** @type {Field[]} */
  let fields = [];

  /** A field whose schema is unchanged stays as it is, with its input and focus. @param {Schema} root */
  function setSchema(root) {
    const top = resolved(root, root);
    const before = new Map(fields.map((field) => [field.name, field]));
    fields = fieldsOf(top, { root, room: MAX_FIELDS }, 1).map((field) => {
      const old = before.get(field.name);
      if (old?.signature === field.signature) return old;
      if (old) carryOver(old.input, field.input);
      return field;
    });
    const note = top.additionalProperties === false ? "It takes none." : "It names none. JSON can give any.";
    if (fields.length) arrange(element, ...fields.map((field) => field.element));
    else arrange(element, h("p", { class: "muted" }, note));
  }

  setSchema(schema);
  return {
    element,
    setSchema,
    /** Throws if a required field is blank. */
    read: () => read(fields, true),
    /** Only what has been filled in. */
    draft: () => read(fields, false),
    /** @param {unknown} value */
    write: (value) => write(fields, value),
  };
}

/** @param {Input} from @param {Input} to */
function carryOver(from, to) {
  try {
    to.write(from.read(false));
  } catch {
    // What was no value under the old schema is not one to keep.
  }
}

/** @param {Schema} schema @param {{root: Schema, room: number}} form @param {number} depth @returns {Field[]} */
function fieldsOf(schema, form, depth) {
  const properties = Object.entries(isObject(schema.properties) ? schema.properties : {});
  form.room -= properties.length;
  return properties.map(([name, declared]) => {
    const inner = resolved(declared, form.root);
    const required = Array.isArray(schema.required) && schema.required.includes(name);
    const nests = isObject(inner.properties) && Object.keys(inner.properties).length > 0;
    let input;
    let signature = JSON.stringify([inner, required, inner.items && resolved(inner.items, form.root)]);
    if (nests && depth < MAX_DEPTH && form.room > 0) {
      const fields = fieldsOf(inner, form, depth + 1);
      input = group(fields);
      signature += fields.map((field) => field.signature).join();
    } else {
      input = inputFor(inner, form.root, required);
    }
    return { name, required, signature, input, element: labelled(name, inner, required, input) };
  });
}

/** @param {Field[]} fields @returns {Input} */
function group(fields) {
  return {
    element: h("div", { class: "stack nested", role: "group" }, ...fields.map((field) => field.element)),
    kind: "object",
    read(complete) {
      if (!Object.keys(read(fields, false)).length) return undefined;
      return read(fields, complete);
    },
    blank: () => read(fields, true),
    write: (value) => write(fields, value),
  };
}

/** @param {string} name @param {Schema} schema @param {boolean} required @param {Input} input */
function labelled(name, schema, required, input) {
  lastId += 1;
  const id = `field-${lastId}`;
  // Libraries make up a title from the name, which says nothing more.
  const plain = (/** @type {string} */ text) => text.toLowerCase().replace(/[_ ]/g, "");
  const title = typeof schema.title === "string" && plain(schema.title) !== plain(name) && schema.title;
  const notes = [
    input.kind,
    required && "required",
    "default" in schema && `default ${JSON.stringify(schema.default)}`,
  ];
  input.element.id = id;
  input.element.setAttribute("aria-labelledby", `${id}-name`);
  input.element.setAttribute("aria-describedby", `${id}-notes ${id}-about`);
  return h(
    "div",
    { class: "field" },
    h(
      "div",
      { class: "line" },
      h("label", { id: `${id}-name`, for: id, class: "mono" }, name),
      title && h("span", {}, title),
      h("span", { id: `${id}-notes`, class: "muted small" }, notes.filter(Boolean).join(" · ")),
    ),
    input.element,
    h(
      "p",
      { id: `${id}-about`, class: "muted small prose" },
      schema.description && textOf(schema.description),
    ),
  );
}

/** @param {Field[]} fields @param {boolean} complete */
function read(fields, complete) {
  const entries = fields.map(({ name, required, input }) => {
    try {
      const value = input.read(complete);
      if (value !== undefined || !required || !complete) return [name, value];
      if (!input.blank) throw new Error("needs a value.");
      return [name, input.blank()];
    } catch (error) {
      input.element.focus();
      throw new Error(`${name}: ${error instanceof Error ? error.message : error}`);
    }
  });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/** @param {Field[]} fields @param {unknown} value */
function write(fields, value) {
  const given = new Map(isObject(value) ? Object.entries(value) : []);
  for (const { name, input } of fields) input.write(given.get(name));
}
