package plugbridge.kit;

import io.grpc.Context;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.util.Iterator;
import plugbridge.v1.ChatDone;
import plugbridge.v1.ChatResponse;
import plugbridge.v1.LlmAccess;
import plugbridge.v1.Usage;

/**
 * Calls a model through the bridge, which holds the key and charges the caller. A failure is a
 * {@link ToolException}, and a spent budget is a {@link BudgetExceededException}.
 */
public final class LlmGateway {
  /** Takes the pieces of an answer. {@code ctx::chunk} is one. */
  @FunctionalInterface
  public interface Listener {
    /** Takes the next piece. */
    void onText(String text) throws InterruptedException;
  }

  /** Sends one request. The test helper has its own. */
  interface Transport {
    Iterator<ChatResponse> chat(LlmAccess access, plugbridge.v1.ChatRequest request);
  }

  private final Call call;
  private final Transport transport;

  LlmGateway(Call call, Transport transport) {
    this.call = call;
    this.transport = transport;
  }

  /** The model that a request naming none gets; "" if the plugin is granted none. */
  public String defaultModel() {
    return call.request.getLlm().getDefaultModel();
  }

  /** Waits for the whole answer. */
  public ChatReply chat(ChatRequest request) throws InterruptedException {
    return stream(request, text -> {});
  }

  /** Passes the answer to the listener as it is written, and then returns the whole. */
  public ChatReply stream(ChatRequest request, Listener listener) throws InterruptedException {
    if (!call.request.hasLlm()) {
      throw new ToolException("no_gateway", "This plugin may not call a model.")
          .suggestion(
              "The operator can grant it one, with llm = { models = [\"...\"] } in its settings.");
    }
    // Cancelling this context ends the RPC, so that the model stops if the listener throws.
    Context.CancellableContext rpc = Context.current().withCancellation();
    Context outer = rpc.attach();
    try {
      return read(transport.chat(call.request.getLlm(), request.wire), listener);
    } catch (StatusRuntimeException e) {
      if (Thread.interrupted() || call.isCancelled()) {
        throw new InterruptedException("The call has ended.");
      }
      Status status = e.getStatus();
      boolean lost = status.getCode() == Status.Code.UNAVAILABLE;
      String message = "The gateway answered " + status.getCode() + ": " + status.getDescription();
      throw new ToolException(lost ? "llm_unavailable" : "llm_refused", message).retryable(lost);
    } finally {
      rpc.detachAndCancel(outer, null);
    }
  }

  private static ChatReply read(Iterator<ChatResponse> events, Listener listener)
      throws InterruptedException {
    var text = new StringBuilder();
    while (events.hasNext()) {
      ChatResponse event = events.next();
      if (event.hasError()) {
        throw ToolException.from(event.getError());
      }
      if (event.hasDone()) {
        ChatDone done = event.getDone();
        Usage usage = done.getUsage();
        return new ChatReply(
            text.toString(),
            done.getModel(),
            done.getFinishReason(),
            usage.getInputTokens(),
            usage.getOutputTokens());
      }
      if (!event.getText().isEmpty()) {
        text.append(event.getText());
        listener.onText(event.getText());
      }
    }
    throw new ToolException("llm_unavailable", "The gateway broke off its answer.").retryable(true);
  }
}
