// The view of each plugin's health, setup and output.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { count, messageOf, number } from "./format.js";
import { instanceTable, placeOf, stateBadge, stopButton } from "./instances.js";
import { badge, code, disclosure, empty, facts, row, table, tail } from "./parts.js";
import { credentialsPart, sandboxPart, settingsPart } from "./plugin-setup.js";
import { current, link } from "./route.js";

/** @import {Instance, Replica} from "./instances.js" */
/** @import {Connected, Sandbox, Setting} from "./plugin-setup.js" */
/** @typedef {{kind: string, name: string, reason: string}} Omission */
/**
 * @typedef {object} Plugin
 * @property {string} id
 * @property {string | null} name
 * @property {string | null} version
 * @property {boolean} has_prefix
 * @property {{name: string, version: string, sha256: string} | null} package
 * @property {boolean} is_outdated Whether it serves only because a newer version failed to load.
 * @property {Setting[]} settings
 * @property {boolean | null} sandboxed Null if the bridge launches nothing for it.
 * @property {Sandbox | null} sandbox
 * @property {string[]} credentials
 * @property {string} state
 * @property {string | null} problem
 * @property {number} restarts
 * @property {number} in_flight
 * @property {number} queued
 * @property {Replica[]} replicas
 * @property {number | null} max_instances Null unless each owner has an instance.
 * @property {number} instance_count
 * @property {number} failing_instances
 * @property {number} cap_refusals
 * @property {Instance[]} instances
 * @property {boolean} can_stop
 * @property {{kind: string, name: string, tenant: string, fault: string}[]} open_breakers
 * @property {Omission[]} left_out
 * @property {Omission[]} withheld
 * @property {string[]} output
 */

// The bridge reads every stored credential to say who has them.
const CREDENTIALS_POLL_MS = 5000;
const UNREAD = "Reading…";

/** @returns {import("./route.js").View} */
export function pluginsView() {
  const summary = h("span", { class: "muted" });
  const list = h("div", { class: "stack" });
  const element = h("section", {}, h("div", { class: "heading" }, h("h1", {}, "Plugins"), summary), list);

  /** @type {Connected[] | string} */
  let connected = UNREAD;
  let connectedAt = 0;

  /** @param {boolean} isConfined */
  async function readCredentials(isConfined) {
    if (isConfined) {
      connected = "A token that is confined to toolsets may not see that.";
    } else if (Date.now() - connectedAt >= CREDENTIALS_POLL_MS) {
      connected = UNREAD;
      if (!list.querySelector('[data-key="Credentials"][open]')) return;
      // They are in the store, and the rest of the view is most wanted when that is down.
      connected = await get("credentials").then((answer) => answer.credentials, messageOf);
      connectedAt = Date.now();
    }
  }

  /** @param {import("./route.js").Overview} bridge */
  async function refresh(bridge) {
    await readCredentials(bridge.is_confined);
    /** @type {{plugins: Plugin[]}} */
    const { plugins } = await get("plugins");
    const { view, item } = current();
    if (view !== "plugins") return;
    const ready = plugins.filter((each) => each.state === "ready").length;
    const outdated = plugins.filter((each) => each.is_outdated).length;
    const idle = plugins.filter((each) => each.state === "idle").length;
    const chosen = plugins.filter((each) => !item || each.id === item);
    if (item) patch(summary, h("a", { href: link("plugins") }, "Show all"));
    else
      patch(
        summary,
        plugins.length > 0 && `${ready} of ${plugins.length} ready${idle ? `, ${idle} idle` : ""}`,
        outdated > 0 && `, ${outdated} with an old version`,
      );

    if (chosen.length) patch(list, ...chosen.map((each) => card(each, item !== "", connected)));
    else if (item)
      patch(list, empty("No such plugin", "The configuration has none with the id ", code(item), "."));
    else
      patch(
        list,
        empty("No plugins", "Start one with ", code("plugbridge new"), ", and add it to the configuration."),
      );
  }

  return { title: "Plugins", element, refresh };
}

