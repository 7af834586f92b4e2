// A span and a duration for each call. OpenTelemetry's API does nothing until an SDK is loaded.

import { metrics, propagation, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";

import type * as pb from "./generated/plugin_pb.js";
import type { Target } from "./targets.js";

export type TraceHeaders = Record<string, unknown>;

const SCOPE = "plugbridge_kit";
const TRACEPARENT = /^[0-9a-f]{2}-([0-9a-f]{32})-/;
// The SDK's default buckets suit milliseconds. These cover a quick tool up to a five-minute one, in seconds.
const DURATION_BUCKETS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];
// These bound a metric's series, even if a tool makes its error codes from what callers send.
const MAX_CODES = 32;
const MAX_CODE_LENGTH = 64;

export class Telemetry {
  readonly #codes = new Set(["ok", "input_required"]);
  readonly #tracer = trace.getTracer(SCOPE);
  readonly #duration = metrics.getMeter(SCOPE).createHistogram("plugbridge.plugin.call.duration", {
    unit: "s",
    description: "How long a plugin's handler ran.",
    advice: { explicitBucketBoundaries: DURATION_BUCKETS },
  });

  constructor(private readonly plugin: string) {}

  static outcome({ outcome }: pb.InvokeResponse): string {
    if (outcome.case === "error") return outcome.value.code;
    return outcome.case === "inputRequired" ? "input_required" : "ok";
  }

  /** Runs `work` in the call's span. Error messages stay out of the span, since they quote arguments. */
  observe(
    { kind, name }: Target,
    caller: pb.Caller | undefined,
    headers: TraceHeaders,
    work: (traceId: string | undefined) => Promise<pb.InvokeResponse>,
  ): Promise<void> {
    const attributes = {
      "tenant.id": caller?.tenantId || undefined,
      "user.id": caller?.userId || undefined,
      "llm.session.id": caller?.sessionId || undefined,
      "plugbridge.correlation_id": caller?.correlationId || undefined,
    };
    const options = { kind: SpanKind.SERVER, attributes };
    const parent = propagation.extract(ROOT_CONTEXT, headers);
    return this.#tracer.startActiveSpan(
      `plugin.${this.plugin}.${kind}.${name}`,
      options,
      parent,
      async (span) => {
        const started = performance.now();
        const inherited = TRACEPARENT.exec(String(headers.traceparent))?.[1];
        const response = await work(span.isRecording() ? span.spanContext().traceId : inherited);
        const outcome = Telemetry.outcome(response);
        span.setAttribute("plugbridge.outcome", outcome);
        if (response.outcome.case === "error") {
          span.setAttribute("error.type", outcome);
          span.setStatus({ code: SpanStatusCode.ERROR, message: outcome });
        }
        span.end();
        const labels = { plugin: this.plugin, kind, name, outcome: this.#label(outcome) };
        this.#duration.record((performance.now() - started) / 1000, labels);
      },
    );
  }

  #label(code: string): string {
    if (this.#codes.size < MAX_CODES && code.length <= MAX_CODE_LENGTH) this.#codes.add(code);
    return this.#codes.has(code) ? code : "other";
  }
}
