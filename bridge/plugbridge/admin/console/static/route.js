// The page's links: #/VIEW, #/VIEW/ITEM, and either with ?FILTERS.

/** @typedef {{view: string, item: string, filters: Record<string, string>}} Route */

/**
 * What /admin/bridge says.
 * @typedef {object} Overview
 * @property {string} version
 * @property {boolean} ready
 * @property {boolean} is_reloading
 * @property {import("./failures.js").Failure[]} failures
 * @property {number} time
 * @property {string} user
 * @property {string} user_name
 * @property {string} tenant
 * @property {boolean} is_confined
 * @property {boolean} has_auth
 * @property {boolean} has_history
 * @property {boolean} has_budget
 * @property {boolean} keeps_contents
 * @property {number | null} approvals
 */

/**
 * A view lasts as long as the page, so what was typed in it or runs in it survives a visit to another.
 * @typedef {object} View
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(route: Route) => void} [show] Called when its link is followed.
 * @property {(bridge: Overview) => Promise<void>} refresh Called about once a second while it is shown.
 */

/** @returns {Route} */
export function current() {
  const [, view = "", item = "", query] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const filters = Object.fromEntries(new URLSearchParams(query));
  try {
    return { view, item: decodeURIComponent(item), filters };
  } catch {
    return { view, item, filters };
  }
}

/** @param {string} view @param {string} item @param {Record<string, string>} filters */
export function link(view, item = "", filters = {}) {
  const query = String(new URLSearchParams(Object.entries(filters).filter(([, value]) => value)));
  return `#/${view}${item && `/${encodeURIComponent(item)}`}${query && `?${query}`}`;
}

/** Typing a filter adds no entry to the browser's history. @param {Record<string, string>} filters */
export function setFilters(filters) {
  const { view, item } = current();
  history.replaceState(null, "", link(view, item, filters));
  dispatchEvent(new HashChangeEvent("hashchange"));
}
