package plugbridge.kit;

import java.util.List;
import java.util.Locale;
import plugbridge.v1.ChatMessage;

/** A request to a model. It is immutable: each method returns a changed copy. */
public final class ChatRequest {
  final plugbridge.v1.ChatRequest wire;

  private ChatRequest(plugbridge.v1.ChatRequest.Builder wire) {
    this.wire = wire.build();
  }

  /** One turn of the user's. */
  public static ChatRequest of(String text) {
    return of(List.of(Message.user(text)));
  }

  /** A conversation, of text and images. */
  public static ChatRequest of(List<Message> messages) {
    var wire = plugbridge.v1.ChatRequest.newBuilder();
    for (Message message : messages) {
      wire.addMessagesBuilder()
          .setRole(message.role().name().toLowerCase(Locale.ROOT))
          .addContent(message.content().wire);
    }
    return new ChatRequest(wire);
  }

  /** Puts a system message first. */
  public ChatRequest system(String text) {
    var message = ChatMessage.newBuilder().setRole("system").addContent(Content.text(text).wire);
    return new ChatRequest(wire.toBuilder().addMessages(0, message));
  }

  /** Names one of the models that the plugin is granted, in place of its default. */
  public ChatRequest model(String model) {
    return new ChatRequest(wire.toBuilder().setModel(model));
  }

  /** Limits the answer. This much is held from the caller's budget until it is complete. */
  public ChatRequest maxOutputTokens(int tokens) {
    Wire.unsigned(tokens, "A count of tokens");
    return new ChatRequest(wire.toBuilder().setMaxOutputTokens(tokens));
  }

  /** Sets the temperature, in place of the provider's default. */
  public ChatRequest temperature(double temperature) {
    return new ChatRequest(wire.toBuilder().setTemperature(temperature));
  }
}
