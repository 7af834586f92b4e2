// Verifies the bridge's JWTs against its published key set.
//
// jose checks the tokens. The keys are fetched here, because jose's own remote key set reads no file,
// has no size limit, and stops serving as soon as a refresh fails.

import { createReadStream } from "node:fs";

import type { JWTPayload, JWTVerifyGetKey } from "jose";

import { log } from "../log.js";

// Keys are fetched again after this long, so a withdrawn key stops working within it.
const REFRESH_MS = 300_000;
// While the key set cannot be fetched, the old keys serve for this long.
const STALE_MS = 3_600_000;
// Tokens with made-up key ids must not turn into as many fetches.
const MIN_FETCH_INTERVAL_MS = 2000;
// Every call that needs the keys waits for the fetch.
const FETCH_TIMEOUT_MS = 5000;
// A real key set is a few kilobytes.
const MAX_KEY_SET_BYTES = 1024 * 1024;
// For clocks that disagree.
const LEEWAY_SECONDS = 10;
// Public-key algorithms only: with HMAC, anyone could sign with the published key.
const ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"];

/** Its text is fixed, and never quotes the token. */
export class BadToken extends Error {}

export class KeysUnavailable extends Error {}

export class Verifier {
  // Most plugins check no tokens, and start sooner without it.
  readonly #jose = import("jose");
  #keys: { find: JWTVerifyGetKey; ids: unknown[] } | undefined;
  #fetchedAt = -Infinity;
  #triedAt = -Infinity;
  #fetching: Promise<void> | undefined;

  constructor(
    private readonly url: URL,
    private readonly issuer: string,
    private readonly audience: string,
  ) {}

  async claims(token: string): Promise<JWTPayload> {
    const { jwtVerify, errors } = await this.#jose;
    const findKey: JWTVerifyGetKey = async (header, parts) =>
      (await this.#keysWith(header.kid))(header, parts);
    try {
      const { payload } = await jwtVerify(token, findKey, {
        algorithms: ALGORITHMS,
        issuer: this.issuer,
        audience: this.audience,
        requiredClaims: ["exp", "sub"],
        clockTolerance: LEEWAY_SECONDS,
      });
      return payload;
    } catch (error) {
      if (error instanceof BadToken || error instanceof KeysUnavailable) throw error;
      if (error instanceof errors.JWTExpired) throw new BadToken("the token has expired");
      if (error instanceof errors.JWTClaimValidationFailed) {
        if (error.reason === "missing") throw new BadToken(`the token has no ${error.claim} claim`);
        if (error.claim === "aud") throw new BadToken("the token is for another audience");
        if (error.claim === "iss") throw new BadToken("the token is from another issuer");
      }
      throw new BadToken("the token is not valid");
    }
  }

  async #keysWith(id: string | undefined): Promise<JWTVerifyGetKey> {
    const usable = () => {
      const fresh = performance.now() < this.#fetchedAt + STALE_MS;
      return fresh && (id === undefined || this.#keys?.ids.includes(id)) ? this.#keys?.find : undefined;
    };
    const now = performance.now();
    const wanted = !usable() || now > this.#fetchedAt + REFRESH_MS;
    if (wanted && now > this.#triedAt + MIN_FETCH_INTERVAL_MS) this.#fetching ??= this.#fetch();
    if (!usable()) await this.#fetching;

    const keys = usable();
    if (keys) return keys;
    if (this.#triedAt > this.#fetchedAt)
      throw new KeysUnavailable("the keys that sign tokens cannot be fetched");
    throw new BadToken("the token is signed by an unknown key");
  }

  async #fetch(): Promise<void> {
    try {
      const { createLocalJWKSet } = await this.#jose;
      const set = JSON.parse(await download(this.url));
      this.#keys = { find: createLocalJWKSet(set), ids: set.keys.map((key: { kid?: string }) => key.kid) };
      this.#fetchedAt = performance.now();
      this.#triedAt = this.#fetchedAt;
    } catch (error) {
      this.#triedAt = performance.now();
      log.warn("cannot fetch the key set", { error: String((error as Error).cause ?? error) });
    } finally {
      this.#fetching = undefined;
    }
  }
}

async function download(url: URL): Promise<string> {
  const signal = AbortSignal.timeout(FETCH_TIMEOUT_MS);
  let body: AsyncIterable<Uint8Array>;
  if (url.protocol === "file:") {
    body = createReadStream(url, { signal });
  } else {
    // A redirect could lead to plain HTTP, where anyone on the path could swap the keys.
    const response = await fetch(url, { signal, redirect: "error" });
    if (!response.ok || !response.body) throw new Error(`its address answered ${response.status}`);
    body = response.body;
  }
  const pieces: Uint8Array[] = [];
  let size = 0;
  for await (const piece of body) {
    size += piece.length;
    if (size > MAX_KEY_SET_BYTES) throw new Error(`it is larger than ${MAX_KEY_SET_BYTES} bytes`);
    pieces.push(piece);
  }
  return Buffer.concat(pieces).toString();
}
