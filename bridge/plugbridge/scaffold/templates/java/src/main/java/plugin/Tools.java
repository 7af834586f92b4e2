package plugin;

import java.util.Map;
import plugbridge.v1.CallResult;
import plugbridge.v1.Resource;
import plugbridge.v1.Tool;
import plugbridge.v1.ToolHints;
import plugin.Main.Call;
import plugin.Main.CallException;
import plugin.Main.Catalog;

/** The tools and resources. Each call has a thread of its own, so a handler may block. */
final class Tools {
  private static final long DEFAULT_DELAY_MS = 100;

  private Tools() {}

  static void register(Catalog catalog) {
    catalog.tool(
        Tool.newBuilder()
            .setName("add")
            .setDescription("Add two 64-bit integers.")
            .setInputSchemaJson(
                """
                {
                  "type": "object",
                  "properties": {
                    "a": {
                      "type": "integer",
                      "minimum": -9223372036854775808,
                      "maximum": 9223372036854775807
                    },
                    "b": {
                      "type": "integer",
                      "minimum": -9223372036854775808,
                      "maximum": 9223372036854775807
                    }
                  },
                  "required": ["a", "b"],
                  "additionalProperties": false
                }
                """)
            .setOutputSchemaJson(
                """
                {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
                """)
            .setHints(ToolHints.newBuilder().setReadOnly(true)),
        Tools::add);

    catalog.tool(
        Tool.newBuilder()
            .setName("count")
            .setDescription("Count from 1, streaming one number a line.")
            .setInputSchemaJson(
                """
                {
                  "type": "object",
                  "properties": {
                    "to": {"type": "integer", "minimum": 1, "maximum": 1000},
                    "delay_ms": {"type": "integer", "minimum": 0, "maximum": 60000, "default": %d}
                  },
                  "required": ["to"],
                  "additionalProperties": false
                }
                """
                    .formatted(DEFAULT_DELAY_MS))
            .setStreaming(true)
            .setHints(ToolHints.newBuilder().setReadOnly(true)),
        Tools::count);

    catalog.resource(
        Resource.newBuilder()
            .setUri("about")
            .setName("About")
            .setDescription("What this plugin is.")
            .setMimeType("text/plain"),
        Tools::about);
  }

  private static CallResult add(Call call) {
    long a = call.integer("a");
    long b = call.integer("b");
    try {
      return Main.json(Map.of("sum", Math.addExact(a, b)));
    } catch (ArithmeticException e) {
      throw new CallException(
          "overflow", "The sum does not fit in 64 bits.", "Use smaller numbers.");
    }
  }

  private static CallResult count(Call call) throws InterruptedException {
    long to = call.integer("to");
    long delayMs = call.integer("delay_ms", DEFAULT_DELAY_MS);
    for (long number = 1; number <= to; number++) {
      call.progress(number, to);
      call.chunk(number + "\n");
      Thread.sleep(delayMs); // A cancel or the deadline interrupts this.
    }
    return CallResult.getDefaultInstance(); // Empty, so the chunks are the result.
  }

  private static CallResult about(Call call) {
    return Main.text("my-plugin is a plugbridge plugin.");
  }
}
