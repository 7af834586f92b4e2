"""Several copies of a plugin, and the queue in front of them."""

import json
import re
import sys
from contextlib import ExitStack

import pytest

from harness import PLUGINS
from harness.bridge import plugin
from harness.programs import Program, eventually, free_port
from harness.startup import run_at_startup

# Stands in for DNS: the bridge resolves replicas.test to the addresses in a file.
RESOLVER = """
import pathlib, socket
real = socket.getaddrinfo
def getaddrinfo(host, *args, **kwargs):
    file = pathlib.Path({hosts!r})
    hosts = file.read_text().split() if host == "replicas.test" else [host]
    if not hosts:
        raise socket.gaierror("no such name")
    return [found for each in hosts for found in real(each, *args, **kwargs)]
socket.getaddrinfo = getaddrinfo
"""


@pytest.fixture
def run_at():
    with ExitStack() as stack:

        def start(address):
            command = [sys.executable, "-u", PLUGINS / "unruly.py"]
            program = stack.enter_context(Program(command, {"PLUGBRIDGE_ADDRESS": address}))
            program.line_with("unruly serves")
            return program

        yield start


def pids(client):
    return {client.call("unruly__inspect_safe").value()["pid"] for _ in range(6)}


def test_the_least_busy_replica_takes_the_call_and_gets_its_cancel(serve):
    bridge = serve(plugin("unruly", settings="replicas = 3"))
    client = bridge.client()
    bridge.line_with("plugin unruly is ready", count=3)
    assert len(everyone := pids(client)) == 3
    calls, busy = {}, {}
    for tag in ("first", "second"):
        calls[tag] = client.call("unruly__hang", {"plugbridge/correlationId": tag}, tag=tag)
        busy[tag] = int(re.search(r"in (\d+)", bridge.line_with(f"hanging {tag}"))[1])
    assert len(idle := pids(client)) == 1
    assert idle == everyone - set(busy.values())
    assert sorted(each["in_flight"] for each in bridge.status("unruly")["replicas"]) == [0, 1, 1]
    for tag, call in calls.items():
        call.cancel()
        assert bridge.line_with(f"cancel CANCEL_REASON_CLIENT {tag}").endswith(f"in {busy[tag]}")


def test_a_list_of_addresses_survives_one_going_and_takes_it_back(host, run_at):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    first, second = map(run_at, addresses)
    bridge = host(f"[plugins.unruly]\naddress = {json.dumps(addresses)}")
    client = bridge.client()
    bridge.line_with("is ready", count=2)
    assert pids(client) == {first.process.pid, second.process.pid}
    first.stop()
    assert pids(client) == {second.process.pid}
    eventually(lambda: bridge.status("unruly")["state"] == "degraded")
    second.stop()
    assert client.call("unruly__inspect_safe").error()["code"] == "unavailable"
    assert bridge.get("/readyz")[0] == 200
    third = run_at(addresses[0])
    bridge.line_with("is ready", count=3)
    assert pids(client) == {third.process.pid}


def test_a_name_is_followed_as_its_addresses_change(serve, run_at, tmp_path):
    port = free_port()
    first, second = (run_at(f"127.0.0.{n}:{port}") for n in (2, 3))
    (tmp_path / "hosts").write_text("127.0.0.2 127.0.0.3")
    config = f"[plugins.unruly]\naddress = 'replicas.test:{port}'\ninsecure = true\nprobe_interval = '300ms'"
    bridge = serve(config, env=run_at_startup(tmp_path, RESOLVER.format(hosts=str(tmp_path / "hosts"))))
    client = bridge.client()
    bridge.line_with("is ready", count=2)
    assert pids(client) == {first.process.pid, second.process.pid}
    (tmp_path / "hosts").write_text("127.0.0.3")
    eventually(lambda: pids(client) == {second.process.pid})
    (tmp_path / "hosts").write_text("")
    bridge.line_with("has no replica at replicas.test")
    assert pids(client) == {second.process.pid}


def test_work_that_goes_on_after_its_deadline_keeps_its_place(serve, tmp_path):
    bridge = serve(plugin("ledger", settings="max_concurrency = 1"))
    client, gate = bridge.client(), tmp_path / "gate"
    client.call("ledger__lookup").value()
    first = client.call("ledger__grind", gate=str(gate))
    bridge.line_with("grinding")
    first.cancel()
    for _ in range(4):
        error = client.call("ledger__grind", {"plugbridge/timeoutMs": 150}, gate=str(gate)).error()
        assert (error["code"], error["may_have_run"]) == ("deadline_exceeded", False)
    waiting = client.call("ledger__grind", gate=str(gate))
    gate.touch()
    assert waiting.value() == "ground"
    bridge.line_with("grinding", count=2)
    assert bridge.lines_with("grinding") == ["[ledger] grinding with 1 at once"] * 2
