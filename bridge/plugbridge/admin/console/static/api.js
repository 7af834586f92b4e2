// Requests to the bridge, and the credential that they carry.

const STORED = "plugbridge-credential";
// A bridge that says nothing for this long counts as lost. The slowest route takes about a second.
const TIMEOUT_MS = 10_000;

const requests = new AbortController();

/** The bridge gave no answer. */
export class Lost extends Error {}

/** The bridge does not take the credential. */
export class Refused extends Error {}

export function credential() {
  return sessionStorage.getItem(STORED);
}

/** Takes a token, a key, or a whole link with a key. Says whether it can be one. @param {string} text */
export function keepCredential(text) {
  const given = text.trim().replace(/^(.*#key=|Bearer )/, "");
  if (!/^[!-~]+$/.test(given)) return false;
  if (given !== credential()) forgetCredential();
  sessionStorage.setItem(STORED, given);
  return true;
}

/** What its holder typed into forms goes with it. */
export function forgetCredential() {
  sessionStorage.clear();
}

/** Nothing of one admin's must reach the next. This ends all requests, later ones too, and empties the storage. */
export function disconnect() {
  requests.abort();
  const next = credential();
  forgetCredential();
  if (next) keepCredential(next);
}

export function isDisconnected() {
  return requests.signal.aborted;
}

/** @param {string} path @param {RequestInit & {headers?: Record<string, string>}} options */
export async function send(path, options) {
  const headers = { ...options.headers, Authorization: `Bearer ${credential()}` };
  const signal = AbortSignal.any([requests.signal, options.signal ?? requests.signal]);
  try {
    return await fetch(path, { ...options, headers, signal, credentials: "omit", redirect: "error" });
  } catch {
    throw new Lost("The bridge does not answer.");
  }
}

/** @param {string} path Under /admin/. @param {Record<string, string>} query */
export function get(path, query = {}) {
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return admin("GET", given ? `${path}?${given}` : path);
}

/** @param {string[]} segments Of the path under /admin/. */
export function post(...segments) {
  return admin("POST", segments.map(encodeURIComponent).join("/"));
}

/** @param {string} path Under /admin/. @param {Record<string, string>} query */
export function postQuery(path, query) {
  return admin("POST", `${path}?${new URLSearchParams(query)}`);
}

export function timeout() {
  return AbortSignal.timeout(TIMEOUT_MS);
}

/** @param {string} method @param {string} path @returns {Promise<any>} */
async function admin(method, path) {
  const response = await send(`/admin/${path}`, { method, signal: timeout() });
  const body = await response.json().catch(() => undefined);
  if (response.ok && body) return body;
  // Such as a proxy's page of apology.
  if (!body?.error_description)
    throw new Lost(`The answer, with status ${response.status}, is not the bridge's.`);
  // An admin who is denied one action stays signed in.
  if (response.status === 401 || (response.status === 403 && body.error !== "permission_denied"))
    throw new Refused(body.error_description);
  throw new Error(body.error_description);
}
