// A resource's template: the form for its variables, and the URI that RFC 6570 makes of their values.

import { isObject, textOf } from "./json.js";

const EXPRESSION = /\{([+#./;?&]?)([^{}]*)\}/g;

/** The variables between one pair of braces. @param {string} text */
function variablesIn(text) {
  return text.split(",").map((each) => {
    const [name = "", length] = each.replace("*", "").split(":");
    return { name, isExploded: each.endsWith("*"), maxLength: length ? Number(length) : undefined };
  });
}

/** @param {string} template */
export function schemaOf(template) {
  const properties = [];
  const required = [];
  for (const [, operator, names = ""] of template.matchAll(EXPRESSION)) {
    for (const [index, { name, isExploded }] of variablesIn(names).entries()) {
      const description = 'A list such as ["a", "b"], or an object.';
      properties.push([name, isExploded ? { description } : { type: "string" }]);
      // The bridge matches a URI that lacks any of the others.
      if (index === 0 && (operator === "" || operator === "+")) required.push(name);
    }
  }
  return { properties: Object.fromEntries(properties), required, additionalProperties: false };
}

/** @param {string} template @param {Record<string, unknown>} values */
export function expand(template, values) {
  const known = new Set(Object.keys(schemaOf(template).properties));
  const unknown = Object.keys(values).find((name) => !known.has(name));
  if (unknown !== undefined) throw new Error(`The template has no variable ${unknown}.`);
  return template.replace(EXPRESSION, (_, operator, names) => {
    const given = variablesIn(names).filter(({ name }) => Object.hasOwn(values, name));
    const parts = given.flatMap((variable) => partsOf(operator, variable, values[variable.name]));
    if (!parts.length) return "";
    const lead = operator === "+" ? "" : operator;
    if (["", "+", "#"].includes(operator)) return lead + parts.join(",");
    return lead + parts.join(operator === "?" ? "&" : operator);
  });
}

/** @param {string} operator @param {{name: string, maxLength?: number}} variable @param {unknown} value */
function partsOf(operator, { name, maxLength }, value) {
  /** @param {unknown} each */
  function encode(each) {
    const text = [...textOf(each)].slice(0, maxLength).join("");
    if (operator !== "+" && operator !== "#") return encodeURIComponent(text);
    // These two let reserved characters and escapes through.
    return encodeURI(text).replace(/%25(?=[\da-f]{2})/gi, "%");
  }
  if (isObject(value)) return Object.entries(value).map((pair) => pair.map(encode).join("="));
  const prefix = [";", "?", "&"].includes(operator) ? `${name}=` : "";
  return [value].flat().map((each) => prefix + encode(each));
}
