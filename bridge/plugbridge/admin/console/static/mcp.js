// An MCP client of 2026-07-28, so that the console's calls pass the same rules as any other.

import { Lost, Refused, send, timeout } from "./api.js";
import { isNumber, isObject, parse, textOf } from "./json.js";

/**
 * @typedef {object} Tool
 * @property {string} name
 * @property {string} [title]
 * @property {string} [description]
 * @property {Record<string, any>} inputSchema
 * @property {Record<string, any>} [outputSchema]
 * @property {Record<string, unknown>} [annotations]
 */

/**
 * @typedef {object} Options
 * @property {AbortSignal} [signal] Closing the request is how a call is cancelled.
 * @property {(method: string, params: any) => void} [notified]
 */

const VERSION = "2026-07-28";
const META = {
  "io.modelcontextprotocol/protocolVersion": VERSION,
  "io.modelcontextprotocol/clientCapabilities": { elicitation: { form: {}, url: {} } },
  "io.modelcontextprotocol/clientInfo": { name: "plugbridge-console", version: "1" },
  "io.modelcontextprotocol/logLevel": "info",
};

let lastId = 0;

export async function listTools() {
  /** @type {Tool[]} */
  const tools = [];
  let cursor;
  do {
    const page = await request("tools/list", { cursor }, {}, { signal: timeout() });
    for (const tool of page.tools) tools.push(tool);
    cursor = page.nextCursor;
  } while (cursor);
  return tools;
}

/**
 * One round of a call.
 * @param {Pick<Tool, "name"> & Partial<Tool>} tool
 * @param {{arguments: unknown, inputResponses?: unknown, requestState?: string}} params
 * @param {Options} options
 */
export function callTool(tool, params, options = {}) {
  const mirrored = Object.fromEntries(paramHeaders(tool.inputSchema, params.arguments));
  const headers = { ...mirrored, "Mcp-Name": headerValue(tool.name) };
  return request("tools/call", { name: tool.name, ...params }, headers, options);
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
  throw new Error(answer.error?.message ?? answer.error_description);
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
