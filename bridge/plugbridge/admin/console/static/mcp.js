// An MCP client of 2026-07-28, so that the console's calls pass the same rules as any other.

import { Lost, Refused, send, timeout } from "./api.js";
import { isNumber, isObject, parse, textOf } from "./json.js";

/**
 * A call of a tool, a read of a resource, or a request for a prompt.
 * @typedef {object} Request
 * @property {string} method
 * @property {Record<string, any>} params
 * @property {Record<string, any>} [schema] A tool's, which may ask for arguments in headers.
 */

/**
 * @typedef {object} Options
 * @property {AbortSignal} [signal] Closing the request is how a call is cancelled.
 * @property {(method: string, params: any) => void} [notified]
 */

const VERSION = "2026-07-28";
const META = {
  "io.modelcontextprotocol/protocolVersion": VERSION,
  "io.modelcontextprotocol/clientCapabilities": {
    elicitation: { form: {}, url: {} },
    // A tool with `background = "required"` runs only for a client that declares this.
    extensions: { "io.modelcontextprotocol/tasks": {} },
  },
  "io.modelcontextprotocol/clientInfo": { name: "plugbridge-console", version: "1" },
  "io.modelcontextprotocol/logLevel": "info",
};

let lastId = 0;

/** The bridge answered with a JSON-RPC error. Only a tool can fail in a result. */
export class Failed extends Error {
  /** @param {Record<string, any>} error */
  constructor(error) {
    super(error.message);
    this.error = error;
  }
}

/** Every page of a list. @param {string} method @param {string} key Of the entries in a page. */
export async function list(method, key) {
  /** @type {Record<string, any>[]} */
  const entries = [];
  let cursor;
  do {
    const page = await request(method, { cursor }, {}, { signal: timeout() });
    for (const entry of page[key]) entries.push(entry);
    cursor = page.nextCursor;
  } while (cursor);
  return entries;
}

/** One round of a call. @param {Request} asked @param {Options} options */
export function call({ method, params, schema }, options = {}) {
  const mirrored = Object.fromEntries(paramHeaders(schema, params.arguments));
  const headers = { ...mirrored, "Mcp-Name": headerValue(params.name ?? params.uri) };
  return request(method, params, headers, options);
}

/** For the bridge's own tools. @param {{name: string}} tool @param {{arguments: unknown}} params */
export function callTool({ name }, params) {
  return call({ method: "tools/call", params: { name, ...params } });
}

/** The arguments that the schema marks with x-mcp-header. @param {any} schema @param {unknown} value @returns {[string, string][]} */
function paramHeaders(schema, value) {
  if (!isObject(schema)) return [];
  if (isObject(value)) {
    return Object.entries(value).flatMap(([name, inner]) => paramHeaders(schema.properties?.[name], inner));
  }
  const name = schema["x-mcp-header"];
  const isScalar = typeof value === "string" || typeof value === "boolean" || isNumber(value);
  if (!isScalar || typeof name !== "string" || !/^[\w!#$%&'*+.^`|~-]+$/.test(name)) return [];
  return [[`Mcp-Param-${name}`, headerValue(textOf(value))]];
}

/** @param {string} text */
function headerValue(text) {
  if (/^[ -~]*$/.test(text) && text === text.trim() && !/^=\?base64\?.*\?=$/.test(text)) return text;
  const octets = Array.from(new TextEncoder().encode(text), (each) => String.fromCharCode(each));
  return `=?base64?${btoa(octets.join(""))}?=`;
}

/**
 * @param {string} method @param {object} params @param {Record<string, string>} headers @param {Options} options
 * @returns {Promise<any>}
 */
async function request(method, params, headers, { signal, notified }) {
  lastId += 1;
  const _meta = { ...META, progressToken: lastId };
  const response = await send("/mcp", {
    method: "POST",
    signal,
    body: JSON.stringify({ jsonrpc: "2.0", id: lastId, method, params: { ...params, _meta } }),
    headers: {
      ...headers,
      Accept: "application/json, text/event-stream",
      "Content-Type": "application/json",
      "Mcp-Protocol-Version": VERSION,
      "Mcp-Method": method,
    },
  });
  let answer;
  for await (const message of messagesOf(response)) {
    if (message.method) notified?.(message.method, message.params);
    else answer = message;
  }
  if (!answer) throw new Lost("The bridge closed the connection before it answered.");
  if (answer.result) return answer.result;
  if (response.status === 401) throw new Refused(answer.error_description);
  if (isObject(answer.error)) throw new Failed(answer.error);
  throw new Error(answer.error_description);
}

/** @param {Response} response @returns {AsyncGenerator<any>} */
async function* messagesOf(response) {
  const type = response.headers.get("Content-Type") ?? "";
  let pending = "";
  for await (const piece of piecesOf(response)) {
    pending += piece;
    if (!type.includes("event-stream") || !piece.includes("\n")) continue;
    // The bridge writes each event's data on one line.
    const lines = pending.split("\n");
    pending = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data: {")) yield parse(line.slice("data: ".length));
    }
  }
  if (type.includes("application/json")) yield parse(pending);
  else if (!response.ok)
    throw new Error(`The answer has status ${response.status}: ${pending.slice(0, 500)}`);
}

/** @param {Response} response */
async function* piecesOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  while (reader) {
    const { done, value } = await reader.read().catch(() => {
      throw new Lost("The connection to the bridge broke.");
    });
    if (done) return;
    yield value;
  }
}
