// What a call gave: its content, its error, or the preview of a large result.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { bytes, messageOf } from "./format.js";
import { isObject, parseIfJson, pretty, prettyIfJson, textOf } from "./json.js";
import { callTool } from "./mcp.js";
import { block, button, code, disclosure, facts, toast } from "./parts.js";
import { link } from "./route.js";
import { tablesOf } from "./rows.js";

const READ_RESULT = { name: "plugbridge__read_result" };
// Laying out megabytes of text would freeze the page.
const MAX_SHOWN_CHARACTERS = 200_000;

/** @param {any} result @returns {Record<string, any>} */
export function errorOf(result) {
  if (result.error) return result.error.data?.error ? result.error.data : { error: result.error.message };
  return result._meta?.["plugbridge/error"] ?? { error: result.content?.[0]?.text };
}

/** @param {any} result @returns {import("./dom.js").Leaf[]} */
export function resultParts(result) {
  const whole = disclosure("As the client gets it", false, false, shown("Whole result", pretty(result)));
  /** @type {any[]} */
  const content = result.content ?? [];
  // An error's first block is the error again. Others may follow, such as a browser's screenshot.
  if (result.isError || result.error)
    return [...errorParts(errorOf(result)), ...content.slice(1).map(contentPart), whole];
  if (result.contents?.length) return [...result.contents.map(resourcePart), whole];
  if (result.messages?.length) return [...result.messages.map(messagePart), whole];
  const value = result.structuredContent;
  const others = content.filter((each) => !repeats(each, value)).map(contentPart);
  if (value === undefined)
    return [...others, !others.length && h("p", { class: "muted" }, "It is empty."), whole];
  const isPreview = result._meta?.["plugbridge/preview"];
  return [isPreview ? preview(value) : valuePart("Value", value), ...others, whole];
}

/** Whether a block is only the value again, as text. @param {any} content @param {unknown} value */
function repeats(content, value) {
  return content.type === "text" && prettyIfJson(content.text) === pretty(value);
}

/** @param {string} label @param {unknown} value */
function valuePart(label, value) {
  const json = shown(label, pretty(value));
  const tables = tablesOf(value);
  if (!tables.length) return json;
  const hasMore = isObject(value) && Object.keys(value).length > tables.length;
  return h("div", { class: "stack" }, tables, disclosure("As JSON", false, hasMore, json));
}

/** @param {string} label @param {string} text */
function textPart(label, text) {
  const value = parseIfJson(text);
  return typeof value === "string" ? shown(label, text) : valuePart(label, value);
}

/** @param {string} label @param {string} text */
function shown(label, text) {
  if (text.length <= MAX_SHOWN_CHARACTERS) return block(label, text);
  const all = button("Save all of it", () => saveText([text]), "quiet");
  return h("div", {}, block(label, `${text.slice(0, MAX_SHOWN_CHARACTERS)}… [cut]`), all);
}

/** As bytes of no type, so that no browser shows it as a page of this origin. @param {BlobPart[]} parts @param {string} name */
function save(parts, name) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** @param {string[]} pieces */
function saveText(pieces) {
  save(pieces, typeof parseIfJson(pieces.join("")) === "string" ? "result.txt" : "result.json");
}

