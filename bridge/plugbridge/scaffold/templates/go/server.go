// A plugbridge plugin. This file is the plumbing; the tools and resources are in tools.go.
package main

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "example.com/plugin/gen/plugbridgev1"
)

const (
	maxRequestBytes = 64 << 20
	// A fixed flow-control window spares the pings that gRPC would send to tune it.
	windowBytes = 4 << 20
	// How long Cancel waits for the work to stop before it answers.
	cancelWait = 250 * time.Millisecond
	// The bridge's clock starts first, so at the deadline it drops the RPC a little early by ours.
	deadlineSlack = 50 * time.Millisecond
	// These two together keep the exit within a second of TERM.
	drainWait = 250 * time.Millisecond
	flushWait = 500 * time.Millisecond

	exitUsage = 2
)

// ---- What tools.go uses

// A Handler does the work of one call, alongside other calls. It should return soon after ctx is
// done, which means the deadline, a cancel or TERM. A panic fails only this call, unless it is in
// a goroutine that the handler started.
type Handler func(ctx context.Context, call *Call) (*pb.CallResult, error)

// A Tool is a function that a model can call.
type Tool struct {
	Spec    *pb.Tool
	Handler Handler
}

// A Resource is something that a client can read.
type Resource struct {
	Spec    *pb.Resource
	Handler Handler
}

