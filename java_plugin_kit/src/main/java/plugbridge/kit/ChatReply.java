package plugbridge.kit;

/**
 * A model's whole answer. The caller has been charged for it.
 *
 * @param text the answer
 * @param model the model, under the name by which it was granted
 * @param finishReason the provider's word, such as "stop" or "length"
 * @param inputTokens the tokens sent to the model
 * @param outputTokens the tokens that it wrote
 */
public record ChatReply(
    String text, String model, String finishReason, long inputTokens, long outputTokens) {}
