"""Plugins that crash, hang or will not stop."""

import os
import signal
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from harness import MODERN, PLUGINS
from harness.bridge import is_gone, plugbridge, plugin
from harness.in_process import command
from harness.programs import eventually
from harness.startup import run_at_startup

QUICK_PROBES = 'probe_interval = "200ms"\n'
STUCK_SOONER = """
import sys, unittest.mock
unittest.mock.patch("plugbridge.plugins.health.STUCK_AFTER", 2).start()
print("patched STUCK_AFTER", file=sys.stderr)
"""


def pid(client):
    return client.call("unruly__inspect").value()["pid"]


def test_only_a_safe_call_is_repeated_after_a_crash_and_the_catalog_never_changes(serve, tmp_path):
    settings = (
        "tools.crash_once.retry = true\ntools.stream_then_crash.retry = true\ntools.crash_safe.retry = false"
    )
    bridge = serve(plugin("unruly", settings=settings))
    bridge.line_with("plugin unruly is ready")  # A plugin that is late for the first list changes it.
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
    shown = command("status", bridge.url)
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


def test_a_replica_that_ignores_cancel_is_replaced_and_its_other_calls_finish(serve, tmp_path):
    config = plugin("unruly", settings=QUICK_PROBES + 'tools.ignore_cancel.timeout = "200ms"')
    bridge = serve(config, "stdio", run_at_startup(tmp_path, STUCK_SOONER, only_in="serve"))
    bridge.line_with("patched STUCK_AFTER")
    client = bridge.client()
    stuck = psutil.Process(pid(client))
    innocent = client.call("unruly__record", tag="innocent", seconds=4)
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


def test_a_plugin_restarts_after_its_temporary_folder_is_removed(serve):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        client = serve(plugin("unruly"), "stdio", {"TMPDIR": parent}).client()
        first = pid(client)
    client.call("unruly__crash").error()
    assert pid(client) != first


def test_time_in_which_the_bridge_did_not_run_is_no_fault(serve):
    settings = QUICK_PROBES + 'breaker.failures = 1\ntimeout = "1s"'
    bridge = serve(plugin("unruly", settings=settings))
    client = bridge.client()
    first = pid(client)
    call = client.call("unruly__hang", tag="asleep")
    bridge.line_with("hanging asleep")
    everyone = [psutil.Process(bridge.process.pid), *bridge.descendants()]
    for process in everyone:
        process.suspend()
    time.sleep(1.3)  # The pause itself.
    for process in everyone:
        process.resume()
    assert call.error()["code"] == "deadline_exceeded"
    assert bridge.status("unruly")["open_breakers"] == []
    assert pid(client) == first


# Makes a function of the bridge fail once, each time that the file `fault` appears.
FAULT = """
import importlib, pathlib
owner, name = importlib.import_module({module!r}), {name!r}
for step in name.split(".")[:-1]:
    owner = getattr(owner, step)
real, flag = getattr(owner, name.split(".")[-1]), pathlib.Path({flag!r})
def failing(*args, **kwargs):
    if flag.exists():
        flag.unlink()
        raise RuntimeError("injected")
    return real(*args, **kwargs)
setattr(owner, name.split(".")[-1], failing)
"""


def serve_with_fault(serve, folder, module, name, settings=""):
    fault = FAULT.format(module=f"plugbridge.{module}", name=name, flag=str(folder / "fault"))
    return serve(plugin("unruly", settings=settings), env=run_at_startup(folder, fault, only_in="serve"))


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("plugins.replica", "Replica.until_probe"),
        ("plugins.replica", "Replica.revive"),
    ],
)
def test_a_fault_in_supervision_is_logged_and_the_plugin_is_supervised_again(serve, tmp_path, module, name):
    bridge = serve_with_fault(serve, tmp_path, module, name, QUICK_PROBES)
    client = bridge.client()
    first = psutil.Process(pid(client))
    (tmp_path / "fault").touch()
    bridge.line_with("ERROR the supervision of plugin unruly failed")
    bridge.line_with("plugin unruly is ready", count=2)
    eventually(lambda: is_gone(first))
    os.kill(second := pid(client), signal.SIGKILL)
    bridge.line_with("plugin unruly is ready", count=3)
    assert pid(client) != second


def test_a_fault_in_the_first_start_is_logged_and_tried_again(serve, tmp_path):
    (tmp_path / "fault").touch()
    bridge = serve_with_fault(serve, tmp_path, "catalog", "Catalog.publish")
    bridge.line_with("ERROR the supervision of plugin unruly failed")
    bridge.line_with("plugin unruly is ready")
    assert pid(bridge.client())


def test_a_fault_in_a_reload_does_not_end_the_bridge(serve, tmp_path):
    bridge = serve_with_fault(serve, tmp_path, "catalog", "Catalog.reconfigure")
    client = bridge.client()
    first = pid(client)
    (tmp_path / "fault").touch()
    assert "not reloaded, because of a fault in the bridge" in bridge.reload()
    assert pid(client) == first
    assert bridge.reload().endswith("INFO reloaded")
