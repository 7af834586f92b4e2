// Who may call a plugin: where it listens, its TLS, the launch secret and the bridge's tokens.

import { createHash, timingSafeEqual } from "node:crypto";
import { readFileSync } from "node:fs";
import { BlockList, isIP } from "node:net";
import { createSecureContext } from "node:tls";

import * as grpc from "@grpc/grpc-js";
import type { JWTPayload } from "jose";

import { BadToken, KeysUnavailable, Verifier } from "./tokens.js";

const MAX_PORT = 65_535;

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

/** Ends an RPC with a status. */
export class Refused extends Error {
  constructor(
    readonly code: grpc.status,
    message: string,
  ) {
    super(message);
  }
}

interface Tls {
  cert: Buffer;
  key: Buffer;
  clientCa: Buffer | undefined;
}

interface Claimed {
  tenantId: string;
  userId: string;
  scopes: string[];
}

/** Reads the PLUGBRIDGE_* variables, and throws for any that it cannot serve with. */
export class Security {
  readonly #secret: string;
  readonly #tls: Tls | undefined;
  readonly #verifier: Verifier | undefined;
  /** The verified claims of each running RPC, by its headers. */
  readonly #claims = new WeakMap<grpc.Metadata, JWTPayload>();

  constructor(address: string, env: NodeJS.ProcessEnv) {
    const insecure = ["1", "true"].includes(env.PLUGBRIDGE_INSECURE?.toLowerCase() ?? "");
    this.#secret = env.PLUGBRIDGE_SECRET ?? "";
    this.#tls = readTls(env);
    this.#verifier = createVerifier(env, insecure);
    const isProtected = this.#tls && (this.#tls.clientCa || this.#verifier);
    if (!(isLocal(address) || isProtected || insecure)) {
      throw new Error(
        `PLUGBRIDGE_ADDRESS is "${address}", which is not a loopback address, and a plugin believes what it ` +
          "is told about its caller. Set PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY, with " +
          "PLUGBRIDGE_TLS_CLIENT_CA or PLUGBRIDGE_JWKS_URL; or PLUGBRIDGE_INSECURE=1 if you trust everyone " +
          "on the network.",
      );
    }
  }

  serverCredentials(): grpc.ServerCredentials {
    if (!this.#tls) return grpc.ServerCredentials.createInsecure();
    const { cert, key, clientCa } = this.#tls;
    const pairs = [{ cert_chain: cert, private_key: key }];
    return grpc.ServerCredentials.createSsl(clientCa ?? null, pairs, clientCa !== undefined);
  }

  /** Uses the TLS files that the plugin serves with, since the bridge is the peer on both connections. */
  gatewayCredentials(): grpc.ChannelCredentials {
    return grpc.credentials.createSsl(this.#tls?.clientCa, this.#tls?.key, this.#tls?.cert);
  }

  /** Checks an RPC's secret and token, and throws Refused. */
  async authenticate(metadata: grpc.Metadata): Promise<void> {
    const header = (name: string) => String(metadata.get(name)[0] ?? "");
    if (this.#secret && !timingSafeEqual(digest(header("plugbridge-secret")), digest(this.#secret))) {
      throw new Refused(grpc.status.UNAUTHENTICATED, "plugbridge-secret is missing or wrong");
    }
    if (!this.#verifier) return;

    const claims = await this.#verifier.claims(header("authorization").replace(/^Bearer /, "")).catch(refuse);
    this.#claims.set(metadata, claims);
  }

  /** Throws Refused unless the token that `authenticate` found in these headers names this caller. */
  checkCaller(metadata: grpc.Metadata, caller: Claimed): void {
    if (!this.#verifier) return;
    const claims = this.#claims.get(metadata) ?? {};
    const granted = String(claims.scope ?? "").split(/\s+/);
    const same = claims.tenant === caller.tenantId && claims.sub === caller.userId;
    if (!same || !caller.scopes.every((scope) => granted.includes(scope))) {
      throw new Refused(grpc.status.PERMISSION_DENIED, "the bridge's token is not for this caller");
    }
  }
}

function refuse(error: unknown): never {
  if (error instanceof KeysUnavailable) throw new Refused(grpc.status.UNAVAILABLE, error.message);
  if (error instanceof BadToken) {
    throw new Refused(grpc.status.UNAUTHENTICATED, `the bridge's token is refused: ${error.message}`);
  }
  throw error;
}

/** timingSafeEqual needs inputs of one length. */
function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

function isLocal(address: string): boolean {
  if (address.startsWith("unix:")) return true;
  const [, host = "", port = "0"] = /^(.+):(\d+)$/.exec(address) ?? [];
  if (Number(port) < 1 || Number(port) > MAX_PORT) {
    throw new Error(`PLUGBRIDGE_ADDRESS is "${address}"; it must be "unix:/path" or "127.0.0.1:PORT".`);
  }
  return isLoopback(host);
}

function isLoopback(host: string): boolean {
  const bare = host.replace(/^\[(.*)\]$/, "$1");
  const version = isIP(bare);
  if (version === 0) return host === "localhost";
  return LOOPBACK.check(bare, version === 4 ? "ipv4" : "ipv6");
}

function readTls(env: NodeJS.ProcessEnv): Tls | undefined {
  const cert = readPem(env, "PLUGBRIDGE_TLS_CERT");
  const key = readPem(env, "PLUGBRIDGE_TLS_KEY");
  const clientCa = readPem(env, "PLUGBRIDGE_TLS_CLIENT_CA");
  if (!cert && !key && !clientCa) return undefined;
  if (!cert || !key) throw new Error("TLS needs both PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY.");
  try {
    createSecureContext({ cert, key });
  } catch (error) {
    throw new Error(
      `PLUGBRIDGE_TLS_KEY must be the key of PLUGBRIDGE_TLS_CERT: ${(error as Error).message}.`,
    );
  }
  return { cert, key, clientCa };
}

function readPem(env: NodeJS.ProcessEnv, name: string): Buffer | undefined {
  const path = env[name];
  if (!path) return undefined;
  let pem: Buffer;
  try {
    pem = readFileSync(path);
  } catch (error) {
    // The error's message quotes the value, which may be a key that was given in place of its path.
    throw new Error(`${name} must be the path of a PEM file: ${(error as NodeJS.ErrnoException).code}.`);
  }
  if (!pem.includes("-----BEGIN")) throw new Error(`${name} names a file that is not PEM.`);
  return pem;
}

function createVerifier(env: NodeJS.ProcessEnv, insecure: boolean): Verifier | undefined {
  const { PLUGBRIDGE_JWKS_URL: location, PLUGBRIDGE_ISSUER: issuer, PLUGBRIDGE_AUDIENCE: audience } = env;
  if (!location && !issuer && !audience) return undefined;
  if (!location || !issuer || !audience) {
    throw new Error(
      "Checking the bridge's tokens needs PLUGBRIDGE_JWKS_URL, PLUGBRIDGE_ISSUER, and PLUGBRIDGE_AUDIENCE, " +
        "which is this plugin's id in the bridge's configuration.",
    );
  }
  if (URL.canParse(location)) {
    const url = new URL(location);
    const trustedNetwork = url.protocol === "http:" && (insecure || isLoopback(url.hostname));
    if (url.protocol === "https:" || url.protocol === "file:" || trustedNetwork) {
      return new Verifier(url, issuer, audience);
    }
  }
  throw new Error("PLUGBRIDGE_JWKS_URL must be https://, file://, or http:// on loopback.");
}