/** The last part of a URI's path. The browser takes out what a file's name may not have. @param {string} uri */
function fileName(uri) {
  const last =
    uri
      .replace(/[?#].*/s, "")
      .split(/[/:]/)
      .findLast(Boolean) ?? "result";
  try {
    return decodeURIComponent(last);
  } catch {
    return last;
  }
}

/** @param {Record<string, any>} error */
function errorParts(error) {
  const approval =
    error.code === "approval_required" && error.source === "bridge" && error.details?.approval_id;
  if (approval) {
    const open = h("a", { href: link("approvals", approval) }, "Open the approval");
    return [h("p", { class: "notice warn" }, "An admin must grant this call. Then run it again. ", open)];
  }
  return [
    h("pre", { class: "notice bad" }, error.error),
    error.code === "internal" &&
      error.source === "plugin" &&
      h("p", {}, h("a", { href: link("calls", error.correlation_id) }, "See its traceback")),
    error.suggestion && h("p", { class: "prose" }, error.suggestion),
    error.code &&
      facts([
        ["Code", code(error.code)],
        ["From", error.source],
        ["Retryable", error.retryable ? "yes" : "no"],
        ["May have run", error.may_have_run ? "yes" : "no"],
      ]),
    error.details !== undefined && shown("Details", pretty(error.details)),
  ];
}

/** One turn of a prompt. @param {{role: string, content: unknown}} message */
function messagePart({ role, content }) {
  return h("div", { class: "stack" }, h("strong", {}, role), contentPart(content));
}

/** @param {any} content */
function contentPart(content) {
  const source = `data:${content.mimeType};base64,${content.data}`;
  switch (content.type) {
    case "text":
      return textPart("Text", content.text);
    case "image":
      // In an img element, even an SVG runs no script and loads nothing.
      return h("img", { class: "picture", src: source, alt: "The tool's image" });
    case "audio":
      return h("audio", { src: source, controls: true, "aria-label": "The tool's audio" });
    case "resource":
      return resourcePart(content.resource);
    case "resource_link":
      return facts([
        ["Link", h("a", { href: link("resources", content.uri) }, code(content.uri))],
        ["Name", content.title ?? content.name],
        ["Description", content.description],
      ]);
    default:
      return shown("Content", pretty(content));
  }
}

/** @param {{uri: string, mimeType?: string, text?: string, blob?: string}} resource @returns {HTMLElement} */
function resourcePart({ uri, mimeType = "", text, blob = "" }) {
  const [type = ""] = mimeType.split("/");
  const data = () => text ?? Uint8Array.from(atob(blob), (each) => each.charCodeAt(0));
  const name = fileName(uri);
  let body;
  if (text !== undefined) body = shown("File", text);
  else if (type === "image" || type === "audio") body = contentPart({ type, mimeType, data: blob });
  const about = h("span", { class: "muted small grow" }, code(uri), " ", mimeType);
  const saving = button("Save the file", () => save([data()], name), "quiet");
  return h("div", { class: "stack" }, h("div", { class: "line" }, about, saving), body);
}

/** One piece at a time, as a model would read it. @param {Record<string, any>} handle */
function preview(handle) {
  const element = h("div", { class: "stack" });
  const size = Number(textOf(handle.size));
  let isSaving = false;

  /** @param {string} caption @param {string} text @param {number | null} next */
  function draw(caption, text, next) {
    const piece = shown("Piece", text);
    piece.dataset.key = caption;
    const more = button(next === null ? "Read from the start" : "Read on", () => read(next ?? 0));
    const all = button("Save all of it", saveAll);
    patch(
      element,
      h("div", { class: "line" }, h("span", { class: "muted grow" }, caption), more, all),
      piece,
    );
  }

  /** A model's pieces are small, and each is a call in the history, so this reads by a route of its own. */
  async function saveAll() {
    if (isSaving) return;
    isSaving = true;
    const pieces = [];
    try {
      for (let offset = 0; offset !== null; ) {
        const piece = await get(`results/${encodeURIComponent(handle.result_id)}`, {
          offset: String(offset),
        });
        pieces.push(piece.text);
        offset = piece.next_offset;
      }
      saveText(pieces);
    } catch (error) {
      toast(messageOf(error), "bad");
    }
    isSaving = false;
  }

  /** @param {number} offset */
  async function read(offset) {
    try {
      const result = await callTool(READ_RESULT, { arguments: { result_id: handle.result_id, offset } });
      if (result.isError) throw new Error(errorOf(result).error);
      const { text, next_offset: next } = result.structuredContent;
      draw(`Bytes ${offset} to ${next ?? size} of ${size}`, text, next);
    } catch (error) {
      toast(messageOf(error), "bad");
    }
  }

  draw(`A preview of ${bytes(size)}`, prettyIfJson(textOf(handle.preview)), handle.next_offset);
  return element;
}
