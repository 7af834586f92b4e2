package plugbridge.kit;

import java.util.List;
import java.util.Map;

/** Suggests values for a prompt's argument or a template's variable. */
@FunctionalInterface
public interface Completer {
  /** The suggestions for what has been typed, given the values already chosen for the others. */
  List<String> complete(CallContext ctx, String typed, Map<String, String> others) throws Exception;

  /** Suggests those of these values that begin with what has been typed, in any case. */
  static Completer of(String... values) {
    List<String> all = List.of(values);
    return (ctx, typed, others) ->
        all.stream().filter(each -> each.regionMatches(true, 0, typed, 0, typed.length())).toList();
  }
}