// An Error is a failure that a model can reason about. Any other error is reported as "internal",
// which counts toward the plugin's circuit breaker.
type Error struct {
	Code       string // snake_case
	Message    string
	Suggestion string
	Retryable  bool
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

// A Call is one use of a tool or resource. Do not keep it after the handler has returned.
type Call struct {
	Caller    *pb.Caller
	Variables map[string]string // Those of a resource's URI template.

	arguments string
	events    chan<- *pb.InvokeStreamResponse // Nil unless the call streams.
	stop      context.CancelCauseFunc
	ended     chan struct{}
}

// Decode reads a tool's arguments into a struct. Fields that they leave out keep their values.
func (c *Call) Decode(into any) error {
	if !strings.HasPrefix(strings.TrimSpace(c.arguments), "{") {
		return &Error{Code: "invalid_argument", Message: "The arguments must be a JSON object."}
	}
	if err := json.Unmarshal([]byte(c.arguments), into); err != nil {
		return &Error{Code: "invalid_argument", Message: "The arguments are not valid: " + err.Error()}
	}
	return nil
}

// Progress reports how far a streaming tool has come.
func (c *Call) Progress(ctx context.Context, completed, total float64) error {
	progress := &pb.Progress{Completed: completed, Total: &total}
	return c.Send(ctx, &pb.InvokeStreamResponse{Event: &pb.InvokeStreamResponse_Progress{Progress: progress}})
}

// Chunk sends a piece of a streaming tool's text.
func (c *Call) Chunk(ctx context.Context, text string) error {
	chunk := &pb.Chunk{Piece: &pb.Chunk_Text{Text: validUTF8(text)}}
	return c.Send(ctx, &pb.InvokeStreamResponse{Event: &pb.InvokeStreamResponse_Chunk{Chunk: chunk}})
}

// Send streams any event but `done`. It blocks while the client is behind, until ctx is done.
func (c *Call) Send(ctx context.Context, event *pb.InvokeStreamResponse) error {
	switch {
	case c.events == nil:
		return errors.New("only a tool that declares Streaming can send events")
	case event.GetDone() != nil:
		return errors.New("a handler ends its call by returning, not by sending done")
	}
	select {
	case c.events <- event:
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// JSONResult makes a structured result.
func JSONResult(value any) (*pb.CallResult, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return &pb.CallResult{ValueJson: string(text)}, nil
}

// TextResult makes a plain-text result.
func TextResult(text string) *pb.CallResult {
	return &pb.CallResult{Content: []*pb.Content{{Body: &pb.Content_Text{Text: validUTF8(text)}}}}
}

// Protobuf refuses to send a string that is not UTF-8.
func validUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// ---- The service

var (
	errCancelled = &Error{Code: "cancelled", Message: "The call was cancelled."}
	errDeadline  = &Error{Code: "deadline_exceeded", Message: "The call's deadline passed."}
)

type target struct {
	name     string
	spanName string
	handler  Handler
}

type service struct {
	pb.UnimplementedPluginServiceServer

	catalog   *pb.DescribeResponse
	tools     map[string]*target
	resources map[string]*target
	tracer    trace.Tracer // Nil while nothing is exported.

	mu       sync.Mutex
	running  map[string]*Call // By call id, until the work ends, which may be after the RPC has.
	stopping bool
}

func newService(tracer trace.Tracer) *service {
	s := &service{
		catalog:   &pb.DescribeResponse{Name: pluginName, Version: pluginVersion, MaxRequestBytes: maxRequestBytes},
		tools:     map[string]*target{},
		resources: map[string]*target{},
		tracer:    tracer,
		running:   map[string]*Call{},
	}
	for _, t := range tools {
		s.catalog.Tools = append(s.catalog.Tools, t.Spec)
		s.tools[t.Spec.Name] = newTarget("tool", t.Spec.Name, t.Handler)
	}
	for _, r := range resources {
		s.catalog.Resources = append(s.catalog.Resources, r.Spec)
		s.resources[r.Spec.Uri] = newTarget("resource", r.Spec.Uri, r.Handler)
	}
	return s
}

func newTarget(kind, name string, handler Handler) *target {
	return &target{name: name, spanName: "plugin." + pluginName + "." + kind + "." + name, handler: handler}
}

func (s *service) Describe(context.Context, *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	return s.catalog, nil
}

func (s *service) Invoke(ctx context.Context, request *pb.InvokeRequest) (*pb.InvokeResponse, error) {
	return s.run(ctx, request, nil)
}

func (s *service) InvokeStream(request *pb.InvokeStreamRequest, stream pb.PluginService_InvokeStreamServer) error {
	ctx, stop := context.WithCancel(stream.Context())
	defer stop()

	// Cancel cannot interrupt a stream.Send that waits for a slow client, so the work gets a
	// goroutine of its own. The channel has no buffer, which passes the back-pressure on.
	events := make(chan *pb.InvokeStreamResponse)
	ended := make(chan struct{})
	var response *pb.InvokeResponse
	var err error
	go func() {
		defer close(ended)
		response, err = s.run(ctx, request.GetCall(), events)
	}()
	for {
		select {
		case event := <-events:
			if sendErr := stream.Send(event); sendErr != nil {
				stop()
				<-ended
				return sendErr
			}
		case <-ended:
			if err != nil {
				return err
			}
			return stream.Send(&pb.InvokeStreamResponse{Event: &pb.InvokeStreamResponse_Done{Done: response}})
		}
	}
}

func (s *service) Cancel(ctx context.Context, request *pb.CancelRequest) (*pb.CancelResponse, error) {
	s.mu.Lock()
	call := s.running[request.GetCallId()]
	s.mu.Unlock()
	if call == nil {
		return &pb.CancelResponse{}, nil
	}
	if request.GetReason() == pb.CancelReason_CANCEL_REASON_DEADLINE {
		call.stop(errDeadline)
	} else {
		call.stop(errCancelled)
	}
	wait := cancelWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2) // The rest is for the answer to arrive in.
	}
	select {
	case <-call.ended:
		return &pb.CancelResponse{}, nil
	case <-time.After(wait):
		return &pb.CancelResponse{StillRunning: true}, nil
	}
}

// run does one call from start to end. Its error is a gRPC status.
func (s *service) run(
	ctx context.Context, request *pb.InvokeRequest, events chan<- *pb.InvokeStreamResponse,
) (*pb.InvokeResponse, error) {
	var t *target
	if tool := request.GetTool(); tool != nil {
		t = s.tools[tool.Name]
	} else if read := request.GetResource(); read != nil {
		t = s.resources[read.Uri]
	}
	if t == nil {
		return nil, status.Error(codes.Unimplemented, "The plugin has no such tool or resource.")
	}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	call := &Call{
		Caller:    request.GetCaller(),
		Variables: request.GetResource().GetVariables(),
		arguments: request.GetTool().GetArgumentsJson(),
		events:    events,
		stop:      stop,
		ended:     make(chan struct{}),
	}
	s.remember(request.GetCallId(), call)
	defer s.forget(request.GetCallId(), call)

	var span trace.Span = noop.Span{}
	if s.tracer != nil {
		ctx, span = s.startSpan(ctx, t.spanName, call.Caller)
	}
	defer span.End()

	result, err := attempt(ctx, t.handler, call)
	failure := failureOf(ctx, err)
	outcome := "ok"
	if failure != nil {
		outcome = failure.Code
		span.SetStatus(otelcodes.Error, outcome) // Not the message, which may quote the arguments.
	}
	log.Printf("call ended name=%s outcome=%s correlation_id=%q", t.name, outcome, call.Caller.GetCorrelationId())

	switch failure {
	case nil:
		return &pb.InvokeResponse{Outcome: &pb.InvokeResponse_Result{Result: result}}, nil
	case errDeadline:
		return nil, status.Error(codes.DeadlineExceeded, failure.Message)
	}
	return &pb.InvokeResponse{Outcome: &pb.InvokeResponse_Error{Error: &pb.CallError{
		Code:       failure.Code,
		Message:    validUTF8(failure.Message),
		Suggestion: validUTF8(failure.Suggestion),
		Retryable:  failure.Retryable,
	}}}, nil
}

// attempt keeps a handler's panic from ending the process.
func attempt(ctx context.Context, handler Handler, call *Call) (result *pb.CallResult, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			log.Printf("panic: %v\n%s", cause, debug.Stack())
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return handler(ctx, call)
}

// failureOf returns nil if the call succeeded. One that was stopped has failed whatever its
// handler returned, which may be half a result.
func failureOf(ctx context.Context, err error) *Error {
	if ctx.Err() != nil {
		if cause, ok := errors.AsType[*Error](context.Cause(ctx)); ok {
			return cause
		}
		// At the deadline gRPC may cancel the context before it expires, so ask the clock.
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < deadlineSlack {
			return errDeadline
		}
		return errCancelled
	}
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	return &Error{Code: "internal", Message: fmt.Sprint(err)}
}

func (s *service) remember(id string, call *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[id] = call
	if s.stopping {
		call.stop(errCancelled)
	}
}

func (s *service) forget(id string, call *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[id] == call {
		delete(s.running, id)
	}
	close(call.ended)
}

func (s *service) stopCalls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopping = true
	for _, call := range s.running {
		call.stop(errCancelled)
	}
}

