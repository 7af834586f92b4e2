// How a plugin is set up: its settings, its sandbox and its users' credentials.

import { h } from "./dom.js";
import { count, number, who } from "./format.js";
import { badge, code, disclosure, row, table } from "./parts.js";

/** @import {Plugin} from "./plugins.js" */
/**
 * @typedef {object} Setting
 * @property {string} key
 * @property {"given" | "default" | "unset"} state
 * @property {string | null} value Null if it is unset, or may be a secret.
 * @property {string} description
 * @property {string | null} mistake
 */
/**
 * @typedef {object} Sandbox
 * @property {string[]} read
 * @property {string[]} write
 * @property {boolean | string[]} network
 * @property {string[]} install_network
 * @property {{grant: "read" | "network", value: string, reason: string}[]} implied
 * @property {string[]} frozen
 * @property {string[]} read_only
 * @property {string[]} refused
 */
/** @typedef {{name: string, total: number, users: {tenant: string, user: string}[]}} Connected */

/** @param {Plugin} plugin @param {boolean} isAlone */
export function settingsPart({ settings, is_outdated: isOutdated }, isAlone) {
  if (!settings.length) return false;
  const mistakes = settings.filter((each) => each.mistake).length;
  return disclosure(
    "Settings",
    mistakes > 0 && badge(count(mistakes, "mistake"), "bad"),
    isAlone || mistakes > 0,
    isOutdated && h("p", { class: "muted" }, "These are the settings of the version that failed to load."),
    table("Settings", ["Key", "Value"], settings.map(settingRow)),
  );
}

/** @param {Setting} setting */
function settingRow({ key, state, value, description, mistake }) {
  const hidden = state === "unset" ? "not set" : "•••••• hidden";
  return row(
    key,
    [code(key), h("div", { class: "muted small" }, description)],
    [
      value === null ? h("span", { class: "muted" }, hidden) : code(value),
      state === "default" && h("span", { class: "muted" }, " (default)"),
      mistake && h("p", { class: "notice bad" }, mistake),
    ],
  );
}

/** @param {Plugin} plugin @param {boolean} isAlone */
export function sandboxPart({ sandbox }, isAlone) {
  if (!sandbox) return false;
  const hosts = Array.isArray(sandbox.network) ? sandbox.network : [];
  const rows = [
    ...grants("Read", sandbox.read),
    ...grants("Read and write", sandbox.write),
    ...grants("Connect to", sandbox.network === true ? ["any host, including this machine"] : hosts),
    ...grants("Connect to", sandbox.install_network, "only to install it"),
    ...grants("Not add files to", sandbox.frozen, "it holds configuration, secrets or code"),
    ...grants("Only read", sandbox.read_only, "the bridge or a plugin runs or trusts it"),
    ...sandbox.implied.flatMap((each) =>
      grants(each.grant === "read" ? "Read" : "Connect to", [each.value], each.reason),
    ),
  ];
  return disclosure(
    "Sandbox",
    false,
    isAlone,
    rows.length
      ? table("Sandbox", ["It may", "What"], rows)
      : h("p", { class: "muted" }, "It reaches only its own code and data folder."),
  );
}

/** @param {string} verb @param {string[]} values @param {string} reason */
function grants(verb, values, reason = "") {
  return values.map((each) =>
    row(`${verb} ${each}`, verb, [code(each), h("div", { class: "muted small" }, reason)]),
  );
}

/** @param {Plugin} plugin @param {boolean} isAlone @param {Connected[] | string} connected Or why that is not known. */
export function credentialsPart({ credentials }, isAlone, connected) {
  if (!credentials.length) return false;
  const rows = credentials.map((name) =>
    row(
      name,
      code(name),
      typeof connected === "string" ? connected : usersOf(connected.find((each) => each.name === name)),
    ),
  );
  return disclosure("Credentials", false, isAlone, table("Credentials", ["Name", "Connected by"], rows));
}

/** @param {Connected | undefined} credential */
function usersOf(credential) {
  if (!credential) return h("span", { class: "muted" }, "Nobody");
  const unlisted = credential.total - credential.users.length;
  const items = credential.users.map((each) => h("li", {}, who(each)));
  return h("ul", { class: "users" }, items, unlisted > 0 && h("li", {}, `and ${number(unlisted)} more`));
}
