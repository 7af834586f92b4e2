"""The breaker: which faults open it, and how it closes."""

import pytest

from harness.bridge import plugin
from harness.in_process import command
from harness.programs import eventually

CONFIG = plugin("unruly", settings='breaker = { failures = 2, cooldown = "2s" }')


@pytest.fixture(scope="module")
def bridge(host_for_module):
    return host_for_module(CONFIG)


def test_a_plugins_deliberate_errors_do_not_open_it(bridge):
    client = bridge.client()
    for _ in range(3):
        assert client.call("unruly__fail", code="deliberate").error()["code"] == "deliberate"


def test_faults_open_it_for_one_tool_and_it_closes_by_itself(bridge):
    client = bridge.client()
    for _ in range(2):
        assert client.call("unruly__raw", text="{").error()["code"] == "invalid_response"

    error = client.call("unruly__raw", text="1").error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("circuit_open", True, False)
    assert "invalid_response: the plugin's answer broke the contract" in error["error"]
    assert 0 < error["retry_after_ms"] <= 2000
    assert client.call("unruly__raw_safe", text="1").value() == "1"
    assert "unruly__raw   default" in command("status", bridge.url).stdout
    eventually(lambda: not client.call("unruly__raw", text="1").result()["isError"])
    assert bridge.status("unruly")["open_breakers"] == []


def test_a_crash_counts_once_however_many_calls_it_ends(serve):
    bridge = serve(CONFIG)
    client = bridge.client()
    calls = [client.call("unruly__hang", tag="together") for _ in range(5)]
    bridge.line_with("hanging together", count=5)
    client.call("unruly__crash")
    assert [call.error()["code"] for call in calls] == ["unavailable"] * 5
    assert bridge.status("unruly")["open_breakers"] == [], "one crash counts once"
