package plugbridge.kit;

/**
 * A question for the client in MCP's own terms, for {@link CallContext#ask}.
 *
 * @param method such as "elicitation/create"
 * @param params anything that Jackson writes as a JSON object
 */
public record Question(String method, Object params) {}
