// OTLP export of traces and metrics, turned on by the standard OTEL_* variables.
//
// The SDK and its exporters are slow to load, so they are loaded only for a signal that is on.

import { metrics } from "@opentelemetry/api";

import { log } from "../log.js";

type Protocol = "grpc" | "http/protobuf";

export interface Provider {
  shutdown(): Promise<void>;
}

/** A bad setting is logged and leaves its signal off: telemetry never stops a start. */
export async function startExport(serviceName: string): Promise<Provider[]> {
  if (setting("OTEL_SDK_DISABLED").toLowerCase() === "true") return [];
  const providers: Provider[] = [];
  for (const [signal, install] of Object.entries({ TRACES: installTraces, METRICS: installMetrics })) {
    try {
      const protocol = protocolOf(signal);
      if (protocol) providers.push(await install(protocol, serviceName));
    } catch (error) {
      log.warn(`${signal.toLowerCase()} are not exported`, { error: (error as Error).message });
    }
  }
  return providers;
}

/** The first of these variables that is not empty. */
function setting(...names: string[]): string {
  return names.map((name) => process.env[name]?.trim()).find(Boolean) ?? "";
}

/** A signal is on if it has an endpoint or its exporter is "otlp". */
function protocolOf(signal: string): Protocol | undefined {
  const exporters = setting(`OTEL_${signal}_EXPORTER`).toLowerCase();
  const endpoint = setting(`OTEL_EXPORTER_OTLP_${signal}_ENDPOINT`, "OTEL_EXPORTER_OTLP_ENDPOINT");
  if (exporters === "none" || !(exporters || endpoint)) return undefined;
  if (exporters && !exporters.split(",").some((name) => name.trim() === "otlp")) {
    throw new Error(`OTEL_${signal}_EXPORTER is "${exporters}"; use "otlp" or "none"`);
  }
  const protocol = setting(`OTEL_EXPORTER_OTLP_${signal}_PROTOCOL`, "OTEL_EXPORTER_OTLP_PROTOCOL");
  if (protocol === "grpc" || protocol === "http/protobuf") return protocol;
  if (protocol) throw new Error(`the OTLP protocol is "${protocol}"; use "grpc" or "http/protobuf"`);
  return "http/protobuf";
}

/** OTEL_SERVICE_NAME wins over the plugin's name. */
async function resource(serviceName: string) {
  const { defaultResource, detectResources, envDetector, resourceFromAttributes } = await import(
    "@opentelemetry/resources"
  );
  return defaultResource()
    .merge(resourceFromAttributes({ "service.name": serviceName }))
    .merge(detectResources({ detectors: [envDetector] }));
}

async function installTraces(protocol: Protocol, serviceName: string): Promise<Provider> {
  const { BatchSpanProcessor, NodeTracerProvider } = await import("@opentelemetry/sdk-trace-node");
  const { OTLPTraceExporter } =
    protocol === "grpc"
      ? await import("@opentelemetry/exporter-trace-otlp-grpc")
      : await import("@opentelemetry/exporter-trace-otlp-proto");
  const provider = new NodeTracerProvider({
    resource: await resource(serviceName),
    spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
  });
  provider.register();
  return provider;
}

async function installMetrics(protocol: Protocol, serviceName: string): Promise<Provider> {
  const { MeterProvider, PeriodicExportingMetricReader } = await import("@opentelemetry/sdk-metrics");
  const { OTLPMetricExporter } =
    protocol === "grpc"
      ? await import("@opentelemetry/exporter-metrics-otlp-grpc")
      : await import("@opentelemetry/exporter-metrics-otlp-proto");
  const interval = Number(setting("OTEL_METRIC_EXPORT_INTERVAL"));
  const reader = new PeriodicExportingMetricReader({
    exporter: new OTLPMetricExporter(),
    ...(interval > 0 && { exportIntervalMillis: interval }),
  });
  const provider = new MeterProvider({ resource: await resource(serviceName), readers: [reader] });
  metrics.setGlobalMeterProvider(provider);
  return provider;
}
