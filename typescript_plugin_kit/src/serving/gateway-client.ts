// The connections to the gateways of the bridges that call this plugin.

import * as grpc from "@grpc/grpc-js";

import { ToolError } from "../errors.js";
import type { Chat } from "../gateway.js";
import { type ChatResponse, LlmService } from "../generated/llm_pb.js";
import type { LlmAccess } from "../generated/plugin_pb.js";
import type { Security } from "./security.js";
import { methodDefinition } from "./wire.js";

// There is one channel for each bridge, and bridges come and go. Past this many the oldest is closed,
// which lets its running RPCs finish.
const MAX_CHANNELS = 32;
// A bridge that restarts is soon back at the same address.
const MAX_RECONNECT_BACKOFF_MS = 1000;

export function gatewayClient(security: Security): Chat {
  const { path, requestSerialize, responseDeserialize } = methodDefinition(LlmService.method.chat);
  const clients = new Map<string, grpc.Client>();

  function connect({ address, tls }: LlmAccess): grpc.Client {
    const key = `${tls} ${address}`;
    const known = clients.get(key);
    if (known) return known;
    for (const [oldestKey, oldest] of clients) {
      if (clients.size < MAX_CHANNELS) break;
      oldest.close();
      clients.delete(oldestKey);
    }
    const credentials = tls ? security.gatewayCredentials() : grpc.credentials.createInsecure();
    const client = new grpc.Client(address, credentials, {
      "grpc.enable_http_proxy": 0,
      "grpc.max_reconnect_backoff_ms": MAX_RECONNECT_BACKOFF_MS,
    });
    clients.set(key, client);
    return client;
  }

  return async function* (access, request, signal) {
    signal.throwIfAborted();
    const metadata = new grpc.Metadata();
    metadata.set("plugbridge-token", access.token);
    const rpc = connect(access).makeServerStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      metadata,
    );
    const cancel = () => rpc.cancel();
    // Cancelling emits an error, perhaps after the loop below has stopped listening.
    rpc.on("error", () => {});
    signal.addEventListener("abort", cancel);
    try {
      yield* rpc as AsyncIterable<ChatResponse>;
    } catch (error) {
      signal.throwIfAborted();
      const { code, details } = error as grpc.ServiceError;
      const lost = code === grpc.status.UNAVAILABLE;
      throw new ToolError(`The gateway answered ${grpc.status[code]}: ${details}`, {
        code: lost ? "llm_unavailable" : "llm_refused",
        retryable: lost,
      });
    } finally {
      signal.removeEventListener("abort", cancel);
      cancel();
    }
  };
}
