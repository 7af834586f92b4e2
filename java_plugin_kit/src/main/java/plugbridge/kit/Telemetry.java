package plugbridge.kit;

import io.grpc.Metadata;
import io.opentelemetry.api.GlobalOpenTelemetry;
import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.common.Attributes;
import io.opentelemetry.api.metrics.DoubleHistogram;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanKind;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.propagation.TextMapGetter;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import io.opentelemetry.sdk.autoconfigure.AutoConfiguredOpenTelemetrySdk;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import plugbridge.v1.Caller;

/** A span and a duration for each call, exported if the standard OTEL_* variables say so. */
final class Telemetry {
  private static final String SCOPE = "plugbridge_kit";
  // The bridge's own buckets, in seconds, so that the two histograms can be compared.
  private static final List<Double> BUCKETS =
      List.of(
          0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0);
  // An exporter retries for many seconds when its collector is down; stopping must not wait.
  private static final long FLUSH_MS = 1500;

  private static final TextMapGetter<Metadata> HEADER =
      (headers, name) -> headers.get(Security.key(name));

  private final String plugin;
  private final OpenTelemetry api;
  private final Tracer tracer;
  private final DoubleHistogram duration;

  Telemetry(String plugin, OpenTelemetry api) {
    this.plugin = plugin;
    this.api = api;
    tracer = api.getTracer(SCOPE);
    duration =
        api.getMeter(SCOPE)
            .histogramBuilder("plugbridge.plugin.call.duration")
            .setUnit("s")
            .setDescription("How long a plugin's handler ran.")
            .setExplicitBucketBoundariesAdvice(BUCKETS)
            .build();
  }

  /**
   * Uses the author's own SDK if there is one. A bad setting is logged, and never stops a start.
   */
  static Telemetry configure(String plugin, Map<String, String> environment) {
    String traces = exporter("TRACES", environment);
    String metrics = exporter("METRICS", environment);
    if (GlobalOpenTelemetry.isSet() || (traces.equals("none") && metrics.equals("none"))) {
      return new Telemetry(plugin, GlobalOpenTelemetry.getOrNoop());
    }
    var defaults =
        Map.of(
            "otel.service.name", plugin,
            "otel.exporter.otlp.protocol", "http/protobuf",
            "otel.traces.exporter", traces,
            "otel.metrics.exporter", metrics,
            "otel.logs.exporter", "none");
    try {
      var configured =
          AutoConfiguredOpenTelemetrySdk.builder()
              .addPropertiesSupplier(() -> defaults)
              .disableShutdownHook()
              .setResultAsGlobal()
              .build();
      return new Telemetry(plugin, configured.getOpenTelemetrySdk());
    } catch (RuntimeException e) {
      new Logger().warning("telemetry is not exported", "error", e.getMessage());
      return new Telemetry(plugin, OpenTelemetry.noop());
    }
  }

  /** Starts the call's span, as a child of the bridge's. */
  Span start(Catalog.Target target, Caller caller, Metadata headers) {
    var parent =
        W3CTraceContextPropagator.getInstance()
            .extract(io.opentelemetry.context.Context.root(), headers, HEADER);
    var span =
        tracer
            .spanBuilder(String.join(".", "plugin", plugin, target.kind(), target.name()))
            .setParent(parent)
            .setSpanKind(SpanKind.SERVER);
    var attributes =
        Map.of(
            "tenant.id", caller.getTenantId(),
            "user.id", caller.getUserId(),
            "llm.session.id", caller.getSessionId(),
            "plugbridge.correlation_id", caller.getCorrelationId());
    for (var attribute : attributes.entrySet()) {
      if (!attribute.getValue().isEmpty()) {
        span.setAttribute(attribute.getKey(), attribute.getValue());
      }
    }
    return span.startSpan();
  }

  /** Puts the outcome on the span and in the histogram. Messages stay out: they quote arguments. */
  void record(Span span, Catalog.Target target, String outcome, boolean failed, double seconds) {
    span.setAttribute("plugbridge.outcome", outcome);
    if (failed) {
      span.setAttribute("error.type", outcome).setStatus(StatusCode.ERROR, outcome);
    }
    var labels = Attributes.builder().put("plugin", plugin).put("kind", target.kind());
    duration.record(seconds, labels.put("name", target.name()).put("outcome", outcome).build());
  }

  /** Exports what is pending. */
  void close() {
    if (api instanceof OpenTelemetrySdk sdk) {
      sdk.shutdown().join(FLUSH_MS, TimeUnit.MILLISECONDS);
    }
  }

  /** A signal is on if it has an endpoint or names its exporter. */
  private static String exporter(String signal, Map<String, String> environment) {
    String named = environment.getOrDefault("OTEL_" + signal + "_EXPORTER", "");
    if (!named.isBlank()) {
      return named;
    }
    String endpoints =
        environment.getOrDefault("OTEL_EXPORTER_OTLP_ENDPOINT", "")
            + environment.getOrDefault("OTEL_EXPORTER_OTLP_" + signal + "_ENDPOINT", "");
    return endpoints.isBlank() ? "none" : "otlp";
  }
}