// ---- Tracing

// setUpTracing returns a nil tracer unless there is somewhere to export to.
func setUpTracing(ctx context.Context) (tracer trace.Tracer, flush func(), err error) {
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") == "" {
		return nil, func() {}, nil
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, nil, err
	}
	name := attribute.String("service.name", cmp.Or(os.Getenv("OTEL_SERVICE_NAME"), pluginName))
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(exporter),
		sdktrace.WithResource(resource.NewSchemaless(name)),
	)
	// Instrumented libraries that a handler uses look for these two.
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))

	return provider.Tracer(pluginName), func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushWait)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Printf("cannot export the last spans: %v", err)
		}
	}, nil
}

func (s *service) startSpan(ctx context.Context, name string, caller *pb.Caller) (context.Context, trace.Span) {
	propagator := otel.GetTextMapPropagator()
	carrier := propagation.MapCarrier{}
	for _, key := range propagator.Fields() {
		carrier[key] = strings.Join(metadata.ValueFromIncomingContext(ctx, key), ",")
	}
	return s.tracer.Start(propagator.Extract(ctx, carrier), name,
		trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(
			attribute.String("tenant.id", caller.GetTenantId()),
			attribute.String("user.id", caller.GetUserId()),
			attribute.String("llm.session.id", caller.GetSessionId()),
		),
	)
}

// ---- The process

func main() {
	log.SetFlags(0) // The bridge's log adds the time.
	network, address, err := parseAddress(os.Getenv("PLUGBRIDGE_ADDRESS"))
	if err != nil {
		log.Print(err)
		os.Exit(exitUsage)
	}
	if err := serve(network, address); err != nil {
		log.Fatal(err)
	}
}

func parseAddress(address string) (network, location string, err error) {
	if address == "" {
		return "", "", errors.New("PLUGBRIDGE_ADDRESS is not set. Let the bridge start this plugin " +
			"(plugbridge list), or set it to unix:/path or 127.0.0.1:PORT")
	}
	if path, ok := strings.CutPrefix(address, "unix:"); ok && path != "" {
		return "unix", path, nil
	}
	location = address
	if port, ok := strings.CutPrefix(address, "localhost:"); ok {
		location = "127.0.0.1:" + port
	}
	// A plugin believes what it is told about its caller, so it serves only this machine.
	if parsed, err := netip.ParseAddrPort(location); err == nil && parsed.Addr().IsLoopback() && parsed.Port() != 0 {
		return "tcp", location, nil
	}
	return "", "", fmt.Errorf(
		"PLUGBRIDGE_ADDRESS is %q; it must be unix:/path or a loopback address such as 127.0.0.1:50051", address)
}

func serve(network, address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	tracer, flush, err := setUpTracing(ctx)
	if err != nil {
		return err
	}
	defer flush()

	if network == "unix" {
		removeStaleSocket(address)
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return err
	}
	server := grpc.NewServer(append(requireSecret(os.Getenv("PLUGBRIDGE_SECRET")),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(windowBytes),
		// Reusing goroutines saves growing a stack for each call. Calls beyond these get new ones.
		grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0))),
	)...)
	plugin := newService(tracer)
	pb.RegisterPluginServiceServer(server, plugin)

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	plugin.stopCalls()
	drained := make(chan struct{})
	go func() {
		server.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(drainWait):
	}
	return nil
}

// removeStaleSocket clears away what a killed plugin left, but never a live socket or another file.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		os.Remove(path) // If this fails, Listen says that the address is in use.
	}
}

// requireSecret guards every RPC, unless the secret is empty.
func requireSecret(secret string) []grpc.ServerOption {
	if secret == "" {
		return nil
	}
	want := []byte(secret)
	check := func(ctx context.Context) error {
		got := metadata.ValueFromIncomingContext(ctx, "plugbridge-secret")
		if len(got) != 1 || subtle.ConstantTimeCompare([]byte(got[0]), want) != 1 {
			return status.Error(codes.Unauthenticated, "The plugbridge-secret metadata is missing or wrong.")
		}
		return nil
	}
	unary := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if err := check(ctx); err != nil {
			return nil, err
		}
		return next(ctx, request)
	}
	streaming := func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if err := check(stream.Context()); err != nil {
			return err
		}
		return next(server, stream)
	}
	return []grpc.ServerOption{grpc.UnaryInterceptor(unary), grpc.StreamInterceptor(streaming)}
}
