"""One trace from the client to the tool."""

from harness import ERAS, MODERN
from harness.bridge import plugin
from harness.otlp import attributes, points_of, spans_of

PARENT = "cd" * 8


def traceparent(trace):
    return f"00-{trace}-{PARENT}-01"


def test_one_trace_reaches_the_tool_with_the_right_parents(serve, receiver):
    endpoint, traces, metrics = receiver
    bridge = serve(plugin("good"), env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
    unary, streamed, cancelled = "a1" * 16, "b2" * 16, "c3" * 16
    meta = {"traceparent": traceparent(unary), "plugbridge/sessionId": "chat"}
    bridge.client(ERAS[0]).call("good__same", meta, text="confidential").value()
    bridge.client(MODERN, {"traceparent": traceparent(streamed)}).call("good__steps").value()
    call = bridge.client().call("good__wait", {"traceparent": traceparent(cancelled)}, tag="traced")
    bridge.line_with("traced started")
    call.cancel()
    bridge.line_with("traced stopped")
    bridge.stop()

    def chain(trace):
        children = {s.parent_span_id.hex(): s for s in spans_of(traces) if s.trace_id.hex() == trace}
        spans = [children.pop(PARENT)]
        while children:
            spans.append(children.pop(spans[-1].span_id.hex()))
        return spans

    for trace, tool, rpc in ((unary, "same", "Invoke"), (streamed, "steps", "InvokeStream")):
        assert [span.name.lstrip("/") for span in chain(trace)] == [
            f"tools/call good__{tool}",
            *[f"plugbridge.v1.PluginService/{rpc}"] * 2,
            f"plugin.good.tool.{tool}",
        ]
    for span in chain(unary)[::3]:
        who = {"tenant.id": "default", "user.id": "anonymous", "llm.session.id": "chat"}
        assert who.items() <= attributes(span).items()
    assert [attributes(span)["error.type"] for span in chain(cancelled)[::3]] == ["cancelled"] * 2
    for histogram in ("plugbridge.call.duration", "plugbridge.plugin.call.duration"):
        labels = [attributes(point) for point in points_of(metrics, histogram)]
        assert sorted(each["outcome"] for each in labels) == ["cancelled", "ok", "ok"]
        assert {key for each in labels for key in each} == {"plugin", "kind", "name", "outcome"}
    assert "confidential" not in f"{traces}{bridge.log.items}"


def test_trace_context_reaches_the_plugin_when_nothing_is_exported(client):
    meta = {"traceparent": traceparent("ab" * 16), "tracestate": "v=1", "baggage": "k=v"}
    assert meta.items() <= client.call("unruly__inspect", meta).value()["metadata"].items()


def test_hostile_trace_context_never_fails_a_call(client):
    baggage = ",".join(["ключ=я\n", *(f"k{n}={'v' * 100}" for n in range(200))])
    meta = {"traceparent": traceparent("ab" * 16), "tracestate": "я\n", "baggage": baggage}
    metadata = client.call("unruly__inspect", meta).value()["metadata"]
    assert "tracestate" not in metadata
    assert 0 < len(metadata["baggage"]) <= 2048
