"""The kit's side of the contract, in real processes."""

import json
import signal
import socket
import subprocess
import sys

import grpc
import pytest

from plugbridge_proto.v1 import plugin_pb2 as pb


def status_of(rpc):
    with pytest.raises(grpc.RpcError) as failure:
        rpc()
    return failure.value.code()


def test_describe_follows_the_lifespan_and_lists_the_tools(specimen):
    specimen.line_with("msg=serving")
    assert specimen.lines[0] == "lifespan started"
    catalog = specimen.describe()
    assert (catalog.name, catalog.version, catalog.max_request_bytes) == ("specimen", "1.2", 8 * 2**20)
    streaming = {tool.name: tool.streaming for tool in catalog.tools}
    assert (streaming["echo"], streaming["count"], streaming["poll"]) == (False, True, True)


def test_describe_honours_a_known_revision(specimen):
    catalog = specimen.describe()
    assert specimen.describe(catalog.revision) == pb.DescribeResponse(revision=catalog.revision)
    assert specimen.describe("stale") == catalog


def test_big_integers_and_cyrillic_pass_unchanged(specimen):
    value = [2**53 + 1, -(10**40), "Привет"]
    assert json.loads(specimen.call("anything", value=value).result.value_json) == value


def test_requests_pass_up_to_the_declared_size(specimen):
    text = "x" * 5 * 2**20
    assert specimen.call("echo", text=text).result.content[0].text == text
    assert status_of(lambda: specimen.call("echo", text=text * 2)) == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("text", ['{"value":NaN}', '{"value":1e999}', '{"value":"\\ud800"}', "[]", "{"])
def test_arguments_that_are_not_a_json_object_are_refused(specimen, text):
    request = pb.InvokeRequest(tool=pb.ToolCall(name="anything", arguments_json=text))
    assert specimen.invoke(request).error.code == "invalid_argument"


@pytest.mark.parametrize("target", [{}, {"tool": {"name": "я" * 9000}}, {"prompt": {"name": "echo"}}])
def test_an_unknown_target_is_unimplemented(specimen, target):
    request = pb.InvokeRequest(**target)
    assert status_of(lambda: specimen.invoke(request)) == grpc.StatusCode.UNIMPLEMENTED
    assert status_of(lambda: list(specimen.stream(request))) == grpc.StatusCode.UNIMPLEMENTED


def test_any_tool_can_be_called_through_either_rpc(specimen):
    *chunks, last = specimen.stream(specimen.request("count", to=300))
    assert [event.chunk.text for event in chunks] == list(map(str, range(300)))
    assert last.done == pb.InvokeResponse(result=pb.CallResult())
    assert specimen.call("count", to=3).result.content[0].text == "012"
    [only] = specimen.stream(specimen.request("echo", text="hi"))
    assert only.done == specimen.call("echo", text="hi")


@pytest.mark.parametrize("how", ["exit", "exit in a task", "cancel", "boom"])
def test_a_crash_fails_one_call_and_its_traceback_goes_to_the_log(specimen, how):
    request = specimen.request("fail", how=how)
    error = specimen.invoke(request).error
    assert error.code == "internal"
    assert "Traceback" not in error.message
    specimen.line_with(request.call_id, "handler failed")
    specimen.line_with("  | ", "Traceback")
    assert specimen.call("echo", text="alive").HasField("result")


