// The frame: navigation, signing in, and the one loop that polls the bridge.
//
// A page serves one admin. When their sign-in ends it is emptied, and the next sign-in loads it anew.
// So a view may keep whatever it likes, and has nothing to clear.

import {
  credential,
  disconnect,
  forgetCredential,
  get,
  isDisconnected,
  keepCredential,
  Lost,
  Refused,
} from "./api.js";
import { approvalsView } from "./approvals.js";
import { callsView } from "./calls.js";
import { catalogView } from "./catalog.js";
import { arrange, h, patch } from "./dom.js";
import { failureNotices } from "./failures.js";
import { messageOf, who } from "./format.js";
import { isSupported } from "./json.js";
import { PROMPTS, RESOURCES, TOOLS } from "./kinds.js";
import { badge, button, empty, toast, toasts } from "./parts.js";
import { pluginsView } from "./plugins.js";
import { hasProvider } from "./provider.js";
import { current, link } from "./route.js";
import { signInForm } from "./sign-in.js";
import { spendingView } from "./spending.js";

/** @import {Overview, View} from "./route.js" */

const POLL_MS = 1000;
// A tab in the background only keeps the count of approvals in its title fresh.
const HIDDEN_POLL_MS = 5000;

/** @type {Map<string, View>} */
const views = new Map([
  ["plugins", pluginsView()],
  ["tools", catalogView(TOOLS)],
  ["resources", catalogView(RESOURCES)],
  ["prompts", catalogView(PROMPTS)],
  ["calls", callsView()],
  ["approvals", approvalsView()],
  ["spending", spendingView()],
]);
const navigation = h("nav", { "aria-label": "Views" });
const session = h("div", { class: "session" });
const trouble = h("div", { role: "alert" });
const failures = h("div", { class: "failures", role: "alert" });
const signIn = signInForm(navigate);
const main = h("main", { tabindex: -1 }, signIn.element, ...[...views.values()].map((view) => view.element));

/** Where each view was left, so that its tab leads back there. @type {Map<string, string>} */
const places = new Map();
/** @type {Overview | undefined} */
let bridge;
/** Whose data the page holds. */
let viewer = "";
/** Why the last poll failed. @type {unknown} */
let problem;
let shown = "plugins";
let wanted = Promise.withResolvers();

function navigate() {
  if (location.hash.startsWith("#key=")) {
    const before = credential();
    keepCredential(location.hash);
    if (bridge?.has_auth && credential() !== before) clear();
    history.replaceState(null, "", places.get(shown) ?? link(shown));
  }
  if (!views.has(current().view)) history.replaceState(null, "", link(shown));
  const route = current();
  shown = route.view;
  // A link to one approval is for one visit.
  if (shown !== "approvals") places.set(shown, location.hash);
  const focused = document.activeElement;
  drawFrame();
  if (!isDisconnected()) views.get(shown)?.show?.(route);
  // A link that went with its view would leave the keyboard at the top of the page.
  if (credential() && focused?.closest("[hidden]")) main.focus({ preventScroll: true });
  wanted.resolve(undefined);
}

function drawFrame() {
  const signedIn = credential() !== null;
  const waiting = signedIn && bridge?.approvals;
  const tabs = [...views].map(([name, view]) => {
    view.element.hidden = !signedIn || name !== shown;
    return h(
      "a",
      { href: places.get(name) ?? link(name), "aria-current": name === shown && "page" },
      `${view.title} `,
      name === "approvals" && !!waiting && h("span", { class: "count" }, waiting),
    );
  });
  signIn.element.hidden = signedIn;
  navigation.hidden = !signedIn;
  main.classList.toggle("stale", signedIn && problem !== undefined);
  patch(navigation, tabs);
  patch(session, signedIn && sessionParts());
  patch(failures, failureNotices(bridge?.failures ?? []));
  patch(trouble, signedIn && problem !== undefined && h("p", { class: "notice bad" }, troubleText()));
  document.title = `${waiting ? `(${waiting}) ` : ""}${views.get(shown)?.title} · plugbridge`;
}

