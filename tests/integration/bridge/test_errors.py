"""The table in docs/reference/errors.md, row by row."""

import json

import pytest

from harness import LEGACY
from harness.bridge import plugin

SHORT = {"plugbridge/timeoutMs": 100}


def row(error):
    return error["code"], error["retryable"], error["may_have_run"], error["source"]


def test_a_plugins_own_error_keeps_every_field(any_client):
    assert any_client.call("good__refuse", {"plugbridge/correlationId": "c1"}).error() == {
        "error": "No learner with that id.",
        "code": "no_learner",
        "retryable": True,
        "suggestion": "Search.",
        "retry_after_ms": 2000,
        "details": [1],
        "may_have_run": True,
        "source": "plugin",
        "correlation_id": "c1",
    }


def test_a_100_kb_message_keeps_its_code(client):
    error = client.call("good__refuse", message="я" * 100_000).error()
    assert (error["code"], error["error"]) == ("no_learner", "я" * 100_000)


def test_an_uncaught_exception_gives_its_message_and_no_traceback(client):
    error = client.call("good__bug").error()
    assert row(error)[:3] == ("internal", False, True)
    assert error["error"] == "ZeroDivisionError: division by zero"


@pytest.mark.parametrize(
    ("status", "code", "retryable"),
    [
        ("INTERNAL", "internal", False),
        ("UNKNOWN", "internal", False),
        ("DATA_LOSS", "internal", False),
        ("UNAVAILABLE", "unavailable", False),
        ("RESOURCE_EXHAUSTED", "resource_exhausted", True),
        ("ABORTED", "aborted", True),
        ("FAILED_PRECONDITION", "failed_precondition", False),
        ("UNIMPLEMENTED", "unimplemented", False),
        ("CANCELLED", "cancelled", False),
    ],
)
def test_a_grpc_status(client, status, code, retryable):
    assert row(client.call("unruly__status", code=status).error()) == (code, retryable, True, "bridge")


def test_bad_arguments_are_each_named(client):
    error = client.call("good__add", numbers=[1, "x"], label=5).error()
    assert row(error) == ("invalid_argument", False, False, "bridge")
    assert "numbers[1]" in error["error"]
    assert "label" in error["error"]


@pytest.mark.parametrize(("tool", "safe"), [("unruly__hang", False), ("unruly__hang_safe", True)])
def test_a_passed_deadline(client, tool, safe):
    client.tools()
    assert row(client.call(tool, SHORT).error()) == ("deadline_exceeded", safe, True, "bridge")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("raw", {"text": "{oops"}),
        ("raw", {"text": "NaN"}),
        ("raw", {"text": "[1e999]"}),
        ("nothing", {}),
        ("off_schema", {}),
        ("unfinished", {}),
    ],
)
def test_an_answer_that_breaks_the_contract(client, tool, arguments):
    error = client.call(f"unruly__{tool}", **arguments).error()
    assert row(error) == ("invalid_response", False, True, "bridge")


def test_nan_in_arguments_is_refused(client):
    response = client.call("good__echo", value=float("nan")).response()
    assert "NaN" in json.dumps(response)
    assert "structuredContent" not in response.get("result", {})


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("tool", "arguments", "ran", "limit"),
    [
        ("good__same", lambda: {"text": "x" * (17 * 2**20)}, False, "limits.request_size"),
        ("unruly__raw", lambda: {"text": "x" * (5 * 2**20)}, False, "what plugin unruly accepts"),
        ("good__echo", lambda: {"value": nested(130)}, False, "limits.json_depth"),
        ("good__text", lambda: {"size": 9 * 2**20}, True, "limits.result_size"),
        ("good__stream", lambda: {"pieces": ["x" * 2**20], "repeat": 9}, True, "limits.result_size"),
        ("unruly__raw", lambda: {"text": json.dumps(nested(130))}, True, "limits.json_depth"),
    ],
)
def test_past_a_limit_comes_a_refusal_that_names_it(client, tool, arguments, ran, limit):
    error = client.call(tool, {"progressToken": None}, **arguments()).error()
    assert row(error) == ("too_large", False, ran, "bridge")
    assert limit in error["error"]
    assert client.call("good__echo", value=nested(127)).value() == {"value": nested(127)}


def test_a_full_queue_refuses_and_a_queued_call_times_out_unsent(host):
    bridge = host(plugin("unruly", settings="max_concurrency = 1") + "[limits]\nqueue_calls = 1")
    client = bridge.client()
    running = client.call("unruly__hang")
    bridge.line_with("hanging")
    assert row(client.call("unruly__inspect", SHORT).error()) == ("deadline_exceeded", True, False, "bridge")
    queued = client.call("unruly__inspect")
    assert row(client.call("unruly__inspect").error()) == ("overloaded", True, False, "bridge")
    running.cancel()
    assert queued.value()["pid"]


def test_a_plugin_that_is_lost_or_down_is_unavailable_and_hides_no_other(serve):
    config = plugin("unruly") + plugin("dead", "unruly", 'env = { MODE = "exit" }') + plugin("good")
    client = serve(config, "stdio").client()
    assert row(client.call("unruly__crash").error()) == ("unavailable", False, True, "bridge")
    assert row(client.call("dead__anything").error()) == ("unavailable", True, False, "bridge")
    assert client.call("good__same", text="still here").value() == "still here"


def test_an_unknown_tool_is_a_json_rpc_error(any_client):
    assert any_client.call("good__absent").response()["error"]["code"] == -32602


@pytest.mark.parametrize(
    "uri", ["plugbridge://plugins/good/notes/missing", "plugbridge://plugins/good/other"]
)
def test_a_missing_resource_is_a_json_rpc_error_with_the_same_object(any_client, uri):
    error = any_client.read(uri).response()["error"]
    assert error["code"] == (-32002 if any_client.era == LEGACY else -32602)
    assert (error["data"]["code"], error["data"]["uri"]) == ("not_found", uri)


def test_an_error_keeps_its_code_whatever_its_details(client):
    error = client.call("unruly__fail", code="own", details_json="{oops").error()
    assert (error["code"], error["details"]) == ("own", "{oops")


def test_a_resource_that_is_only_a_link_is_no_success(client):
    error = client.read("plugbridge://plugins/good/notes/link").response()["error"]
    assert (error["code"], error["data"]["code"]) == (-32603, "invalid_response")
