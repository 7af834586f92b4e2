package plugbridge.kit;

/**
 * One turn of a prompt, or of a conversation with a model.
 *
 * @param role who speaks
 * @param content what is said
 */
public record Message(Role role, Content content) {
  /** Text from the person. */
  public static Message user(String text) {
    return new Message(Role.USER, Content.text(text));
  }

  /** Text from the model. */
  public static Message assistant(String text) {
    return new Message(Role.ASSISTANT, Content.text(text));
  }
}
