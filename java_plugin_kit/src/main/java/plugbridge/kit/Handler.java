package plugbridge.kit;

/**
 * Runs one call, on a thread of its own. A cancel or the deadline interrupts that thread.
 *
 * @param <A> the arguments, usually a record
 * @param <R> the result
 */
@FunctionalInterface
public interface Handler<A, R> {
  /**
   * Returns a String, a {@link Content}, a list of those, a {@link Result}, or any other value as
   * JSON. Null means that the chunks, if any, are the result. A prompt may also return {@link
   * Message}s, and a resource {@code byte[]}.
   *
   * @throws Exception whose message reaches the model. A {@link ToolException} has its own code, a
   *     checked exception is a "tool_error", and anything else is a bug, with the code "internal".
   */
  R handle(CallContext ctx, A arguments) throws Exception;

  /** A handler that takes no arguments. */
  @FunctionalInterface
  interface NoArguments {
    /** Returns and throws as {@link Handler#handle} does. */
    Object handle(CallContext ctx) throws Exception;
  }
}
