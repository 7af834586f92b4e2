"""Health, readiness and the end of a bridge."""

import signal

import pytest

from harness import ERAS, LEGACY, MODERN, TRANSPORTS
from harness.bridge import plugin
from harness.in_process import command
from harness.programs import free_port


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

    refused = client.call("unruly__inspect").error()
    assert (refused["code"], refused["retryable"], refused["may_have_run"]) == ("unavailable", True, False)
    if transport == "http":
        assert (bridge.get("/healthz")[0], bridge.get("/readyz")[0]) == (200, 503)
    assert short.value() == {"tag": "short"}
    assert (endless.error()["code"], endless.error()["may_have_run"]) == ("unavailable", True)
    assert bridge.wait() == 0
    bridge.line_with("cancel CANCEL_REASON_SHUTDOWN")
    assert not bridge.lines_with("Traceback")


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
