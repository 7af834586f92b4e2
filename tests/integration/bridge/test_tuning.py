"""The measures that make the bridge quick are in force, and change nothing that a user sees."""

import json
import os
import sys

import psutil
import pytest

from harness import LEGACY
from harness.bridge import plugin


@pytest.mark.skipif(sys.platform != "linux", reason="the policy is Linux's")
def test_only_the_bridges_grpc_threads_are_patient(serve):
    bridge = serve(plugin("good"), "stdio")
    bridge.client().call("good__same", text="up").value()
    (child,) = (each for each in bridge.descendants() if "good.py" in each.cmdline()[-1])
    process = psutil.Process(bridge.process.pid)
    assert os.sched_getscheduler(process.pid) == os.SCHED_OTHER
    assert os.SCHED_BATCH in {os.sched_getscheduler(thread.id) for thread in process.threads()}
    assert {os.sched_getscheduler(thread.id) for thread in child.threads()} == {os.SCHED_OTHER}


def test_a_quiet_answer_of_the_handshake_era_is_kept_alive(serve, tmp_path):
    """The general stream would not see this interval, so this also shows that the lean one is used."""
    (tmp_path / "sitecustomize.py").write_text(
        "from plugbridge.mcp_edge.transports import answer_stream\nanswer_stream.PING_INTERVAL = 0.02"
    )
    client = serve(plugin("good"), env={"PYTHONPATH": str(tmp_path)}).client(LEGACY)
    params = {"name": "good__wait", "arguments": {"tag": "quiet", "seconds": 0.3}}
    message = {"jsonrpc": "2.0", "id": "raw", "method": "tools/call", "params": params}
    response = client.exchange("POST", json.dumps(message).encode()).getresponse()
    *pings, answer, _ = response.read().split(b"\r\n\r\n")
    assert response.headers["Content-Type"] == "text/event-stream"
    assert response.headers["X-Accel-Buffering"] == "no"
    assert set(pings) == {b": ping"}
    assert json.loads(answer.removeprefix(b"event: message\r\ndata: "))["id"] == "raw"
