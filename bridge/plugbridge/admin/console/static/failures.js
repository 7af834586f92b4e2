// What every view says while the configuration or a plugin has failed to load.

import { h } from "./dom.js";
import { link } from "./route.js";

/**
 * @typedef {object} Failure
 * @property {string | null} plugin Null for the configuration.
 * @property {string} reason
 * @property {boolean} old_version_serves
 */

/** Many would push the view off the screen, so then each opens on request. @param {Failure[]} failures */
export function failureNotices(failures) {
  return failures.map((each) =>
    h(
      "details",
      { class: "notice bad", open: failures.length === 1, "data-key": each.plugin ?? "" },
      h("summary", {}, h("strong", {}, sentence(each))),
      h("div", { class: "tail", tabindex: 0, role: "group", "aria-label": "Why" }, h("pre", {}, each.reason)),
      each.plugin && h("a", { href: link("plugins", each.plugin) }, "Its output and settings"),
    ),
  );
}

/** @param {Failure} failure */
function sentence({ plugin, old_version_serves: oldServes }) {
  if (plugin === null)
    return "The configuration failed to load. The old one still serves, with the old code.";
  return `Plugin ${plugin} failed to load. ${oldServes ? "Its old version still serves." : "It serves nothing."}`;
}
