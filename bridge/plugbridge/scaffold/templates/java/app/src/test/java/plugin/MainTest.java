package plugin;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.api.Test;
import plugbridge.kit.PluginTester;

class MainTest {
  @Test
  void addsTwoNumbers() {
    var tester = new PluginTester(Main.plugin());
    var reply = tester.call("add", new Main.Add(2, 3));
    assertEquals(new Main.Sum(5), reply.value(Main.Sum.class));
  }
}
