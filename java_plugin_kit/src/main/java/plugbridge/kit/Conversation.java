package plugbridge.kit;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import plugbridge.v1.InputRequest;
import plugbridge.v1.InputRequired;
import plugbridge.v1.Resume;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.node.ObjectNode;

/**
 * One call's questions. A call that lacks an answer ends, and is made again from the top once there
 * is one. The state that the bridge seals in between holds a digest of each question, so an answer
 * counts only for the exact words that were asked.
 */
final class Conversation {
  /** Ends the handler. It is an Error, so that {@code catch (Exception e)} does not carry on. */
  static final class Unanswered extends Error {
    private static final long serialVersionUID = 1;

    Unanswered() {
      super("The call ends here to ask the client, and will run again.", null, false, false);
    }
  }

  private record Answer(String digest, JsonNode value) {}

  private record State(Map<String, String> asked, Map<String, Answer> answered) {}

  // Enough of a digest to tell one call's questions apart.
  private static final int KEY_CHARACTERS = 12;

  private final Map<String, JsonNode> responses = new HashMap<>();
  private final Map<String, Answer> known = new HashMap<>();
  private final State next = new State(new HashMap<>(), new HashMap<>());
  private final Map<String, Integer> timesAsked = new HashMap<>();
  private final Map<String, InputRequest> unanswered = new LinkedHashMap<>();

  Conversation(Resume resume) {
    resume.getResponsesJsonMap().forEach((key, json) -> responses.put(key, Json.read(json)));
    State state = readState(resume.getState());
    known.putAll(state.answered());
    for (var asked : state.asked().entrySet()) {
      if (responses.containsKey(asked.getKey())) {
        known.put(asked.getKey(), new Answer(asked.getValue(), responses.get(asked.getKey())));
      }
    }
  }

  /** Asks again if {@code read} refuses the answer. The same question twice needs two answers. */
  synchronized <T> T askOne(Question question, Function<JsonNode, T> read) {
    String digest = digest(question);
    String key =
        digest.substring(0, KEY_CHARACTERS) + "-" + timesAsked.merge(digest, 1, Integer::sum);
    JsonNode answer = ask(Map.of(key, question), true).get(key);
    try {
      return read.apply(answer);
    } catch (ToolException unfit) {
      next.answered().remove(key);
      pose(key, question);
      throw new Unanswered();
    }
  }

  synchronized Map<String, JsonNode> ask(Map<String, Question> questions, boolean sealed) {
    Map<String, JsonNode> answers = new LinkedHashMap<>();
    questions.forEach(
        (key, question) -> {
          Answer answer = known.get(key);
          if (answer != null
              && answer.digest().equals(digest(question))
              && answer.value().isObject()) {
            answers.put(key, answer.value());
            next.answered().put(key, answer);
          } else if (!sealed && responses.get(key) instanceof ObjectNode volunteered) {
            // It is not stored, or the next round would trust it as sealed.
            answers.put(key, volunteered);
          } else {
            pose(key, question);
          }
        });
    if (answers.size() < questions.size()) {
      throw new Unanswered();
    }
    return answers;
  }

  /** The questions that the call must end with, if there are any. */
  synchronized Optional<InputRequired> inputRequired() {
    if (unanswered.isEmpty()) {
      return Optional.empty();
    }
    return Optional.of(
        InputRequired.newBuilder().putAllRequests(unanswered).setState(Json.write(next)).build());
  }

  private void pose(String key, Question question) {
    next.asked().put(key, digest(question));
    var request = InputRequest.newBuilder().setMethod(question.method());
    unanswered.put(key, request.setParamsJson(Json.write(question.params())).build());
  }

  /** A state that another version of the plugin made counts as none, so all is asked afresh. */
  private static State readState(String json) {
    var none = new State(Map.of(), Map.of());
    if (json.isEmpty()) {
      return none;
    }
    try {
      State state = Json.MAPPER.readValue(json, State.class);
      return state == null || state.asked() == null || state.answered() == null ? none : state;
    } catch (JacksonException e) {
      return none;
    }
  }

  private static String digest(Question question) {
    return Wire.sha256(Json.canonical(question).getBytes(UTF_8));
  }
}
