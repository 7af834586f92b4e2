// One page of ended calls: searched for until it is full, and then kept up to date.

import { get } from "./api.js";

/** @import {Call} from "./call-detail.js" */
/** @typedef {{calls: Call[], older: number | null, problem: string | null}} Found */

const PAGE = 100;
// Another bridge's records arrive late, so an update reads again this far back.
const LATE_SECONDS = 30;

/** Each request does a bounded part of a search, and says where it stopped. */
export class CallPage {
  /** The newest first. @type {Call[]} */
  calls = [];
  /** The time before which more may be found, or null if there are none. @type {number | null} */
  older = null;
  /** Why the history cannot be read. @type {string | null} */
  problem = null;
  /** When the newest calls were asked for, by the bridge's clock, or 0. */
  readAt = 0;

  /** @param {Record<string, string>} filters */
  constructor(filters) {
    this.filters = filters;
  }

  get isSearching() {
    return this.older !== null && this.calls.length < PAGE;
  }

  /** Reads what has ended since the last time. @param {number} now */
  async update(now) {
    const from = this.problem ? 0 : Math.max(this.readAt - LATE_SECONDS, 0);
    const found = await this.#ask(now, from, this.filters.before);
    const ids = new Set(found.calls.map((call) => call.id));
    const since = this.#since(now);
    const joinsUp = from > 0 && found.older === null && !found.problem;
    const kept = joinsUp ? this.calls : [];
    this.readAt = now;
    this.#hold(
      [...found.calls, ...kept.filter(({ id, time }) => since <= time && time < from && !ids.has(id))],
      joinsUp ? this.older : found.older,
      found.problem,
    );
  }

  /** Goes on from where the search stopped. @param {number} now */
  async searchOn(now) {
    const found = await this.#ask(now, 0, String(this.older));
    this.#hold([...this.calls, ...found.calls], found.older, found.problem);
  }

  /** @param {number} now */
  #since(now) {
    const within = Number(this.filters.within);
    return within ? now - within : 0;
  }

  /** @param {number} now @param {number} from @param {string} before @returns {Promise<Found>} */
  #ask(now, from, before = "") {
    const { tool = "", user = "", tenant = "", outcome = "", correlation = "" } = this.filters;
    const since = String(Math.max(from, this.#since(now)));
    return get("calls", { tool, user, tenant, outcome, correlation, since, before });
  }

  /** @param {Call[]} calls @param {number | null} older @param {string | null} problem */
  #hold(calls, older, problem) {
    this.calls = calls.slice(0, PAGE);
    this.older = calls.length > PAGE ? (this.calls.at(-1)?.time ?? null) : older;
    this.problem = problem;
  }
}
