"""Child processes whose output a test can wait for."""

import fcntl
import itertools
import os
import random
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from harness import ROOT, WAIT, forking

# Where scripts/install-tools puts programs.
TOOLS = ROOT / ".tools/bin"


class Feed:
    """A list that other threads fill."""

    def __init__(self):
        self.items = []
        self._changed = threading.Condition()

    def add(self, item):
        with self._changed:
            self.items.append(item)
            self._changed.notify_all()

    def matching(self, test):
        return [item for item in list(self.items) if test(item)]

    def wait(self, test, count=1, within=WAIT):
        """The `count`th item that passes the test."""
        with self._changed:
            found = self._changed.wait_for(lambda: self.matching(test)[count - 1 :], within)
        assert found, "waited in vain; the last seen:\n" + "\n".join(f"{x}"[:400] for x in self.items[-40:])
        return found[0]


class Logging:
    """Something whose `log` is a Feed of lines."""

    def line_with(self, *parts, count=1, within=WAIT):
        return self.log.wait(lambda line: all(part in line for part in parts), count, within)

    def lines_with(self, *parts):
        return self.log.matching(lambda line: all(part in line for part in parts))


class Program(Logging):
    """Its stderr is collected, and its stdout too unless the caller takes that."""

    def __init__(self, command, env=None, stdout=None, stdin=subprocess.DEVNULL, **options):
        self.log = Feed()
        reading, writing = os.pipe()
        self.process = forking.popen(
            command, env=environment(env), stdin=stdin, stdout=stdout or writing, stderr=writing, **options
        )
        os.close(writing)
        self._reader = threading.Thread(target=self._read, args=[reading], daemon=True)
        self._reader.start()

    def _read(self, descriptor):
        with os.fdopen(descriptor, errors="replace") as output:
            for line in output:
                self.log.add(line.rstrip("\n"))

    def wait(self):
        status = self.process.wait(WAIT)
        self._reader.join(WAIT)
        return status

    def stop(self):
        self.process.terminate()
        try:
            return self.wait()
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


def environment(extra=None):
    """This process's environment, less what would steer plugbridge or send loopback traffic to a proxy."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "PLUGBRIDGE_"))}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of hundreds of bridges would compile its source.
    return {**kept, "no_proxy": "127.0.0.1,localhost", "NO_PROXY": "127.0.0.1,localhost", **(extra or {})}


def eventually(test, within=WAIT):
    """For a state that announces no event, such as a process having gone."""
    deadline = time.monotonic() + within
    while not (result := test()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def _own_ports():
    """Below those that the system hands out, and apart from other workers', so nobody takes one first."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    first = 12_000 + 1000 * (worker % 20)
    ports = list(range(first, first + 1000))
    random.Random(os.getpid()).shuffle(ports)  # Two runs at once then rarely meet.
    return itertools.cycle(ports)


_PORTS = _own_ports()


def free_port():
    for port in itertools.islice(_PORTS, 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def needs(program):
    """The program's path. Without it the test is skipped by name, or in CI fails."""
    return (
        shutil.which(program, path=TOOLS) or shutil.which(program) or missing(f"{program} is not installed")
    )


def needs_node_22():
    node = needs("node")
    version = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout
    return node if int(version[1:].split(".")[0]) >= 22 else missing("Node 22 is not installed")


def missing(reason):
    """Skips a test that lacks something it needs. In CI, which must run every test, it fails instead."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def node_project(path="tests/node"):
    """A folder of Node programs, with their packages installed."""
    npm, folder = needs("npm"), ROOT / path
    manifest, stamp = folder / "package.json", folder / "node_modules/installed.json"
    with manifest.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != manifest.read_text():
            subprocess.run([npm, "install", "--no-package-lock", "--no-audit"], cwd=folder, check=True)
            stamp.write_text(manifest.read_text())
    return folder