@pytest.mark.parametrize("tool", ["sleep", "poll"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("how", ["cancel", "drop", "deadline"])
def test_work_stops(specimen, tool, streaming, how):
    request = specimen.request(tool)
    timeout = 0.3 if how == "deadline" else 20
    rpc = specimen.stream(request, timeout) if streaming else specimen.stub.Invoke.future(request, timeout)
    specimen.line_with("sleeping", request.call_id)
    if how == "cancel":
        assert not specimen.still_running(request)
        assert (list(rpc)[-1].done if streaming else rpc.result()).error.code == "cancelled"
    elif how == "drop":
        rpc.cancel()
    else:
        assert rpc.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    outcome = "deadline_exceeded" if how == "deadline" else "cancelled"
    assert f"outcome={outcome}" in specimen.line_with("call ended", request.call_id)


def test_cancel_reports_a_thread_that_outlives_its_rpc(specimen):
    request = specimen.request("stuck")
    assert not specimen.still_running(request)
    rpc = specimen.stream(request)
    next(rpc)
    rpc.cancel()
    assert specimen.still_running(request)
    specimen.call("release")
    specimen.line_with("call ended", request.call_id)
    assert not specimen.still_running(request)


def test_64_blocking_calls_run_at_once_and_starve_nothing(specimen):
    rpcs = [specimen.stream(specimen.request("gather")) for _ in range(64)]
    assert all(next(rpc).HasField("progress") for rpc in rpcs)
    assert specimen.describe().tools
    assert not specimen.still_running(specimen.request("gather"))
    assert specimen.call("gather").HasField("result")
    assert all(next(rpc).done.HasField("result") for rpc in rpcs)


@pytest.mark.parametrize("tool", ["flood", "flood_async"])
def test_a_reader_that_stalls_pauses_the_generator(specimen, tool):
    before = int(specimen.call("how_many").result.value_json)
    request = specimen.request(tool)
    rpc = specimen.stream(request)
    next(rpc)
    counts = [int(specimen.call("how_many").result.value_json) for _ in range(100)]
    assert counts[-1] == counts[-20] < before + 150
    rpc.cancel()
    specimen.line_with("call ended", request.call_id)
    assert not any("ExecuteBatchError" in line for line in specimen.lines)


def test_log_has_ids_and_outcome_but_no_arguments(specimen):
    request = specimen.request("echo", text="confidential")
    specimen.invoke(request, metadata=[("traceparent", f"00-{'ab' * 16}-{'cd' * 8}-01")])
    specimen.line_with("level=INFO", "call started", request.call_id, f"trace_id={'ab' * 16}")
    specimen.line_with("call ended", request.call_id, f"trace_id={'ab' * 16}", "outcome=ok", "duration_ms=")
    assert not any("confidential" in line for line in specimen.lines)


def test_text_cannot_forge_a_log_line(specimen):
    request = specimen.request("chatter", text='%s "\nforged\u2028\x1b Привет')
    specimen.invoke(request)
    specimen.line_with("call ended", request.call_id)
    escaped = r'"%s \"\nforged\u2028\x1b Привет"'
    specimen.line_with(f"msg={escaped}", f"said={escaped}")
    specimen.line_with(f"msg={escaped}", "logger=library")


def test_nothing_is_imported_before_it_is_needed(specimen):
    loaded = {name.split(".")[0] for name in json.loads(specimen.call("modules").result.value_json)}
    assert not loaded & {"opentelemetry", "mcp", "plugbridge"}


@pytest.mark.parametrize("module", ["_common.otlp", "_common.logfmt", "_validation.schema_worker"])
def test_what_the_bridge_and_the_workers_import_loads_no_heavy_library(module):
    code = f"import sys, plugbridge_kit.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=20).split()
    assert not {"grpc", "pydantic", "opentelemetry"} & set(loaded)


@pytest.fixture
def on_tcp(launch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    plugin = launch(address=address, PLUGBRIDGE_SECRET="right")
    assert plugin.describe(metadata=[("plugbridge-secret", "right")]).tools
    return plugin


def test_tcp_needs_the_secret(on_tcp):
    plugin = on_tcp
    request = plugin.request("echo", text="hi")
    for rpc in (
        lambda: plugin.describe(metadata=[("plugbridge-secret", "wrong")]),
        lambda: plugin.invoke(request),
        lambda: list(plugin.stream(request)),
        lambda: plugin.still_running(request),
    ):
        assert status_of(rpc) == grpc.StatusCode.UNAUTHENTICATED


def test_a_tcp_port_is_not_shared(launch, on_tcp):
    second = launch(address=on_tcp.address)
    assert second.wait() == 1
    second.line_with("cannot listen")


def test_int_ends_the_lifespan_and_the_process(on_tcp):
    on_tcp.process.send_signal(signal.SIGINT)
    assert on_tcp.wait() == 0
    on_tcp.line_with("lifespan ended")


def test_term_ends_the_lifespan_and_the_process_despite_a_stuck_thread(launch):
    plugin = launch()
    plugin.describe()
    rpc = plugin.stream(plugin.request("stuck"))
    next(rpc)
    plugin.process.terminate()
    assert plugin.wait() == 0
    plugin.line_with("lifespan ended")


@pytest.mark.parametrize(
    ("address", "advice"), [("", "plugbridge serve"), ("0.0.0.0:1", "not a loopback"), ("50051", "must be")]
)
def test_a_bad_address_exits_with_advice(launch, address, advice):
    plugin = launch(address=address)
    assert plugin.wait() == 2
    plugin.line_with(advice)
