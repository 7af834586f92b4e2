package plugbridge.kit;

/** The speaker of a message, or the audience of some content. */
public enum Role {
  /** The person. */
  USER,
  /** The model. */
  ASSISTANT;

  plugbridge.v1.Role wire() {
    return plugbridge.v1.Role.valueOf("ROLE_" + name());
  }
}
