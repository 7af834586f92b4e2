// The frame: navigation, signing in, and the one loop that polls the bridge.

import { credential, forgetCredential, get, keepCredential, Lost, Refused } from "./api.js";
import { approvalsView } from "./approvals.js";
import { callsView } from "./calls.js";
import { catalogView } from "./catalog.js";
import { arrange, h, patch } from "./dom.js";
import { messageOf, who } from "./format.js";
import { isSupported } from "./json.js";
import { PROMPTS, RESOURCES, TOOLS } from "./kinds.js";
import { badge, button, empty, toast, toasts } from "./parts.js";
import { pluginsView } from "./plugins.js";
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
const signIn = signInForm(navigate);
const main = h("main", { tabindex: -1 }, signIn.element, ...[...views.values()].map((view) => view.element));

/** Where each view was left, so that its tab leads back there. @type {Map<string, string>} */
const places = new Map();
/** @type {Overview | undefined} */
let bridge;
let isLost = false;
let shown = "plugins";
let wanted = Promise.withResolvers();

function navigate() {
  if (location.hash.startsWith("#key=")) {
    keepCredential(location.hash);
    history.replaceState(null, "", places.get(shown) ?? link(shown));
  }
  if (!views.has(current().view)) history.replaceState(null, "", link(shown));
  const route = current();
  shown = route.view;
  // A link to one approval is for one visit.
  if (shown !== "approvals") places.set(shown, location.hash);
  drawFrame();
  views.get(shown)?.show?.(route);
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
  main.classList.toggle("stale", isLost);
  patch(navigation, tabs);
  patch(session, signedIn && sessionParts());
  document.title = `${waiting ? `(${waiting}) ` : ""}${views.get(shown)?.title} · plugbridge`;
}

function sessionParts() {
  if (isLost) return [badge("Offline", "bad")];
  if (!bridge) return [badge("Connecting")];
  return [
    h("span", { class: "muted identity" }, bridge.has_auth ? who(bridge) : `v${bridge.version}`),
    badge("Connected", "good"),
    bridge.has_auth && button("Sign out", signOut, "quiet"),
  ];
}

function signOut() {
  forgetCredential();
  location.reload();
}

async function poll() {
  const used = credential();
  let problem = "";
  try {
    const before = bridge?.approvals ?? Number.POSITIVE_INFINITY;
    const overview = /** @type {Overview} */ (await get("bridge"));
    bridge = overview;
    if (isLost) toast("The bridge is back.", "good");
    else if ((overview.approvals ?? 0) > before && shown !== "approvals") toast("A call waits for approval.");
    isLost = false;
    if (!document.hidden) await views.get(shown)?.refresh(overview);
  } catch (error) {
    // A new link was opened meanwhile, and its key has not been tried yet.
    if (credential() !== used) return;
    isLost = error instanceof Lost;
    if (error instanceof Refused) {
      forgetCredential();
      signIn.refused(error.message, bridge?.has_auth === false);
      bridge = undefined;
    } else if (isLost) {
      problem = "Lost the bridge. What you see may be out of date. Trying again…";
    } else {
      problem = messageOf(error);
    }
  }
  patch(trouble, problem && h("p", { class: "notice bad" }, problem));
  drawFrame();
}

/** Each poll begins after the last has ended, so they never overlap. */
async function keepPolling() {
  for (;;) {
    wanted = Promise.withResolvers();
    if (credential()) await poll();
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
