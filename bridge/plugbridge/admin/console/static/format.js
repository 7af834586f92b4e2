// Numbers and times, for people.

/** @param {number} value @param {number} digits */
export function number(value, digits = 0) {
  return value.toLocaleString("en", { maximumFractionDigits: digits });
}

/** @param {number} amount @param {string} noun */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${number(ms, ms < 10 ? 1 : 0)} ms`;
  if (ms < 60_000) return `${number(ms / 1000, 1)} s`;
  if (ms < 3_600_000) return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
  return `${number(ms / 3_600_000, 1)} h`;
}

/** @param {number} size */
export function bytes(size) {
  if (size < 1000) return `${size} B`;
  if (size < 1_000_000) return `${number(size / 1000, 1)} KB`;
  return `${number(size / 1_000_000, 1)} MB`;
}

/** The local date and time. @param {number} seconds Since 1970. */
export function moment(seconds) {
  // Sweden writes them as ISO 8601 does.
  return new Date(seconds * 1000).toLocaleString("sv");
}

/** The local time, with its date unless that is today. @param {number} seconds Since 1970. */
export function clock(seconds) {
  const today = new Date().toLocaleDateString("sv");
  return moment(seconds).replace(`${today} `, "");
}

/**
 * The name comes last, since a user may choose one that looks like someone else's id.
 * @param {{user: string, tenant: string, user_name?: string | null}} caller
 */
export function who({ user, tenant, user_name }) {
  const id = tenant === "default" ? user : `${user} (${tenant})`;
  return user_name ? `${id} “${user_name}”` : id;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
