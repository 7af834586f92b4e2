package plugbridge.kit;

import com.google.protobuf.ByteString;
import java.util.Map;

/** Text, a file or a link. It is immutable: a method that sets something returns a changed copy. */
public final class Content {
  final plugbridge.v1.Content wire;

  Content(plugbridge.v1.Content.Builder wire) {
    this.wire = wire.build();
  }

  /** Plain text. */
  public static Content text(String text) {
    return new Content(plugbridge.v1.Content.newBuilder().setText(text));
  }

  /** The text, or "" if this holds none. */
  public String text() {
    return wire.getText();
  }

  /** An image for the model to look at, with a type such as "image/png". */
  public static Content image(byte[] data, String mimeType) {
    return file("", data, mimeType);
  }

  /** A sound for the model to hear, with a type such as "audio/wav". */
  public static Content audio(byte[] data, String mimeType) {
    return file("", data, mimeType);
  }

  /** A text file embedded in the result. */
  public static Content file(String uri, String text, String mimeType) {
    return new Content(at(uri).setText(text).setMimeType(mimeType));
  }

  /** A binary file embedded in the result. */
  public static Content file(String uri, byte[] data, String mimeType) {
    return new Content(at(uri).setData(ByteString.copyFrom(data)).setMimeType(mimeType));
  }

  /** A link to something that the client can read. A relative URI is one of the plugin's own. */
  public static Content link(String uri, String name) {
    return new Content(at(uri).setName(name));
  }

  /** The bytes of an image, a sound or a binary file; otherwise none. */
  public byte[] data() {
    return wire.getData().toByteArray();
  }

  /** The URI of a file or a link; otherwise "". */
  public String uri() {
    return wire.getUri();
  }

  /** The type, or "" if none is stated. */
  public String mimeType() {
    return wire.getMimeType();
  }

  /** Sets the type, or that of what a link leads to. */
  public Content mimeType(String mimeType) {
    return new Content(wire.toBuilder().setMimeType(mimeType));
  }

  /** Sets the hints for the client. */
  public Content annotations(Annotations annotations) {
    return new Content(wire.toBuilder().setAnnotations(annotations.wire()));
  }

  /** Sets {@code _meta}. */
  public Content meta(Map<String, ?> meta) {
    return new Content(wire.toBuilder().setMetaJson(Json.write(meta)));
  }

  /** Sets a link's title for people. */
  public Content title(String title) {
    return new Content(wire.toBuilder().setTitle(title));
  }

  /** Says what a link leads to. */
  public Content description(String description) {
    return new Content(wire.toBuilder().setDescription(description));
  }

  /** Says how many bytes a link leads to. */
  public Content size(long bytes) {
    return new Content(wire.toBuilder().setSize(Wire.unsigned(bytes, "A size")));
  }

  /** Adds icons to a link. */
  public Content icons(Icon... icons) {
    return new Content(wire.toBuilder().addAllIcons(Icon.wire(icons)));
  }

  private static plugbridge.v1.Content.Builder at(String uri) {
    return plugbridge.v1.Content.newBuilder().setUri(uri);
  }
}