function troubleText() {
  if (problem instanceof Lost) return "Lost the bridge. What you see may be out of date. Trying again…";
  return messageOf(problem);
}

function sessionParts() {
  return [
    bridge && h("span", { class: "muted identity" }, bridge.has_auth ? who(bridge) : `v${bridge.version}`),
    health(),
    bridge?.has_auth !== false && button("Sign out", signOut, "quiet"),
  ];
}

function health() {
  if (problem !== undefined) return badge(problem instanceof Lost ? "Offline" : "Out of date", "bad");
  if (!bridge) return badge("Connecting");
  if (bridge.failures.length) return badge("Load failed", "bad");
  if (bridge.is_reloading) return badge("Reloading", "warn");
  return bridge.ready ? badge("Connected", "good") : badge("Not ready", "warn");
}

/** Drops all that the admin has seen or typed. It needs no bridge. */
function clear() {
  disconnect();
  arrange(main, signIn.element);
  toasts.remove();
  places.clear();
  history.replaceState(null, "", link(shown));
  bridge = undefined;
  problem = undefined;
}

function signOut() {
  forgetCredential();
  clear();
  drawFrame();
  signIn.focus();
}

/** @param {string} reason */
function refused(reason) {
  // Without [auth] there is only one person, who keeps what they typed when the bridge restarts.
  const keyWorked = bridge?.has_auth === false;
  if (bridge?.has_auth) clear();
  forgetCredential();
  bridge = undefined;
  signIn.refused(reason, keyWorked);
}

/** Without the bridge, a reload would end on the browser's own error page. */
async function startAfresh() {
  try {
    await hasProvider();
    location.reload();
    await new Promise(() => {});
  } catch {
    problem = new Lost();
    drawFrame();
  }
}

async function poll() {
  const used = credential();
  // If not, the admin has signed out or opened a new link meanwhile.
  const isCurrent = () => credential() === used && !isDisconnected();
  try {
    const overview = /** @type {Overview} */ (await get("bridge"));
    if (!isCurrent()) return;
    adopt(overview);
    if (isCurrent() && !document.hidden) await views.get(shown)?.refresh(overview);
    problem = undefined;
  } catch (error) {
    if (!isCurrent()) return;
    if (error instanceof Refused) refused(error.message);
    else problem = error;
  }
  drawFrame();
}

/** @param {Overview} overview */
function adopt(overview) {
  // A reload of the configuration can give a token to another user, or confine it.
  const now = JSON.stringify([overview.has_auth, overview.tenant, overview.user, overview.is_confined]);
  viewer ||= now;
  if (viewer !== now) {
    clear();
    wanted.resolve(undefined);
    return;
  }
  const before = bridge?.approvals ?? Number.POSITIVE_INFINITY;
  bridge = overview;
  if (problem instanceof Lost) toast("The bridge is back.", "good");
  else if ((overview.approvals ?? 0) > before && shown !== "approvals") toast("A call waits for approval.");
}

/** Each poll begins after the last has ended, so they never overlap. */
async function keepPolling() {
  for (;;) {
    wanted = Promise.withResolvers();
    if (credential()) await (isDisconnected() ? startAfresh() : poll());
    const timer = setTimeout(wanted.resolve, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
    await wanted.promise;
    clearTimeout(timer);
  }
}

if (isSupported) {
  const brand = h("span", { class: "brand" }, h("img", { src: "/console/icon.svg", alt: "" }), "plugbridge");
  arrange(
    document.body,
    button("Skip to the content", () => main.focus(), "skip"),
    h("header", { class: "top" }, brand, navigation, session),
    failures,
    main,
    h("div", { class: "overlay" }, trouble, toasts),
  );
  addEventListener("hashchange", navigate);
  document.addEventListener("visibilitychange", () => wanted.resolve(undefined));
  navigate();
  keepPolling();
} else {
  arrange(
    document.body,
    empty("This browser is too old", "It lacks JSON.rawJSON, which keeps integers exact."),
  );
}
