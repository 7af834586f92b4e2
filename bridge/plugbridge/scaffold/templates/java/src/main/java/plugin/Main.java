package plugin;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.google.gson.JsonParseException;
import com.google.gson.JsonPrimitive;
import com.google.gson.Strictness;
import io.grpc.Context;
import io.grpc.Contexts;
import io.grpc.Deadline;
import io.grpc.Metadata;
import io.grpc.Server;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.Status;
import io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.ServerCallStreamObserver;
import io.grpc.stub.StreamObserver;
import io.netty.channel.ChannelOption;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.nio.NioIoHandler;
import io.netty.channel.socket.nio.NioServerDomainSocketChannel;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.opentelemetry.api.GlobalOpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanKind;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.Scope;
import io.opentelemetry.context.propagation.TextMapGetter;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import io.opentelemetry.sdk.autoconfigure.AutoConfiguredOpenTelemetrySdk;
import java.io.IOException;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.net.UnixDomainSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Function;
import java.util.regex.Pattern;
import plugbridge.v1.CallError;
import plugbridge.v1.CallResult;
import plugbridge.v1.Caller;
import plugbridge.v1.CancelRequest;
import plugbridge.v1.CancelResponse;
import plugbridge.v1.Chunk;
import plugbridge.v1.Content;
import plugbridge.v1.DescribeRequest;
import plugbridge.v1.DescribeResponse;
import plugbridge.v1.InvokeRequest;
import plugbridge.v1.InvokeResponse;
import plugbridge.v1.InvokeStreamRequest;
import plugbridge.v1.InvokeStreamResponse;
import plugbridge.v1.PluginServiceGrpc;
import plugbridge.v1.Progress;
import plugbridge.v1.Resource;
import plugbridge.v1.Tool;

/** The plumbing: the address, the secret, deadlines, Cancel and tracing. */
public final class Main {
  private static final String NAME = "my-plugin";
  private static final String VERSION = "0.1.0";

  private static final int MAX_REQUEST_BYTES = 64 * 1024 * 1024;
  // How long Cancel waits for the work to stop before it answers.
  private static final long CANCEL_WAIT_MS = 200;
  // The bridge's timer starts first, so it drops an RPC just before the deadline passes here.
  private static final long DEADLINE_SLACK_MS = 100;
  // After TERM: the wait for calls, and the limit on that and exporting spans together. The JVM
  // may take 300 ms more, and the whole must stay under a second.
  private static final long DRAIN_MS = 200;
  private static final long SHUTDOWN_MS = 500;
  private static final int EXIT_BAD_ADDRESS = 2;
  // S_IFMT and S_IFSOCK, which the JDK does not name.
  private static final int FILE_TYPE_MASK = 0xF000;
  private static final int SOCKET_FILE_TYPE = 0xC000;

  private static final String CANCELLED = "cancelled";
  private static final String DEADLINE_EXCEEDED = "deadline_exceeded";
  private static final String INVALID_ARGUMENT = "invalid_argument";

  private static final Pattern LOOPBACK =
      Pattern.compile("(localhost|127(?:\\.\\d{1,3}){3}|\\[::1]):([1-9]\\d{0,4})");
  private static final Context.Key<Metadata> HEADERS = Context.key("headers");
  private static final Gson GSON =
      new GsonBuilder()
          .setStrictness(Strictness.STRICT)
          .serializeNulls()
          .disableHtmlEscaping()
          .create();

  private Main() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    // The bridge reads UTF-8, whatever the locale is.
    System.setOut(new PrintStream(System.out, true, UTF_8));
    System.setErr(new PrintStream(System.err, true, UTF_8));

    SocketAddress address = parseAddress(env("PLUGBRIDGE_ADDRESS"));
    if (address == null) {
      System.err.println(
          "Set PLUGBRIDGE_ADDRESS to unix:/path or a loopback host:port, such as 127.0.0.1:50051.");
      System.exit(EXIT_BAD_ADDRESS);
    }
    OpenTelemetrySdk telemetry = startTelemetry();
    var catalog = new Catalog();
    Tools.register(catalog);
    var service = new Service(catalog);

