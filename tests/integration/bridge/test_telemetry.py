"""One trace from the client to the tool."""

from types import SimpleNamespace

import pytest

from harness import ERAS, MODERN
from harness.bridge import plugin
from harness.otlp import attributes, points_of, receiving, spans_of

PARENT = "cd" * 8
UNARY, STREAMED, CANCELLED = "a1" * 16, "b2" * 16, "c3" * 16


def traceparent(trace):
    return f"00-{trace}-{PARENT}-01"


@pytest.fixture(scope="module")
def exported(serve_for_module):
    """What a bridge and its plugin exported for a unary, a streamed and a cancelled call."""
    with receiving() as (endpoint, traces, metrics):
        bridge = serve_for_module(plugin("good"), env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        meta = {"traceparent": traceparent(UNARY), "plugbridge/sessionId": "chat"}
        bridge.client(ERAS[0]).call("good__same", meta, text="confidential").value()
        bridge.client(MODERN, {"traceparent": traceparent(STREAMED)}).call("good__steps").value()
        call = bridge.client().call("good__wait", {"traceparent": traceparent(CANCELLED)}, tag="traced")
        bridge.line_with("traced started")
        call.cancel()
        bridge.line_with("traced stopped")
        bridge.stop()
    return SimpleNamespace(traces=traces, metrics=metrics, log=bridge.log.items)


def chain(exported, trace):
    """The trace's spans from the outermost in. It fails unless each is the parent of the next."""
    children = {s.parent_span_id.hex(): s for s in spans_of(exported.traces) if s.trace_id.hex() == trace}
    spans = [children.pop(PARENT)]
    while children:
        spans.append(children.pop(spans[-1].span_id.hex()))
    return spans


def test_one_trace_reaches_the_tool_with_the_right_parents(exported):
    for trace, tool, rpc in ((UNARY, "same", "Invoke"), (STREAMED, "steps", "InvokeStream")):
        assert [span.name.lstrip("/") for span in chain(exported, trace)] == [
            f"tools/call good__{tool}",
            *[f"plugbridge.v1.PluginService/{rpc}"] * 2,
            f"plugin.good.tool.{tool}",
        ]


def test_the_spans_of_bridge_and_tool_name_the_caller(exported):
    for span in chain(exported, UNARY)[::3]:
        who = {"tenant.id": "default", "user.id": "anonymous", "llm.session.id": "chat"}
        assert who.items() <= attributes(span).items()


def test_the_spans_of_bridge_and_tool_record_a_cancel(exported):
    assert [attributes(span)["error.type"] for span in chain(exported, CANCELLED)[::3]] == ["cancelled"] * 2


def test_bridge_and_plugin_both_measure_each_call_by_its_outcome(exported):
    for histogram in ("plugbridge.call.duration", "plugbridge.plugin.call.duration"):
        labels = [attributes(point) for point in points_of(exported.metrics, histogram)]
        assert sorted(each["outcome"] for each in labels) == ["cancelled", "ok", "ok"]
        assert {key for each in labels for key in each} == {"plugin", "kind", "name", "outcome"}


def test_arguments_reach_neither_traces_nor_the_log(exported):
    assert "confidential" not in f"{exported.traces}{exported.log}"


def test_trace_context_reaches_the_plugin_when_nothing_is_exported(client):
    meta = {"traceparent": traceparent("ab" * 16), "tracestate": "v=1", "baggage": "k=v"}
    assert meta.items() <= client.call("unruly__inspect", meta).value()["metadata"].items()


def test_hostile_trace_context_never_fails_a_call(client):
    baggage = ",".join(["ключ=я\n", *(f"k{n}={'v' * 100}" for n in range(200))])
    meta = {"traceparent": traceparent("ab" * 16), "tracestate": "я\n", "baggage": baggage}
    metadata = client.call("unruly__inspect", meta).value()["metadata"]
    assert "tracestate" not in metadata
    assert 0 < len(metadata["baggage"]) <= 2048
