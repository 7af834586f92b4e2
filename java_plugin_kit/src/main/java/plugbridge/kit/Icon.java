package plugbridge.kit;

import java.util.Arrays;
import java.util.List;

/** A picture for a client's user interface. It is immutable: each method returns a changed copy. */
public final class Icon {
  private final plugbridge.v1.Icon wire;

  private Icon(plugbridge.v1.Icon.Builder wire) {
    this.wire = wire.build();
  }

  /** The icon at an https: URL or in a data: URI. */
  public static Icon of(String src) {
    return new Icon(plugbridge.v1.Icon.newBuilder().setSrc(src));
  }

  /** Its type, such as "image/png". */
  public Icon mimeType(String mimeType) {
    return new Icon(wire.toBuilder().setMimeType(mimeType));
  }

  /** Its sizes, each such as "48x48", or "any" for a scalable one. */
  public Icon sizes(String... sizes) {
    return new Icon(wire.toBuilder().clearSizes().addAllSizes(List.of(sizes)));
  }

  /** The background that it is drawn for: "light" or "dark". */
  public Icon theme(String theme) {
    return new Icon(wire.toBuilder().setTheme(theme));
  }

  static List<plugbridge.v1.Icon> wire(Icon... icons) {
    return Arrays.stream(icons).map(icon -> icon.wire).toList();
  }
}