/** @param {Plugin} plugin @param {boolean} isAlone @param {Connected[] | string} connected */
function card(plugin, isAlone, connected) {
  const { id, replicas, output, max_instances: cap, open_breakers: breakers } = plugin;
  const ready = replicas.filter((each) => each.state === "ready").length;
  const omissions = [...plugin.left_out, ...plugin.withheld];
  return h(
    "article",
    { class: "card stack plugin", "data-key": id, "aria-label": id },
    h(
      "header",
      { class: "line" },
      h("h2", {}, h("a", { href: link("plugins", id) }, id)),
      plugin.is_outdated && badge("old version", "bad"),
      !(plugin.is_outdated && plugin.state === "ready") && stateBadge(plugin.state),
      h(
        "span",
        { class: "muted grow" },
        [plugin.name !== id && plugin.name, plugin.version].filter(Boolean).join(" "),
      ),
      plugin.has_prefix && h("a", { href: link("tools", "", { q: `${id}__` }) }, "Tools"),
      plugin.has_prefix && h("a", { href: link("calls", "", { tool: `${id}__*` }) }, "Calls"),
      !cap && plugin.can_stop && plugin.instances.map((each) => stopButton(id, each)),
    ),
    facts([
      [
        "Replicas ready",
        !cap && plugin.state !== "idle" && `${ready} of ${replicas.filter(isWanted).length}`,
      ],
      ["Instances", cap && `${number(plugin.instance_count)} of at most ${number(cap)}`],
      ["Failing", plugin.failing_instances > 0 && cap && number(plugin.failing_instances)],
      ["Calls refused at the cap", plugin.cap_refusals > 0 && number(plugin.cap_refusals)],
      ["Restarts", plugin.restarts],
      ["Running", plugin.in_flight],
      ["Queued", plugin.queued],
      ["Sandbox", plugin.sandboxed !== null && (plugin.sandboxed ? "Yes" : "None")],
      ["Package", plugin.package && `${plugin.package.name} ${plugin.package.version}`],
      ["SHA-256", isAlone && plugin.package && code(plugin.package.sha256)],
    ]),
    plugin.state !== "ready" && plugin.problem && h("pre", { class: "notice bad" }, plugin.problem),
    reasons(
      "Open breakers",
      "bad",
      breakers.map((each) => [each.name, `for tenant ${each.tenant}. The last fault: ${each.fault}`]),
    ),
    reasons(
      "Hosts that its sandbox refused",
      "warn",
      (plugin.sandbox?.refused ?? []).map((host) => [host, ""]),
    ),
    reasons(
      "Left out",
      "warn",
      omissions.map((each) => [each.name, `(${each.kind}): ${each.reason}`]),
    ),
    h(
      "div",
      { class: "disclosures", "data-key": `disclosures ${isAlone}` },
      cap !== null && disclosure("Instances", false, isAlone, instanceTable(plugin)),
      replicas.length > 0 &&
        disclosure(
          "Replicas",
          false,
          isAlone || (replicas.length > 1 && plugin.state !== "ready"),
          table("Replicas", ["Where", "State", "Running", "Problem"], replicas.map(replicaRow)),
        ),
      settingsPart(plugin, isAlone),
      sandboxPart(plugin, isAlone),
      credentialsPart(plugin, isAlone, connected),
      disclosure(
        "Recent output",
        h("span", { class: "muted" }, count(output.length, "line")),
        isAlone,
        tail(
          "Recent output",
          h("pre", {}, output.join("\n") || "Nothing yet. What a launched plugin prints appears here."),
        ),
      ),
    ),
  );
}

/** @param {Replica} replica @param {number} index */
function replicaRow(replica, index) {
  return row(String(index), placeOf(replica), stateBadge(replica.state), replica.in_flight, replica.problem);
}

/** @param {string} title @param {string} tone @param {[string, string][]} entries */
function reasons(title, tone, entries) {
  const items = entries.map(([name, reason]) => h("li", {}, code(name), " ", reason));
  const content = [h("h3", {}, title), h("ul", {}, items)];
  return items.length > 0 && h("div", { class: `notice ${tone}`, "data-key": title }, content);
}

/** @param {Replica} replica */
function isWanted(replica) {
  return replica.state !== "draining" && replica.state !== "waiting";
}
