"""Plugins that crash, hang or will not stop."""

import os
import signal
import tempfile
from pathlib import Path

import psutil

from harness import MODERN, PLUGINS
from harness.bridge import is_gone, plugbridge, plugin
from harness.programs import eventually

QUICK_PROBES = 'probe_interval = "200ms"\n'


def pid(client):
    return client.call("unruly__inspect").value()["pid"]


def test_only_a_safe_call_is_repeated_after_a_crash_and_the_catalog_never_changes(serve, tmp_path):
    settings = (
        "tools.crash_once.retry = true\ntools.stream_then_crash.retry = true\ntools.crash_safe.retry = false"
    )
    bridge = serve(plugin("unruly", settings=settings))
    client = bridge.client(MODERN).listen()
    tools = client.tools()

    for tool in ("crash_once_safe", "crash_once"):
        pid(client)
        assert client.call(f"unruly__{tool}", flag=str(tmp_path / tool)).value() == "recovered"
    for tool in ("crash", "crash_safe"):
        error = client.call(f"unruly__{tool}").error()
        assert (error["code"], error["retryable"], error["may_have_run"]) == ("unavailable", False, True)
        assert client.tools() == tools
        assert pid(client), "a call that comes during the restart waits for it"
    assert client.call("unruly__stream_then_crash").error()["details"]["partial"] == "so far"
    pid(client)

    bridge.line_with("plugin unruly exited with code 7", "about to crash")
    assert bridge.status("unruly")["restarts"] == 5
    assert client.heard("notifications/tools/list_changed") == []


def test_a_tool_that_always_crashes_does_not_shut_out_the_rest(serve):
    client = serve(plugin("unruly"), "stdio").client()
    for _ in range(2):
        assert client.call("unruly__crash_safe").error()["code"] == "unavailable"
    assert pid(client)


def test_a_crash_loop_is_reported_backs_off_and_ends_when_the_cause_does(serve):
    bridge = serve(plugin("unruly"))
    client = bridge.client()
    first = pid(client)
    (bridge.folder / "broken").touch()
    os.kill(first, signal.SIGKILL)
    bridge.line_with("plugin unruly is in a crash loop: 3 failures in a row; the next try is in 1 s")
    bridge.line_with("exited with code 3 before it was ready", "cannot open the database")

    error = client.call("unruly__inspect").error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("unavailable", True, False)
    assert "exited with code 3" in error["error"]
    assert "database" not in error["error"], "a plugin's output is for the operator"
    assert "unruly__inspect" in client.tools()
    shown = plugbridge("status", bridge.url)
    assert shown.returncode == 1
    assert shown.stdout.splitlines()[1].split()[:3] == ["unruly", "crash_loop", "0/1"]

    (bridge.folder / "broken").unlink()
    bridge.line_with("plugin unruly is ready", count=2)
    assert pid(client) != first
    assert bridge.status("unruly")["restarts"] <= 6


def test_a_busy_plugin_is_left_alone_and_a_frozen_one_is_replaced(serve):
    # If it is frozen before it can say that the work has stopped, it counts as busy until this deadline.
    bridge = serve(plugin("unruly", settings=QUICK_PROBES + 'tools.block.timeout = "5s"'), "stdio")
    client = bridge.client()
    first = pid(client)
    blocking = client.call("unruly__block", seconds=1.5)
    bridge.line_with("missed a health probe")
    queued = client.call("unruly__inspect")
    # Its client giving up does not make the work a hang.
    blocking.cancel()
    assert queued.value()["pid"] == first

    frozen = psutil.Process(first)
    frozen.suspend()
    bridge.line_with("plugin unruly stopped answering")
    assert pid(client) != first
    eventually(lambda: is_gone(frozen))


def test_a_replica_that_ignores_cancel_is_replaced_and_its_other_calls_finish(serve):
    bridge = serve(plugin("unruly", settings=QUICK_PROBES + 'tools.ignore_cancel.timeout = "200ms"'), "stdio")
    client = bridge.client()
    stuck = psutil.Process(pid(client))
    innocent = client.call("unruly__record", tag="innocent", seconds=7)
    assert client.call("unruly__ignore_cancel").error()["code"] == "deadline_exceeded"
    assert pid(client) == stuck.pid
    bridge.line_with("still runs a call long after its deadline")
    bridge.line_with("plugin unruly is ready", count=2)
    assert pid(client) != stuck.pid
    assert innocent.value() == {"tag": "innocent"}
    eventually(lambda: is_gone(stuck))


def test_socket_folders_that_nothing_holds_are_swept_away(serve):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        client = serve(plugin("unruly"), "stdio", {"TMPDIR": parent}).client()
        pid(client)
        (held,) = Path(parent).iterdir()
        stale, foreign = Path(parent, "plugbridge-sock-stale"), Path(parent, "plugbridge-sock-foreign")
        for folder, file in ((stale, "plugin.sock"), (foreign, "notes.txt")):
            folder.mkdir()
            (folder / file).touch()
        for folder in (held, stale, foreign):
            os.utime(folder, (0, 0))
        assert plugbridge("list", PLUGINS / "unruly.py", env={"TMPDIR": parent}).returncode == 0
        assert (held.exists(), stale.exists(), foreign.exists()) == (True, False, True)
