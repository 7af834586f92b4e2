package plugin;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import plugbridge.kit.CallContext;
import plugbridge.kit.Default;
import plugbridge.kit.Plugin;
import plugbridge.kit.Range;
import plugbridge.kit.Resource;
import plugbridge.kit.Tool;
import plugbridge.kit.ToolException;

public final class Main {
  record Add(long a, long b) {}

  record Sum(long sum) {}

  record Count(
      @JsonPropertyDescription("The last number.") @Range(min = 1, max = 1000) int to,
      @JsonProperty("delay_ms") @Default("100") @Range(min = 0) int delayMs) {}

  public static void main(String[] args) {
    plugin().run();
  }

  static Plugin plugin() {
    var plugin = new Plugin("my-plugin", "0.1.0");
    var add = Tool.of("add", "Add two 64-bit integers.").readOnly(true);
    plugin.tool(add, Add.class, Sum.class, Main::add);
    var count = Tool.of("count", "Count from 1, streaming one number a line.").readOnly(true);
    plugin.tool(count, Count.class, Main::count);
    var about = Resource.of("about", "What this plugin is.").mimeType("text/plain");
    plugin.resource(about, ctx -> "my-plugin is a plugbridge plugin.");
    return plugin;
  }

  static Sum add(CallContext ctx, Add args) {
    try {
      return new Sum(Math.addExact(args.a(), args.b()));
    } catch (ArithmeticException e) {
      throw new ToolException("overflow", "The sum does not fit in 64 bits.")
          .suggestion("Use smaller numbers.");
    }
  }

  static Void count(CallContext ctx, Count args) throws InterruptedException {
    for (int number = 1; number <= args.to(); number++) {
      ctx.progress(number, args.to());
      ctx.chunk(number + "\n");
      Thread.sleep(args.delayMs()); // A cancel or the deadline interrupts this.
    }
    return null; // The chunks are the result.
  }
}
