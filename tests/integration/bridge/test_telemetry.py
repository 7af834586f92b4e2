"""One trace from the client to the tool."""

from types import SimpleNamespace

import pytest

from harness import ERAS, MODERN
from harness.bridge import plugin
from harness.otlp import attributes, points_of, receiving, spans_of
from harness.provider import Provider

PARENT = "cd" * 8
UNARY, STREAMED, CANCELLED, PROMPT = "a1" * 16, "b2" * 16, "c3" * 16, "d4" * 16
RESOURCE = "service.version=7, service.name =front,peer.service.name=x,service.instance.id=i,region=eu"


def traceparent(trace):
    return f"00-{trace}-{PARENT}-01"


@pytest.fixture(scope="module")
def exported(serve_for_module):
    """What a bridge and its plugin exported for unary, streamed and cancelled calls, a prompt and a chat."""
    with receiving() as (endpoint, traces, metrics), Provider() as provider:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_RESOURCE_ATTRIBUTES": RESOURCE}
        bridge = serve_for_module(
            plugin("good", settings='llm.models = ["small"]') + provider.config, env=env
        )
        bridge.client().call("good__chat", {"plugbridge/sessionId": "talk"}, text="confidential").value()
        prompt = {"name": "good__review", "arguments": {"text": "confidential"}}
        bridge.client().request("prompts/get", prompt, {"traceparent": traceparent(PROMPT)}).result()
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


def test_a_plugin_shares_the_bridges_resource_attributes_but_not_its_identity(exported):
    resources = [attributes(source.resource) for source in exported.traces.resource_spans]
    services = {each["service.name"]: each for each in resources}
    assert services.keys() == {"front", "good"}
    assert services["front"]["service.version"] == "7"
    assert (services["good"]["region"], services["good"]["peer.service.name"]) == ("eu", "x")
    assert services["good"].get("service.version") != "7"
    assert services["good"].get("service.instance.id") != "i"


def test_the_bridges_spans_have_the_current_conventions_beside_the_older(exported):
    call, rpc = map(attributes, chain(exported, UNARY)[:2])
    assert (call["gen_ai.operation.name"], call["gen_ai.tool.name"]) == ("execute_tool", "good__same")
    assert {"mcp.protocol.version", "jsonrpc.request.id", "network.transport"} <= call.keys()
    assert rpc.pop("server.address").endswith("/plugin.sock")
    assert rpc == {
        "rpc.system.name": "grpc",
        "rpc.status_code": "OK",
        "rpc.system": "grpc",
        "rpc.service": "plugbridge.v1.PluginService",
        "rpc.method": "plugbridge.v1.PluginService/Invoke",
    }
    assert attributes(chain(exported, CANCELLED)[1])["rpc.status_code"] == "CANCELLED"
    prompt = attributes(chain(exported, PROMPT)[0])
    assert (prompt["gen_ai.prompt.name"], prompt.get("gen_ai.operation.name")) == ("good__review", None)


def test_a_request_to_a_model_names_its_provider(exported):
    (chat,) = [attributes(span) for span in spans_of(exported.traces) if span.name == "chat small"]
    assert (chat["gen_ai.provider.name"], chat["gen_ai.operation.name"]) == ("openai", "chat")
    assert (chat["server.address"], chat["gen_ai.conversation.id"]) == ("127.0.0.1", "talk")
    assert chat["gen_ai.request.model"] == "vendor/small"
    assert {"server.port", "gen_ai.request.max_tokens", "gen_ai.response.finish_reasons"} <= chat.keys()


def test_the_spans_of_bridge_and_tool_record_a_cancel(exported):
    assert [attributes(span)["error.type"] for span in chain(exported, CANCELLED)[::3]] == ["cancelled"] * 2


def test_bridge_and_plugin_both_measure_each_call_by_its_outcome(exported):
    for histogram in ("plugbridge.call.duration", "plugbridge.plugin.call.duration"):
        labels = [attributes(point) for point in points_of(exported.metrics, histogram)]
        assert sorted(each["outcome"] for each in labels) == ["cancelled", *["ok"] * 4]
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
