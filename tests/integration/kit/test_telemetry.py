"""Spans and metrics, as an OTLP receiver sees them."""

import socket

import pytest

from harness.otlp import attributes
from plugbridge_kit._common import otlp

TRACE, PARENT = "ab" * 16, "cd" * 8


def test_spans_join_the_trace_and_carry_the_true_outcome(launch, receiver):
    endpoint, traces, metrics = receiver
    plugin = launch(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, no_proxy="127.0.0.1")
    plugin.describe()
    metadata = [("traceparent", f"00-{TRACE}-{PARENT}-01")]
    plugin.invoke(plugin.request("traced"), metadata=metadata)
    assert list(plugin.stream(plugin.request("count", to=2), metadata=metadata))[-1].HasField("done")
    request = plugin.request("flood")
    rpc = plugin.stream(request, metadata=metadata)
    next(rpc)
    rpc.cancel()
    plugin.line_with("call ended", request.call_id)
    plugin.process.terminate()
    assert plugin.wait() == 0
    assert not [line for line in plugin.lines if "level=ERROR" in line]

    assert attributes(traces.resource_spans[0].resource)["service.name"] == "specimen"
    found = [span for batch in traces.resource_spans for scope in batch.scope_spans for span in scope.spans]
    assert {span.trace_id.hex() for span in found} == {TRACE}
    spans = {span.name: span for span in found}
    server, tool = spans["/plugbridge.v1.PluginService/Invoke"], spans["plugin.specimen.tool.traced"]
    assert server.parent_span_id.hex() == PARENT
    assert (tool.parent_span_id, spans["inside"].parent_span_id) == (server.span_id, tool.span_id)
    assert (
        attributes(tool).items() >= {"tenant.id": "acme", "user.id": "ada", "llm.session.id": "chat"}.items()
    )
    dropped = spans["plugin.specimen.tool.flood"]
    assert attributes(dropped)["plugbridge.outcome"] == "cancelled"
    assert dropped.status.code == dropped.status.STATUS_CODE_ERROR
    assert dropped.parent_span_id in {span.span_id for span in found}

    [duration] = [metric for scope in metrics.resource_metrics[-1].scope_metrics for metric in scope.metrics]
    assert duration.name == "plugbridge.plugin.call.duration"
    labels = {"plugin": "specimen", "kind": "tool", "name": "flood", "outcome": "cancelled"}
    assert labels in map(attributes, duration.histogram.data_points)


def test_a_collector_that_never_answers_does_not_hold_up_the_exit(launch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        plugin = launch(
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="grpc",
            OTEL_EXPORTER_OTLP_TIMEOUT="600",
            no_proxy="127.0.0.1",
        )
        plugin.describe()
        plugin.call("echo", text="hi")
        plugin.process.terminate()
        assert plugin.wait() == 0
        assert not [line for line in plugin.lines if "not exported" in line]


@pytest.mark.parametrize(
    "settings",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_SDK_DISABLED": "true"},
        {"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "none"},
        {"OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"},
    ],
)
def test_export_stays_off(monkeypatch, receiver, settings):
    for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver[0], **settings}.items():
        monkeypatch.setenv(name, value)
    assert not otlp.configure("off")
