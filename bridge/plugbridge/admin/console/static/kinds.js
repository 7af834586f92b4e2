// What can be tried: how tools, resources and prompts are each listed, filled in and asked for.

import { list } from "./mcp.js";
import { expand, schemaOf } from "./uri-template.js";

/** @import {Request} from "./mcp.js" */

/**
 * @typedef {object} Entry
 * @property {string} name What a request names it by: for a resource, its URI or its template.
 * @property {string} [title]
 * @property {string} [description]
 * @property {string[]} labels
 * @property {Record<string, any>} [schema] Of its arguments, if it can have any.
 * @property {Record<string, any>} [definition] As it is listed, if it is.
 * @property {(values: Record<string, unknown>) => Request} request
 */

/**
 * @typedef {object} Kind
 * @property {string} view
 * @property {string} title
 * @property {string} noun
 * @property {string} verb What its button says.
 * @property {() => Promise<Entry[]>} list
 * @property {(name: string) => Entry | undefined} [unlisted] One that can be tried though no list has it.
 */

/** @type {Record<string, string>} */
const HINTS = {
  readOnlyHint: "read-only",
  destructiveHint: "destructive",
  idempotentHint: "idempotent",
  openWorldHint: "open world",
};

/** @type {Kind} */
export const TOOLS = {
  view: "tools",
  title: "Tools",
  noun: "tool",
  verb: "Run",
  list: async () => (await list("tools/list", "tools")).map(toolEntry),
};

/** @type {Kind} */
export const RESOURCES = {
  view: "resources",
  title: "Resources",
  noun: "resource",
  verb: "Read",
  async list() {
    const resources = await list("resources/list", "resources");
    const templates = await list("resources/templates/list", "resourceTemplates");
    return [...resources, ...templates].map(resourceEntry);
  },
  // A link in a result may lead to any URI.
  unlisted(uri) {
    if (!uri || uri.includes("{")) return undefined;
    const description = "It may still be read, if it fits a template or a result has linked to it.";
    return { name: uri, description, labels: ["not listed"], request: () => read(uri) };
  },
};

/** @type {Kind} */
export const PROMPTS = {
  view: "prompts",
  title: "Prompts",
  noun: "prompt",
  verb: "Get",
  list: async () => (await list("prompts/list", "prompts")).map(promptEntry),
};

/** @param {Record<string, any>} definition @returns {Entry} */
function toolEntry(definition) {
  const { name, title, description, annotations, inputSchema: schema } = definition;
  const hints = Object.entries(HINTS).filter(([key]) => annotations?.[key] === true);
  return {
    name,
    title,
    description,
    labels: hints.map(([, label]) => label),
    schema,
    definition,
    request: (values) => ({ method: "tools/call", params: { name, arguments: values }, schema }),
  };
}

/** @param {Record<string, any>} definition @returns {Entry} */
function resourceEntry(definition) {
  const { uri, uriTemplate, name, title, description, mimeType } = definition;
  return {
    name: uri ?? uriTemplate,
    title: title ?? name,
    description,
    labels: [uriTemplate && "template", mimeType].filter(Boolean),
    schema: uriTemplate && schemaOf(uriTemplate),
    definition,
    request: (values) => read(uri ?? expand(uriTemplate, values)),
  };
}

/** @param {string} uri @returns {Request} */
function read(uri) {
  return { method: "resources/read", params: { uri } };
}

/** @param {Record<string, any>} definition @returns {Entry} */
function promptEntry(definition) {
  const { name, title, description } = definition;
  /** @type {{name: string, title?: string, description?: string, required?: boolean}[]} */
  const declared = definition.arguments ?? [];
  const properties = declared.map(({ name, title, description }) => [
    name,
    { type: "string", title, description },
  ]);
  const required = declared.filter((each) => each.required).map((each) => each.name);
  return {
    name,
    title,
    description,
    labels: [],
    schema: { properties: Object.fromEntries(properties), required, additionalProperties: false },
    definition,
    request: (values) => ({ method: "prompts/get", params: { name, arguments: values } }),
  };
}
