// The plumbing: serves what tools.ts lists, as the contract in proto/ asks.

import { AsyncLocalStorage } from "node:async_hooks";
import { createHash, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { isIPv4 } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import * as grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { propagation, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { defaultResource, resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { isInteger, parse, stringify } from "lossless-json";

import type { Caller__Output } from "./generated/plugbridge/v1/Caller.js";
import type { CallResult } from "./generated/plugbridge/v1/CallResult.js";
import type { DescribeResponse } from "./generated/plugbridge/v1/DescribeResponse.js";
import type { InvokeRequest__Output } from "./generated/plugbridge/v1/InvokeRequest.js";
import type { InvokeResponse } from "./generated/plugbridge/v1/InvokeResponse.js";
import type { InvokeStreamResponse } from "./generated/plugbridge/v1/InvokeStreamResponse.js";
import type { PluginServiceHandlers } from "./generated/plugbridge/v1/PluginService.js";
import type { ToolHints } from "./generated/plugbridge/v1/ToolHints.js";
import type { ProtoGrpcType } from "./generated/plugin.js";
import { resources, ToolError, tools } from "./tools.js";

const NAME = "my-plugin";
const VERSION = "0.1.0";

const MAX_REQUEST_BYTES = 64 * 1024 * 1024;
// lossless-json takes some 40 bytes of heap for each character of a string.
const MAX_LOSSLESS_LENGTH = 8 * 1024 * 1024;
const MAX_PORT = 65_535;
// How long Cancel waits for the work to stop before it answers.
const CANCEL_WAIT_MS = 250;
// A client that times out drops the RPC just before the deadline passes here.
const DEADLINE_SLACK_MS = 50;
// Together these keep the exit on TERM under a second.
const STOP_WAIT_MS = 200;
const FLUSH_WAIT_MS = 500;

const CANCELLED = new ToolError("cancelled", "The call was cancelled.");
const TIMED_OUT = new ToolError("deadline_exceeded", "The call's deadline passed.");
const INTERNAL = new ToolError("internal", "The plugin failed; its log has the details.");

// ---- What tools.ts sees

/** An integer too large for a `number` arrives as a `bigint`. */
export type Arguments = Record<string, unknown>;

type Send = (event: Pick<InvokeStreamResponse, "progress" | "chunk" | "log">) => Promise<void>;

export interface Context {
  caller: Caller__Output | null;
  /** Aborts on Cancel, the deadline, a dropped RPC or TERM. Pass it to whatever you await. */
  signal: AbortSignal;
  /** For streaming tools. Waits while the reader is behind, and rejects once `signal` has aborted. */
  send: Send;
}

export interface Tool {
  name: string;
  description: string;
  inputSchema: object;
  outputSchema?: object;
  hints?: ToolHints;
  streaming?: boolean;
  /**
   * Returns a JSON value, which may hold bigints, or nothing if the chunks are the result.
   * All calls share one thread, so move long computations to a worker.
   */
  run(args: Arguments, context: Context): unknown;
}

export interface Resource {
  /** A name such as "about", or a template such as "notes/{id}". */
  uri: string;
  name: string;
  description: string;
  mimeType: string;
  read(variables: Record<string, string>, context: Context): string | Promise<string>;
}

// ---- Calls

type Rpc = grpc.ServerUnaryCall<unknown, unknown> | grpc.ServerWritableStream<unknown, unknown>;
type Reply = grpc.sendUnaryData<InvokeResponse>;

interface Target {
  kind: "tool" | "resource";
  name: string;
  run(context: Context): Promise<CallResult>;
}

interface Call {
  id: string;
  controller: AbortController;
  /** Settles when the handler has, which may be long after the RPC ended. */
  ended: Promise<void>;
}

const running = new Set<Call>();
const currentController = new AsyncLocalStorage<AbortController>();

function findTarget({ tool: call, resource: read }: InvokeRequest__Output): Target | undefined {
  const tool = tools.find(({ name }) => name === call?.name);
  if (call && tool) {
    return {
      kind: "tool",
      name: tool.name,
      run: async (context) => ({
        value_json: stringify(await tool.run(parseArguments(call.arguments_json), context)),
      }),
    };
  }
  const resource = resources.find(({ uri }) => uri === read?.uri);
  if (read && resource) {
    return {
      kind: "resource",
      name: resource.uri,
      run: async (context) => ({
        content: [{ text: await resource.read(read.variables, context), mime_type: resource.mimeType }],
      }),
    };
  }
  return undefined;
}

function parseArguments(json: string): Arguments {
  // JSON.parse rounds large integers, but is far cheaper, so it goes first.
  let rounded = false;
  let args: unknown;
  try {
    args = JSON.parse(json, (_key, value: unknown) => {
      rounded ||= typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
      return value;
    });
    if (rounded) {
      if (json.length > MAX_LOSSLESS_LENGTH) {
        throw new RangeError(`with a number beyond 2^53, the limit is ${MAX_LOSSLESS_LENGTH} characters`);
      }
      args = parse(json, null, (text) =>
        isInteger(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text),
      );
    }
  } catch (error) {
    throw new ToolError("invalid_argument", `The arguments cannot be read: ${(error as Error).message}`);
  }
  if (typeof args !== "object" || args === null || Array.isArray(args)) {
    throw new ToolError("invalid_argument", "The arguments must be a JSON object.");
  }
  return args as Arguments;
}

/** Starts a call, and replies exactly once: when the work ends or is told to stop. */
function start(
  rpc: Rpc,
  request: InvokeRequest__Output | null,
  write: (event: InvokeStreamResponse, signal: AbortSignal) => Promise<void>,
  reply: Reply,
): void {
  const target = request && findTarget(request);
  if (!target) {
    reply({ code: grpc.status.UNIMPLEMENTED, details: "This plugin has no such target." });
    return;
  }

  let replied = false;
  const finish = (outcome: CallResult | ToolError) => {
    if (replied) return;
    replied = true;
    if (outcome === TIMED_OUT) {
      reply({ code: grpc.status.DEADLINE_EXCEEDED, details: TIMED_OUT.message });
    } else if (outcome instanceof ToolError) {
      const { code, message, suggestion } = outcome;
      reply(null, { error: { code, message, suggestion } });
    } else {
      reply(null, { result: outcome });
    }
  };

  const controller = new AbortController();
  const { signal } = controller;
  signal.addEventListener("abort", () => finish(signal.reason));
  // grpc-js reports a passed deadline and a dropped RPC alike.
  const drop = () => {
    const late = Date.now() >= Number(rpc.getDeadline()) - DEADLINE_SLACK_MS;
    controller.abort(late ? TIMED_OUT : CANCELLED);
  };
  rpc.once("cancelled", drop);
  if (rpc.cancelled) drop();

  const send: Send = async (event) => {
    signal.throwIfAborted();
    if (replied) throw new Error("The call has ended; await each send().");
    await write(event, signal);
  };
  const context = { caller: request.caller, signal, send };
  const call: Call = {
    id: request.call_id,
    controller,
    ended: currentController.run(controller, work, target, context, rpc.metadata).then((outcome) => {
      running.delete(call);
      finish(outcome);
    }),
  };
  running.add(call);
}

/** Runs the handler in its span. Never rejects. */
function work(target: Target, context: Context, metadata: grpc.Metadata): Promise<CallResult | ToolError> {
  const { caller, signal } = context;
  const name = `plugin.${NAME}.${target.kind}.${target.name}`;
  const attributes = {
    "tenant.id": caller?.tenant_id,
    "user.id": caller?.user_id,
    "llm.session.id": caller?.session_id,
  };
  const parent = propagation.extract(ROOT_CONTEXT, metadata.getMap());
  const tracer = trace.getTracer(NAME);
  return tracer.startActiveSpan(name, { kind: SpanKind.SERVER, attributes }, parent, async (span) => {
    let code = "ok";
    try {
      signal.throwIfAborted();
      const result = await target.run(context);
      signal.throwIfAborted();
      return result;
    } catch (thrown) {
      const error = toToolError(signal.aborted ? signal.reason : thrown);
      code = error.code;
      span.setStatus({ code: SpanStatusCode.ERROR, message: code });
      return error;
    } finally {
      span.end();
      const id = JSON.stringify(caller?.correlation_id ?? "");
      console.error(`call ended name=${target.name} outcome=${code} correlation_id=${id}`);
    }
  });
}

function toToolError(thrown: unknown): ToolError {
  if (thrown instanceof ToolError) return thrown;
  console.error(thrown);
  return INTERNAL;
}

/** Tells the calls to stop, and waits a little for them to do so. */
async function stop(calls: Call[], waitMs: number): Promise<void> {
  for (const call of calls) call.controller.abort(CANCELLED);
  await Promise.race([Promise.all(calls.map((call) => call.ended)), sleep(waitMs)]);
}

// ---- The service

const catalog: DescribeResponse = {
  name: NAME,
  version: VERSION,
  max_request_bytes: MAX_REQUEST_BYTES,
  tools: tools.map(({ name, description, inputSchema, outputSchema, hints, streaming }) => ({
    name,
    description,
    input_schema_json: stringify(inputSchema),
    output_schema_json: stringify(outputSchema),
    hints,
    streaming,
  })),
  resources: resources.map(({ uri, name, description, mimeType }) => ({
    uri,
    name,
    description,
    mime_type: mimeType,
  })),
};

const handlers: PluginServiceHandlers = {
  Describe(_rpc, reply) {
    reply(null, catalog);
  },

  Invoke(rpc, reply) {
    const discard = async () => {};
    start(rpc, rpc.request, discard, reply);
  },

  InvokeStream(rpc) {
    const write = async (event: InvokeStreamResponse, signal: AbortSignal) => {
      if (!rpc.write(event)) await once(rpc, "drain", { signal });
    };
    start(rpc, rpc.request.call, write, (status, done) => {
      if (status) {
        rpc.emit("error", status);
      } else {
        // Not rpc.end(message): grpc-js takes that argument for trailers, and the stream hangs.
        rpc.write({ done });
        rpc.end();
      }
    });
  },

  async Cancel(rpc, reply) {
    const matching = () => [...running].filter(({ id }) => id === rpc.request.call_id);
    // Half of the time left, so that the answer beats this RPC's own deadline.
    const waitMs = Math.max(0, (Number(rpc.getDeadline()) - Date.now()) / 2);
    await stop(matching(), Math.min(CANCEL_WAIT_MS, waitMs));
    reply(null, { still_running: matching().length > 0 });
  },
};

function requireSecret(secret: string): grpc.ServerInterceptor {
  // timingSafeEqual needs inputs of one length.
  const digest = (value: string | Buffer) => createHash("sha256").update(value).digest();
  const expected = digest(secret);
  return (_method, call) =>
    new grpc.ServerInterceptingCall(call, {
      start: (listen) =>
        listen({
          onReceiveMetadata(metadata, next) {
            if (timingSafeEqual(digest(metadata.get("plugbridge-secret")[0] ?? ""), expected)) {
              next(metadata);
            } else {
              call.sendStatus({ code: grpc.status.UNAUTHENTICATED, details: "Wrong plugbridge-secret." });
            }
          },
        }),
    });
}

// ---- The process

/** The connection has no TLS, so it must not leave this host. */
function isLocal(address: string): boolean {
  if (address.startsWith("unix:/")) return true;
  const [, host = "", port] = /^(.+):(\d+)$/.exec(address) ?? [];
  const loopback = host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
  return loopback && Number(port) > 0 && Number(port) <= MAX_PORT;
}

function startTracing(): NodeTracerProvider {
  const exporting = Boolean(process.env.OTEL_EXPORTER_OTLP_ENDPOINT);
  const provider = new NodeTracerProvider({
    resource: defaultResource().merge(resourceFromAttributes({ "service.name": NAME })),
    spanProcessors: exporting ? [new BatchSpanProcessor(new OTLPTraceExporter())] : [],
  });
  provider.register();
  return provider;
}

function main(): void {
  const { PLUGBRIDGE_ADDRESS: address = "", PLUGBRIDGE_SECRET: secret } = process.env;
  if (!isLocal(address)) {
    console.error(`PLUGBRIDGE_ADDRESS must be unix:/path or a loopback host:port, not "${address}".`);
    process.exit(2);
  }

  const tracing = startTracing();
  const contract = fileURLToPath(new URL("../proto/plugbridge/v1/plugin.proto", import.meta.url));
  // These options must match those of `npm run generate`. Without keepCase, snake_case fields vanish.
  const definition = loadSync(contract, { keepCase: true, defaults: true, longs: String, enums: String });
  const { plugbridge } = grpc.loadPackageDefinition(definition) as unknown as ProtoGrpcType;
  const server = new grpc.Server({
    "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
    interceptors: secret ? [requireSecret(secret)] : [],
  });
  server.addService(plugbridge.v1.PluginService.service, handlers);
  server.bindAsync(address, grpc.ServerCredentials.createInsecure(), (error) => {
    if (error) {
      console.error(`Cannot listen at ${address}: ${error.message}`);
      process.exit(1);
    }
  });

  // A throw in a handler's timer, or a promise that it never awaited, fails that call and no other.
  process.on("uncaughtException", (thrown) => {
    const error = toToolError(thrown);
    currentController.getStore()?.abort(error);
  });

  const shutDown = async () => {
    const closed = new Promise((resolve) => server.tryShutdown(resolve));
    await stop([...running], STOP_WAIT_MS);
    await Promise.race([
      Promise.all([closed, tracing.shutdown().catch(console.error)]),
      sleep(FLUSH_WAIT_MS),
    ]);
    process.exit(0);
  };
  process.once("SIGTERM", shutDown);
  process.once("SIGINT", shutDown);
}

main();
