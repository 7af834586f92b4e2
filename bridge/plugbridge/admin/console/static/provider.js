// Signs in at the identity provider. The bridge speaks to it, and this tab keeps the attempt's secrets.

import { keepCredential, timeout } from "./api.js";

const STORED = "plugbridge-attempt";

/** @returns {Promise<boolean>} */
export async function hasProvider() {
  return (await ask("")).has_provider;
}

export async function leaveForProvider() {
  const place = location.hash;
  const { url, attempt } = await ask("/begin", {});
  if (attempt) sessionStorage.setItem(STORED, JSON.stringify({ attempt, place }));
  // With no attempt, the URL is this page under another name of loopback, which has its own storage.
  location.assign(attempt ? url : url + place.slice(1));
}

/** Goes on with a sign-in, if this page was opened as a step of one. Says whether that gave a token. */
export async function resumeSignIn() {
  const { search, hash } = location;
  if (hash.startsWith("#sign-in")) {
    history.replaceState(null, "", hash.replace("sign-in", ""));
    await leaveForProvider();
    return false;
  }
  if (!new URLSearchParams(search).has("state")) return false;
  // The code must not stay in the address bar or the history.
  history.replaceState(null, "", location.pathname);
  const { attempt, place } = JSON.parse(sessionStorage.getItem(STORED) ?? "{}");
  sessionStorage.removeItem(STORED);
  if (!attempt) throw new Error("That sign-in began in another tab. Sign in again.");
  // Such as the link to an approval, with which the admin came.
  history.replaceState(null, "", location.pathname + place);
  return keepCredential((await ask("/finish", { attempt, query: search.slice(1) })).token);
}

/** @param {string} path @param {object} [body] @returns {Promise<any>} */
async function ask(path, body) {
  const sending = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const options = { ...sending, signal: timeout() };
  const response = await fetch(`/console/sign-in${path}`, { ...options, credentials: "omit" });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error_description);
  return answer;
}
