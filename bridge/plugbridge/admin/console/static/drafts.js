// Keeps what was typed into a form over a refresh of the page. It stays in this tab, and goes with the credential.

import { credential } from "./api.js";

/** @typedef {{fields: [string, string][], raw?: string}} Draft */

const PREFIX = "plugbridge-draft ";
// The first are parts of a word, and the rest whole words, so that `max_tokens` and `author` are kept.
const SECRET_NAME =
  /passw|passphrase|passcode|secret|credential|authorization|cookie|apikey|(token|\bkey|\bpass|\bpwd|\bpin|\botp|\btotp|\bcvv|\bcvc|\bauth|\bjwt|\bbearer)\b/;
// The portable form of a schema has these in its description.
const SECRET_KEYWORD = /\bformat"?: ?"?password|\bwriteOnly"?: ?true/;
const JSON_KEY = /"([^"\\]{1,100})"\s*:/g;

/** @param {string} name */
function isSecretName(name) {
  const words = name.replace(/([a-z])([A-Z])/g, "$1 $2").replace(/[^A-Za-z]+/g, " ");
  return SECRET_NAME.test(words.toLowerCase());
}

/** Whether a field looks as if it takes a secret. @param {string} name @param {Record<string, any>} schema */
export function isSecretField(name, schema) {
  return isSecretName(`${name} ${schema.title ?? ""}`) || SECRET_KEYWORD.test(JSON.stringify(schema));
}

/** Whether JSON, which may be half typed, has a key such as "password". @param {string} text */
function namesSecret(text) {
  return text.matchAll(JSON_KEY).some(([, key = ""]) => isSecretName(key));
}

/** @param {string} name @returns {Draft} */
export function loadDraft(name) {
  return JSON.parse(sessionStorage.getItem(PREFIX + name) ?? '{"fields": []}');
}

/** The caller leaves out secret fields. This leaves out JSON that names a secret. @param {string} name @param {Draft} draft */
export function saveDraft(name, draft) {
  const fields = draft.fields.filter(([, text]) => !namesSecret(text));
  const raw = namesSecret(draft.raw ?? "") ? undefined : draft.raw;
  sessionStorage.removeItem(PREFIX + name);
  if (credential() === null || (!fields.length && raw === undefined)) return;
  try {
    sessionStorage.setItem(PREFIX + name, JSON.stringify({ fields, raw }));
  } catch {
    // The tab's storage is full. The form still has its input.
  }
}
