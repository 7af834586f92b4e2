// Calling a model through the bridge, which holds the key and charges the caller.

import { create } from "@bufbuild/protobuf";

import type { Content } from "./content.js";
import * as encoding from "./encoding.js";
import { ToolError } from "./errors.js";
import { type ChatRequest, ChatRequestSchema, type ChatResponse } from "./generated/llm_pb.js";
import type { LlmAccess } from "./generated/plugin_pb.js";

/** One turn of a conversation with a model. Its content is text and images. */
export interface ChatMessage {
  role: "system" | "user" | "assistant";
  content: Content | Content[];
}

/** How a model is to answer. */
export interface ChatOptions {
  /** By default, {@link LlmGateway.defaultModel}. */
  model?: string;
  /** By default the operator's limit, which also caps it. */
  maxOutputTokens?: number;
  temperature?: number;
}

/** A model's whole answer. The caller has already been charged for it. */
export interface ChatReply {
  text: string;
  model: string;
  /** The provider's word, such as "stop" or "length". */
  finishReason: string;
  inputTokens: number;
  outputTokens: number;
}

/** The models that the operator grants the plugin. A failure is thrown as a ToolError. */
export interface LlmGateway {
  /** What is used if no model is named; empty if the plugin is granted none. */
  readonly defaultModel: string;
  /** The whole answer. A string is one message from the user. */
  chat(messages: string | ChatMessage[], options?: ChatOptions): Promise<ChatReply>;
  /** The answer's text as it is written. */
  stream(messages: string | ChatMessage[], options?: ChatOptions): AsyncGenerator<string, void>;
}

/** Sends one request to a gateway. The test helper supplies its own. */
export type Chat = (
  access: LlmAccess,
  request: ChatRequest,
  signal: AbortSignal,
) => AsyncIterable<ChatResponse>;

export function createGateway(access: LlmAccess | undefined, send: Chat, signal: AbortSignal): LlmGateway {
  async function* answer(messages: string | ChatMessage[], options: ChatOptions = {}) {
    if (!access) {
      throw new ToolError("This plugin may not call a model.", {
        code: "no_gateway",
        suggestion: 'The operator can grant it one, with llm = { models = ["..."] } in its settings.',
      });
    }
    const turns = typeof messages === "string" ? [{ role: "user", content: messages }] : messages;
    const request = create(ChatRequestSchema, {
      ...options,
      messages: turns.map(({ role, content }) => ({ role, content: [content].flat().map(encoding.block) })),
    });
    for await (const { event } of send(access, request, signal)) {
      if (event.case === "error") throw encoding.readError(event.value);
      if (event.case === "done") return event.value;
      if (event.case === "text" && event.value) yield event.value;
    }
    throw new ToolError("The gateway broke off its answer.", { code: "llm_unavailable", retryable: true });
  }

  return {
    defaultModel: access?.defaultModel ?? "",

    async chat(messages, options) {
      const pieces = answer(messages, options);
      let text = "";
      let next = await pieces.next();
      while (!next.done) {
        text += next.value;
        next = await pieces.next();
      }
      const { model, finishReason, usage } = next.value;
      const inputTokens = Number(usage?.inputTokens ?? 0);
      const outputTokens = Number(usage?.outputTokens ?? 0);
      return { text, model, finishReason, inputTokens, outputTokens };
    },

    async *stream(messages, options) {
      yield* answer(messages, options);
    },
  };
}
