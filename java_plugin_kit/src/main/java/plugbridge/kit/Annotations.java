package plugbridge.kit;

import java.time.Instant;
import java.util.List;

/**
 * Hints that tell a client how to use some content or a resource. Each may be null.
 *
 * @param audience who it is meant for
 * @param priority from 0, entirely optional, to 1, required
 * @param lastModified when it last changed
 */
public record Annotations(List<Role> audience, Double priority, Instant lastModified) {
  /** Checks the priority. */
  public Annotations {
    if (priority != null && !(priority >= 0 && priority <= 1)) {
      throw new IllegalArgumentException("A priority must be from 0 to 1, not " + priority);
    }
  }

  plugbridge.v1.Annotations wire() {
    var wire = plugbridge.v1.Annotations.newBuilder();
    if (audience != null) {
      audience.forEach(role -> wire.addAudience(role.wire()));
    }
    if (priority != null) {
      wire.setPriority(priority);
    }
    if (lastModified != null) {
      wire.setLastModified(lastModified.toString());
    }
    return wire.build();
  }
}
