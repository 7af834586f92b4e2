"""The measures that make the bridge quick are in force, and change nothing that a user sees."""

import asyncio
import json
import os
import sys
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import LEGACY
from harness.bridge import plugin
from plugbridge.plugin_edge import polling
from plugbridge_kit import _logfmt


@pytest.mark.skipif(sys.platform != "linux", reason="the policy is Linux's")
def test_only_the_threads_of_grpc_are_patient(serve):
    bridge = serve(plugin("good"), "stdio")
    bridge.client().call("good__same", text="up").value()
    (child,) = (each for each in bridge.descendants() if "good.py" in each.cmdline()[-1])
    for process in (psutil.Process(bridge.process.pid), child):
        assert os.sched_getscheduler(process.pid) == os.SCHED_OTHER
        assert os.SCHED_BATCH in {os.sched_getscheduler(thread.id) for thread in process.threads()}


def test_a_quiet_answer_of_the_handshake_era_is_kept_alive(serve, tmp_path):
    """The general stream would not see this interval, so this also shows that the lean one is used."""
    (tmp_path / "sitecustomize.py").write_text(
        "from plugbridge.mcp_edge import answer_stream\nanswer_stream.PING_INTERVAL = 0.02"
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


@settings(derandomize=True, max_examples=300)
@given(
    st.dictionaries(
        st.text('a ="', min_size=1, max_size=2), st.text('aя ="\\\n\u00a0', max_size=3), max_size=3
    )
)
def test_the_quick_way_to_a_log_line_gives_the_same_line(values):
    careful = " ".join(f"{_logfmt._key(key)}={_logfmt._value(value)}" for key, value in values.items())
    assert _logfmt.fields(**values) == careful


@pytest.mark.anyio
async def test_polling_follows_only_a_quick_call_and_ends_by_itself(monkeypatch):
    now, polls = [0.0], []
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(polling, "_CORES", 2)
    poller, poll = polling.Poller(), polling.Poller._poll
    monkeypatch.setattr(polling.Poller, "_poll", lambda *arguments: (polls.append(1), poll(*arguments)))

    async def polls_in_call(seconds):
        polls.clear()
        poller.watch(answer := asyncio.get_running_loop().create_future())
        now[0] += seconds
        for _ in range(10):
            await asyncio.sleep(0)
        answer.set_result(None)
        await asyncio.sleep(0)
        return len(polls)

    first, quick, slow, after_slow = [await polls_in_call(seconds) for seconds in (0, 0, 1, 0)]
    assert (first, slow, after_slow) == (0, 2, 0)
    assert quick > 10
