"""Health, readiness and the end of a bridge."""

import json
import os
import signal
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from harness import ERAS, LEGACY, MODERN, TRANSPORTS, WAIT
from harness.bridge import plugin
from harness.cluster import listens
from harness.in_process import command
from harness.programs import eventually, free_port


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_calls_finish_within_the_grace_and_the_rest_are_answered(serve, transport, era):
    bridge = serve('shutdown_grace = "1500ms"\n' + plugin("unruly"), transport)
    client = bridge.client(era).listen()
    client.tools()
    short = client.call("unruly__record_streaming", tag="short", seconds=0.7).started()
    endless = client.call("unruly__hang")
    bridge.line_with("hanging")
    bridge.process.terminate()
    bridge.line_with("waiting up to 1.5 s for")

    if transport == "http":
        eventually(lambda: not listens(urlsplit(bridge.url).port))
    else:
        error = client.call("unruly__inspect").error()
        assert (error["code"], error["retryable"], error["may_have_run"]) == ("unavailable", True, False)
    assert short.value() == {"tag": "short"}
    assert (endless.error()["code"], endless.error()["may_have_run"]) == ("unavailable", True)
    assert bridge.wait() == 0
    bridge.line_with("cancel CANCEL_REASON_SHUTDOWN")
    assert not bridge.lines_with("Traceback")


def test_a_draining_bridge_serves_one_more_call_on_a_connection_that_was_open(serve):
    bridge = serve('shutdown_grace = "1h"\n' + plugin("good"))
    bridge.client().listen().tools()
    port = urlsplit(bridge.url).port
    params = {"name": "good__same", "arguments": {"text": "late"}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    with closing(HTTPConnection("127.0.0.1", port, timeout=WAIT)) as kept:
        kept.request("GET", "/healthz")
        kept.getresponse().read()
        bridge.process.terminate()
        eventually(lambda: not listens(port))
        kept.request("POST", "/mcp", call, {"Content-Type": "application/json"})
        response = kept.getresponse()
        assert json.load(response)["result"]["content"][0]["text"] == "late"
        assert response.headers["connection"] == "close"
    assert bridge.wait() == 0


def test_a_hangup_while_the_bridge_loads_is_a_reload(serve, tmp_path):
    # The bridge cannot go on until this pipe has been written.
    pipe = tmp_path / "slow.toml"
    os.mkfifo(pipe)
    bridge = serve(plugin("good"), flags=[str(pipe)])
    with pipe.open("w"):
        bridge.process.send_signal(signal.SIGHUP)
        (tmp_path / "empty").touch()
        (tmp_path / "empty").replace(pipe)
    bridge.line_with("INFO reloaded")


def test_a_second_interrupt_skips_the_grace(serve):
    bridge = serve('shutdown_grace = "1h"\n' + plugin("unruly"))
    call = bridge.client(MODERN).call("unruly__hang")
    bridge.line_with("hanging")
    bridge.process.send_signal(signal.SIGINT)
    bridge.line_with("waiting up to")
    bridge.process.send_signal(signal.SIGINT)
    assert (call.error()["code"], bridge.wait()) == ("unavailable", 0)


def test_a_bridge_with_nothing_to_offer_is_alive_and_not_ready(host):
    bridge = host(plugin("unruly", settings="env.MODE = 'exit'"))
    assert bridge.client(LEGACY).tools() == {}
    assert (bridge.get("/healthz")[0], bridge.get("/readyz")[0]) == (200, 503)


def test_probes_are_open_and_details_are_guarded_like_mcp(shared):
    shared.client().tools()
    assert [shared.get(path, Host="10.0.0.7")[0] for path in ("/healthz", "/readyz", "/status")] == [
        200,
        200,
        421,
    ]


def test_the_status_command_succeeds_when_every_plugin_is_ready(shared):
    shared.client().tools()
    assert command("status", shared.url).returncode == 0


def test_the_status_command_says_when_nothing_listens():
    refused = command("status", f"127.0.0.1:{free_port()}")
    assert refused.returncode == 1
    assert "cannot connect" in refused.stderr
