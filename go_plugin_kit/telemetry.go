package plugbridge

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"
)

const (
	// An exporter retries for many seconds when its collector is down; stopping must not wait for that.
	flushTimeout = 1500 * time.Millisecond
	// These keep a metric's series few and small, even if a tool makes its codes from what callers send.
	maxErrorCodes      = 32
	maxErrorCodeLength = 64

	instrumentationName = "plugbridge_kit"
)

// In seconds, from a quick tool up to a five-minute one. The bridge uses the same.
var durationBuckets = []float64{0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300}

var propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// newLogger writes to stderr at the bridge's level. slog quotes and escapes whatever callers wrote.
func newLogger() *slog.Logger {
	levels := map[string]slog.Level{
		"debug": slog.LevelDebug, "warning": slog.LevelWarn, "error": slog.LevelError, "critical": levelCritical,
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		Level: levels[strings.ToLower(setting("LOG_LEVEL"))], // The zero level is info.
		ReplaceAttr: func(_ []string, field slog.Attr) slog.Attr {
			if field.Key == slog.TimeKey && field.Value.Kind() == slog.KindTime {
				field.Value = slog.TimeValue(field.Value.Time().UTC())
			}
			if field.Key == slog.LevelKey && field.Value.Any() == slog.LevelWarn {
				field.Value = slog.StringValue("WARNING")
			}
			return field
		},
	}))
}

// telemetry gives each call a span and a measured duration, through the global providers.
type telemetry struct {
	plugin   string
	tracer   trace.Tracer
	duration metric.Float64Histogram

	mu         sync.Mutex
	errorCodes []string
}

func newTelemetry(plugin string) *telemetry {
	duration, err := otel.Meter(instrumentationName).Float64Histogram("plugbridge.plugin.call.duration",
		metric.WithUnit("s"),
		metric.WithDescription("How long a plugin's handler ran."),
		metric.WithExplicitBucketBoundaries(durationBuckets...))
	if err != nil {
		otel.Handle(err)
	}
	return &telemetry{plugin: plugin, tracer: otel.Tracer(instrumentationName), duration: duration}
}

func (t *telemetry) startSpan(ctx context.Context, key targetKey, caller Caller) (context.Context, trace.Span) {
	carrier := propagation.MapCarrier{}
	for _, name := range propagator.Fields() {
		carrier[name] = strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",")
	}
	attributes := slices.DeleteFunc([]attribute.KeyValue{
		attribute.String("tenant.id", caller.TenantID),
		attribute.String("user.id", caller.UserID),
		attribute.String("llm.session.id", caller.SessionID),
		attribute.String("plugbridge.correlation_id", caller.CorrelationID),
	}, func(pair attribute.KeyValue) bool { return pair.Value.AsString() == "" })
	return t.tracer.Start(propagator.Extract(ctx, carrier), "plugin."+t.plugin+"."+key.kind+"."+key.name,
		trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(attributes...))
}

// record puts the outcome on the span and in the histogram. Messages stay out: they quote arguments.
func (t *telemetry) record(ctx context.Context, key targetKey, outcome string, failed bool, took time.Duration) {
	span := trace.SpanFromContext(ctx)
	span.SetAttributes(attribute.String("plugbridge.outcome", outcome))
	if failed {
		span.SetAttributes(attribute.String("error.type", outcome))
		span.SetStatus(codes.Error, outcome)
		outcome = t.errorLabel(outcome)
	}
	t.duration.Record(ctx, took.Seconds(), metric.WithAttributes(
		attribute.String("plugin", t.plugin),
		attribute.String("kind", key.kind),
		attribute.String("name", key.name),
		attribute.String("outcome", outcome)))
}

func (t *telemetry) errorLabel(code string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.errorCodes, code) {
		if len(t.errorCodes) >= maxErrorCodes || len(code) > maxErrorCodeLength {
			return "other"
		}
		t.errorCodes = append(t.errorCodes, code)
	}
	return code
}

type provider interface{ Shutdown(context.Context) error }

// exportTelemetry installs global providers for the signals that the OTEL_* variables turn on.
// A bad setting is logged and leaves its signal off: telemetry never stops a start.
func exportTelemetry(plugin string, log *slog.Logger) (flush func()) {
	var providers []provider
	installers := map[string]func(string, *resource.Resource) (provider, error){
		"TRACES": installTraces, "METRICS": installMetrics,
	}
	for signal, install := range installers {
		protocol, err := exportProtocol(signal)
		if protocol != "" {
			// The environment comes second, so OTEL_SERVICE_NAME wins. Without schema URLs a merge cannot fail.
			service, _ := resource.Merge(
				resource.NewSchemaless(attribute.String("service.name", plugin)), resource.Environment())
			var installed provider
			if installed, err = install(protocol, service); err == nil {
				providers = append(providers, installed)
			}
		}
		if err != nil {
			log.Warn(strings.ToLower(signal)+" are not exported", "error", err)
		}
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		var flushing sync.WaitGroup
		for _, installed := range providers {
			flushing.Go(func() {
				if err := installed.Shutdown(ctx); err != nil {
					log.Warn("cannot export the last telemetry", "error", err)
				}
			})
		}
		flushing.Wait()
	}
}

// exportProtocol returns "" for a signal that is off.
func exportProtocol(signal string) (string, error) {
	otlp := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	exporters := strings.ToLower(strings.ReplaceAll(os.Getenv("OTEL_"+signal+"_EXPORTER"), " ", ""))
	protocol := cmp.Or(otlp("PROTOCOL"), "http/protobuf")
	switch {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporters == "none":
		return "", nil
	case exporters == "" && otlp("ENDPOINT") == "":
		return "", nil
	case exporters != "" && !slices.Contains(strings.Split(exporters, ","), "otlp"):
		return "", fmt.Errorf(`OTEL_%s_EXPORTER is %q; use "otlp" or "none"`, signal, exporters)
	case protocol != "grpc" && protocol != "http/protobuf":
		return "", fmt.Errorf(`the OTLP protocol is %q; use "grpc" or "http/protobuf"`, protocol)
	}
	return protocol, nil
}

func installTraces(protocol string, service *resource.Resource) (provider, error) {
	var exporter sdktrace.SpanExporter
	var err error
	if protocol == "grpc" {
		exporter, err = otlptracegrpc.New(context.Background())
	} else {
		exporter, err = otlptracehttp.New(context.Background())
	}
	if err != nil {
		return nil, err
	}
	traces := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	otel.SetTracerProvider(traces)
	otel.SetTextMapPropagator(propagator) // For the instrumented libraries that a handler uses.
	return traces, nil
}

func installMetrics(protocol string, service *resource.Resource) (provider, error) {
	var exporter sdkmetric.Exporter
	var err error
	if protocol == "grpc" {
		exporter, err = otlpmetricgrpc.New(context.Background())
	} else {
		exporter, err = otlpmetrichttp.New(context.Background())
	}
	if err != nil {
		return nil, err
	}
	metrics := sdkmetric.NewMeterProvider(
		sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)), sdkmetric.WithResource(service))
	otel.SetMeterProvider(metrics)
	return metrics, nil
}