    var loops = new MultiThreadIoEventLoopGroup(NioIoHandler.newFactory());
    Server server =
        serverAt(address, loops)
            .maxInboundMessageSize(MAX_REQUEST_BYTES)
            .intercept(new Gate(env("PLUGBRIDGE_SECRET")))
            .addService(service)
            .build();
    Runtime.getRuntime()
        .addShutdownHook(new Thread(() -> shutDown(server, service, loops, telemetry)));
    try {
      server.start();
    } catch (IOException e) {
      System.err.println("Cannot listen at " + address + ": " + e.getCause());
      System.exit(1);
    }
    server.awaitTermination();
  }

  // ---- What handlers use

  /** Runs one call. Its thread is interrupted when the call is to stop. */
  @FunctionalInterface
  interface Handler {
    CallResult handle(Call call) throws Exception;
  }

  /** A structured result, from a record, a map or anything else that Gson can write. */
  static CallResult json(Object value) {
    return CallResult.newBuilder().setValueJson(GSON.toJson(value)).build();
  }

  /** A plain text result. */
  static CallResult text(String text) {
    return CallResult.newBuilder().addContent(Content.newBuilder().setText(text)).build();
  }

  /** A failure that a model can reason about. Any other exception is reported as "internal". */
  static final class CallException extends RuntimeException {
    private static final long serialVersionUID = 1;
    private final CallError error;

    CallException(String code, String message, String suggestion) {
      this(
          CallError.newBuilder()
              .setCode(code)
              .setMessage(message)
              .setSuggestion(suggestion)
              .build());
    }

    CallException(CallError error) {
      super(error.getMessage());
      this.error = error;
    }
  }

  /** What the plugin offers. */
  static final class Catalog {
    private final Map<String, Target> tools = new HashMap<>();
    private final Map<String, Target> resources = new HashMap<>();
    private final DescribeResponse.Builder description =
        DescribeResponse.newBuilder()
            .setName(NAME)
            .setVersion(VERSION)
            .setMaxRequestBytes(MAX_REQUEST_BYTES);

    void tool(Tool.Builder tool, Handler handler) {
      add(tools, new Target("tool", tool.getName(), tool.getStreaming(), handler));
      description.addTools(tool);
    }

    void resource(Resource.Builder resource, Handler handler) {
      add(resources, new Target("resource", resource.getUri(), false, handler));
      description.addResources(resource);
    }

    private static void add(Map<String, Target> targets, Target target) {
      if (targets.putIfAbsent(target.name(), target) != null) {
        throw new IllegalArgumentException("Duplicate " + target.kind() + ": " + target.name());
      }
    }

    private Target find(InvokeRequest request) {
      return switch (request.getTargetCase()) {
        case TOOL -> tools.get(request.getTool().getName());
        case RESOURCE -> resources.get(request.getResource().getUri());
        default -> null;
      };
    }
  }

  /** One running call, as its handler sees it. */
  static final class Call {
    private final InvokeRequest request;
    private final ServerCallStreamObserver<InvokeStreamResponse> stream; // Null if unary.
    private final CompletableFuture<Void> ended = new CompletableFuture<>();
    private JsonObject arguments = new JsonObject();
    private Thread thread;
    private volatile String stopCode;

    private Call(InvokeRequest request, ServerCallStreamObserver<InvokeStreamResponse> stream) {
      this.request = request;
      this.stream = stream;
    }

    Caller caller() {
      return request.getCaller();
    }

    /** Work that never blocks, or blocks where an interrupt cannot reach, should poll this. */
    boolean isCancelled() {
      return stopCode != null;
    }

    /** The values of a resource template's variables. */
    Map<String, String> variables() {
      return request.getResource().getVariablesMap();
    }

    /** A tool's arguments. The bridge has checked them, but has not filled in defaults. */
    JsonObject arguments() {
      return arguments;
    }

    /** An exact integer argument; Gson's getAsLong would round or wrap without a word. */
    long integer(String name) {
      try {
        if (arguments.get(name) instanceof JsonPrimitive value && value.isNumber()) {
          return value.getAsBigDecimal().longValueExact();
        }
      } catch (ArithmeticException | NumberFormatException e) {
        // Reported below, like any other wrong value.
      }
      throw new CallException(INVALID_ARGUMENT, name + " must be a 64-bit integer.", "");
    }

    long integer(String name, long fallback) {
      return arguments.has(name) ? integer(name) : fallback;
    }

    void progress(double completed, double total) throws InterruptedException {
      var progress = Progress.newBuilder().setCompleted(completed).setTotal(total);
      send(InvokeStreamResponse.newBuilder().setProgress(progress).build());
    }

    void chunk(String text) throws InterruptedException {
      send(InvokeStreamResponse.newBuilder().setChunk(Chunk.newBuilder().setText(text)).build());
    }

    /** Sends any event but `done`. Waits for a slow reader, as gRPC would buffer without limit. */
    synchronized void send(InvokeStreamResponse event) throws InterruptedException {
      if (stream == null) {
        throw new IllegalStateException("Only a tool with setStreaming(true) can send events.");
      }
      while (!isCancelled() && !stream.isReady()) {
        wait();
      }
      if (isCancelled()) {
        throw new InterruptedException();
      }
      stream.onNext(event);
    }

    private synchronized void wake() {
      notifyAll();
    }

    private synchronized void stop(String code) {
      if (stopCode == null) {
        stopCode = code;
        if (thread != null) {
          thread.interrupt();
        }
        notifyAll();
      }
    }

    private synchronized void attach() throws InterruptedException {
      if (isCancelled()) {
        throw new InterruptedException();
      }
      thread = Thread.currentThread();
    }

    /** Threads are reused, so a late stop must not interrupt another call. */
    private synchronized void detach() {
      thread = null;
      Thread.interrupted();
    }

    private InvokeResponse run(Handler handler) {
      try {
        attach();
        if (request.hasTool()) {
          arguments = parseArguments(request.getTool().getArgumentsJson());
        }
        CallResult result = handler.handle(this);
        if (!isCancelled()) {
          return InvokeResponse.newBuilder().setResult(result).build();
        }
      } catch (CallException e) {
        if (!isCancelled()) {
          return InvokeResponse.newBuilder().setError(e.error).build();
        }
      } catch (Throwable e) { // Even a StackOverflowError must not leave the call unanswered.
        if (!isCancelled()) {
          e.printStackTrace();
          return failure("internal", "The plugin failed; its log has the details.");
        }
      } finally {
        detach();
      }
      return failure(stopCode, "The call was stopped.");
    }
  }

  // ---- The service

  private record Target(String kind, String name, boolean streaming, Handler handler) {}

  private static final class Service extends PluginServiceGrpc.PluginServiceImplBase {
    private final Catalog catalog;
    private final DescribeResponse description;
    private final Set<Call> running = ConcurrentHashMap.newKeySet();
    // Handlers stay off gRPC's threads, where they would hold up their own RPC's callbacks.
    private final ExecutorService workers = Executors.newCachedThreadPool();

    Service(Catalog catalog) {
      this.catalog = catalog;
      this.description = catalog.description.build();
    }

    @Override
    public void describe(DescribeRequest request, StreamObserver<DescribeResponse> response) {
      response.onNext(description);
      response.onCompleted();
    }

    @Override
    public void invoke(InvokeRequest request, StreamObserver<InvokeResponse> response) {
      start(
          new Call(request, null),
          (ServerCallStreamObserver<InvokeResponse>) response,
          done -> done);
    }

    @Override
    public void invokeStream(
        InvokeStreamRequest request, StreamObserver<InvokeStreamResponse> response) {
      var stream = (ServerCallStreamObserver<InvokeStreamResponse>) response;
      var call = new Call(request.getCall(), stream);
      stream.setOnReadyHandler(call::wake);
      start(call, stream, done -> InvokeStreamResponse.newBuilder().setDone(done).build());
    }

    @Override
    public void cancel(CancelRequest request, StreamObserver<CancelResponse> response) {
      var calls =
          running.stream()
              .filter(call -> call.request.getCallId().equals(request.getCallId()))
              .toList();
      calls.forEach(call -> call.stop(CANCELLED));
      Deadline deadline = Context.current().getDeadline();
      // Half of what remains, so that the answer still arrives in time.
      long waitMs =
          deadline == null
              ? CANCEL_WAIT_MS
              : Math.min(CANCEL_WAIT_MS, deadline.timeRemaining(MILLISECONDS) / 2);
      CompletableFuture.allOf(
              calls.stream().map(call -> call.ended).toArray(CompletableFuture[]::new))
          .thenApply(ended -> false)
          .completeOnTimeout(true, waitMs, MILLISECONDS)
          .thenAccept(
              stillRunning -> {
                response.onNext(CancelResponse.newBuilder().setStillRunning(stillRunning).build());
                response.onCompleted();
              });
    }

    private <T> void start(
        Call call, ServerCallStreamObserver<T> response, Function<InvokeResponse, T> wrap) {
      Target target = catalog.find(call.request);
      if (target == null || (target.streaming() && call.stream == null)) {
        String why = target == null ? "No such target." : "Call this tool through InvokeStream.";
        response.onError(Status.UNIMPLEMENTED.withDescription(why).asException());
        return;
      }
      Context context = Context.current();
      Deadline deadline = context.getDeadline();
      response.setOnCancelHandler(
          () -> {
            boolean late =
                deadline != null && deadline.timeRemaining(MILLISECONDS) < DEADLINE_SLACK_MS;
            call.stop(late ? DEADLINE_EXCEEDED : CANCELLED);
          });
      running.add(call);
      // With the RPC's context, gRPC calls that the handler makes inherit its deadline.
      workers.execute(
          context.wrap(
              () -> {
                InvokeResponse done = work(call, target);
                if (DEADLINE_EXCEEDED.equals(call.stopCode)) {
                  response.onError(Status.DEADLINE_EXCEEDED.asException());
                } else {
                  response.onNext(wrap.apply(done));
                  response.onCompleted();
                }
              }));
    }

    private InvokeResponse work(Call call, Target target) {
      Span span = startSpan(target, call.caller());
      try (Scope scope = span.makeCurrent()) {
        InvokeResponse done = call.run(target.handler());
        String outcome = done.hasError() ? done.getError().getCode() : "ok";
        if (done.hasError()) {
          span.setStatus(StatusCode.ERROR, outcome).setAttribute("error.type", outcome);
        }
        // One write, so that lines from concurrent calls do not mix.
        System.err.print(
            "call ended name=%s outcome=%s correlation_id=%s\n"
                .formatted(target.name(), outcome, GSON.toJson(call.caller().getCorrelationId())));
        return done;
      } finally {
        span.end();
        running.remove(call);
        call.ended.complete(null);
      }
    }
  }

  private static JsonObject parseArguments(String json) {
    try {
      JsonObject arguments = GSON.fromJson(json, JsonObject.class);
      if (arguments != null) {
        return arguments;
      }
    } catch (JsonParseException e) {
      // Reported below, like an empty text.
    }
    throw new CallException(INVALID_ARGUMENT, "The arguments must be a JSON object.", "");
  }

  private static InvokeResponse failure(String code, String message) {
    return InvokeResponse.newBuilder()
        .setError(CallError.newBuilder().setCode(code).setMessage(message))
        .build();
  }

  /** Checks the secret on every RPC, and keeps the metadata for tracing. */
  private record Gate(String secret) implements ServerInterceptor {
    @Override
    public <Q, R> ServerCall.Listener<Q> interceptCall(
        ServerCall<Q, R> call, Metadata headers, ServerCallHandler<Q, R> next) {
      if (!admits(header(headers, "plugbridge-secret"))) {
        call.close(
            Status.UNAUTHENTICATED.withDescription("Wrong or missing secret."), new Metadata());
        return new ServerCall.Listener<>() {};
      }
      return Contexts.interceptCall(
          Context.current().withValue(HEADERS, headers), call, headers, next);
    }

    private boolean admits(String given) {
      // isEqual takes the same time wherever the two differ.
      return secret.isEmpty()
          || (given != null
              && MessageDigest.isEqual(given.getBytes(UTF_8), secret.getBytes(UTF_8)));
    }
  }

  private static String header(Metadata headers, String name) {
    return headers.get(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER));
  }

  // ---- Tracing

  private static OpenTelemetrySdk startTelemetry() {
    if (env("OTEL_EXPORTER_OTLP_ENDPOINT").isEmpty()) {
      return OpenTelemetrySdk.builder().buildAndRegisterGlobal();
    }
    return AutoConfiguredOpenTelemetrySdk.builder()
        .addPropertiesSupplier(
            () ->
                Map.of(
                    "otel.service.name", NAME,
                    "otel.exporter.otlp.protocol", "http/protobuf",
                    "otel.metrics.exporter", "none",
                    "otel.logs.exporter", "none"))
        .disableShutdownHook() // It would wait ten seconds for a collector that is down.
        .setResultAsGlobal()
        .build()
        .getOpenTelemetrySdk();
  }

  private static Span startSpan(Target target, Caller caller) {
    var parent =
        W3CTraceContextPropagator.getInstance()
            .extract(io.opentelemetry.context.Context.root(), HEADERS.get(), new HeaderGetter());
    return GlobalOpenTelemetry.getTracer("plugin")
        .spanBuilder(String.join(".", "plugin", NAME, target.kind(), target.name()))
        .setParent(parent)
        .setSpanKind(SpanKind.SERVER)
        .setAttribute("tenant.id", caller.getTenantId())
        .setAttribute("user.id", caller.getUserId())
        .setAttribute("llm.session.id", caller.getSessionId())
        .startSpan();
  }

  private static final class HeaderGetter implements TextMapGetter<Metadata> {
    @Override
    public Iterable<String> keys(Metadata headers) {
      return headers.keys();
    }

    @Override
    public String get(Metadata headers, String name) {
      return header(headers, name);
    }
  }

  // ---- Starting and stopping

  private static String env(String name) {
    return System.getenv().getOrDefault(name, "");
  }

  /** Null unless it is a socket's path or a loopback port, because nothing here is encrypted. */
  private static SocketAddress parseAddress(String text) {
    try {
      if (text.startsWith("unix:/")) {
        return UnixDomainSocketAddress.of(text.substring("unix:".length()));
      }
      var match = LOOPBACK.matcher(text);
      if (!match.matches()) {
        return null;
      }
      var address = new InetSocketAddress(match.group(1), Integer.parseInt(match.group(2)));
      return !address.isUnresolved() && address.getAddress().isLoopbackAddress() ? address : null;
    } catch (IllegalArgumentException e) {
      return null;
    }
  }

  /** Uses the JDK's own Unix sockets, so no system needs a native library. */
  private static NettyServerBuilder serverAt(SocketAddress address, EventLoopGroup loops)
      throws IOException {
    var builder =
        NettyServerBuilder.forAddress(address)
            .bossEventLoopGroup(loops)
            .workerEventLoopGroup(loops);
    if (!(address instanceof UnixDomainSocketAddress unix)) {
      return builder.channelType(NioServerSocketChannel.class);
    }
    // A plugin that was killed leaves its socket behind, and binding would fail.
    Path path = unix.getPath();
    if (Files.exists(path)
        && ((int) Files.getAttribute(path, "unix:mode") & FILE_TYPE_MASK) == SOCKET_FILE_TYPE) {
      Files.delete(path);
    }
    return builder
        .channelType(NioServerDomainSocketChannel.class)
        .withChildOption(ChannelOption.SO_KEEPALIVE, null); // Else Netty warns on each connection.
  }

  private static void shutDown(
      Server server, Service service, EventLoopGroup loops, OpenTelemetrySdk telemetry) {
    Deadline limit = Deadline.after(SHUTDOWN_MS, MILLISECONDS);
    server.shutdown();
    service.running.forEach(call -> call.stop(CANCELLED));
    service.workers.shutdown();
    try {
      service.workers.awaitTermination(DRAIN_MS, MILLISECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    // A thread left waiting on a socket delays the JVM's exit.
    loops.shutdownGracefully(0, DRAIN_MS, MILLISECONDS);
    telemetry.shutdown().join(limit.timeRemaining(NANOSECONDS), NANOSECONDS);
  }
}
