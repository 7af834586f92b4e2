package plugbridge.kit;

import com.nimbusds.jwt.JWTClaimsSet;
import io.grpc.Context;
import io.grpc.Contexts;
import io.grpc.Deadline;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ServerCallStreamObserver;
import io.grpc.stub.StreamObserver;
import java.util.concurrent.TimeUnit;
import plugbridge.v1.CancelRequest;
import plugbridge.v1.CancelResponse;
import plugbridge.v1.DescribeRequest;
import plugbridge.v1.DescribeResponse;
import plugbridge.v1.InvokeRequest;
import plugbridge.v1.InvokeResponse;
import plugbridge.v1.InvokeStreamRequest;
import plugbridge.v1.InvokeStreamResponse;
import plugbridge.v1.PluginServiceGrpc;

/** The contract's four RPCs. As an interceptor, it refuses a stranger before reading a request. */
final class Service extends PluginServiceGrpc.PluginServiceImplBase implements ServerInterceptor {
  // Under a long deadline, or none, Cancel's answer is still prompt.
  private static final long MAX_CANCEL_WAIT_MS = 250;

  private static final Context.Key<Metadata> HEADERS = Context.key("headers");
  private static final Context.Key<JWTClaimsSet> CLAIMS = Context.key("claims");

  private final Catalog catalog;
  private final CallRunner runner;
  private final Security security;

  Service(Catalog catalog, CallRunner runner, Security security) {
    this.catalog = catalog;
    this.runner = runner;
    this.security = security;
  }

  @Override
  public <Q, R> ServerCall.Listener<Q> interceptCall(
      ServerCall<Q, R> rpc, Metadata headers, ServerCallHandler<Q, R> next) {
    JWTClaimsSet claims;
    try {
      claims = security.authenticate(headers);
    } catch (StatusRuntimeException refusal) {
      rpc.close(refusal.getStatus(), new Metadata());
      return new ServerCall.Listener<>() {};
    }
    return Contexts.interceptCall(
        Context.current().withValues(HEADERS, headers, CLAIMS, claims), rpc, headers, next);
  }

  @Override
  public void describe(DescribeRequest request, StreamObserver<DescribeResponse> response) {
    response.onNext(catalog.describe(request.getKnownRevision()));
    response.onCompleted();
  }

  @Override
  public void invoke(InvokeRequest request, StreamObserver<InvokeResponse> response) {
    start(request, new Outbox.Gathered(done -> finish(response, done, done)), response);
  }

  @Override
  public void invokeStream(
      InvokeStreamRequest request, StreamObserver<InvokeStreamResponse> response) {
    var outbox =
        new Outbox.Streamed(
            (ServerCallStreamObserver<InvokeStreamResponse>) response,
            done ->
                finish(response, done, InvokeStreamResponse.newBuilder().setDone(done).build()));
    start(request.getCall(), outbox, response);
  }

  @Override
  public void cancel(CancelRequest request, StreamObserver<CancelResponse> response) {
    long waitMs = MAX_CANCEL_WAIT_MS;
    Deadline deadline = Context.current().getDeadline();
    if (deadline != null) {
      // Half of what remains, so that the answer still arrives in time.
      waitMs = Math.min(waitMs, deadline.timeRemaining(TimeUnit.MILLISECONDS) / 2);
    }
    response.onNext(
        CancelResponse.newBuilder().setStillRunning(runner.cancel(request, waitMs)).build());
    response.onCompleted();
  }

  private void start(InvokeRequest request, Outbox outbox, StreamObserver<?> response) {
    var call = new Call(request, outbox, Context.current().getDeadline());
    // However the RPC ends, dropped or past its deadline, the work stops with it.
    ((ServerCallStreamObserver<?>) response).setOnCancelHandler(() -> call.stop(false));
    try {
      Security.authorize(CLAIMS.get(), request.getCaller());
      runner.start(call, HEADERS.get());
    } catch (StatusRuntimeException refusal) {
      response.onError(refusal);
    }
  }

  private static <T> void finish(StreamObserver<T> response, InvokeResponse done, T message) {
    // As a CallError, a passed deadline would read as the tool's own failure.
    if (done.getError().equals(Call.TIMED_OUT.getError())) {
      response.onError(
          Status.DEADLINE_EXCEEDED.withDescription(done.getError().getMessage()).asException());
    } else {
      response.onNext(message);
      response.onCompleted();
    }
  }
}
