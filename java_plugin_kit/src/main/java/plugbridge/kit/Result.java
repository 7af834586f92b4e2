package plugbridge.kit;

import java.util.Map;
import plugbridge.v1.CallResult;

/** A result spelled out. It is immutable: each method returns a changed copy. */
public final class Result {
  final CallResult wire;

  private Result(CallResult.Builder wire) {
    this.wire = wire.build();
  }

  /** A result with blocks for the model to read. */
  public static Result of(Content... content) {
    var wire = CallResult.newBuilder();
    for (Content block : content) {
      wire.addContent(block.wire);
    }
    return new Result(wire);
  }

  /** Sets the structured value, for programs. The model reads it only if there is no content. */
  public Result value(Object value) {
    return new Result(wire.toBuilder().setValueJson(Json.write(value)));
  }

  /** Sets {@code _meta}. */
  public Result meta(Map<String, ?> meta) {
    return new Result(wire.toBuilder().setMetaJson(Json.write(meta)));
  }
}
