"""A launched plugin's process group and its private socket, neither of which can outlive the bridge."""

import asyncio
import fcntl
import functools
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.plugin_edge.supervision.environment import plugin_environment
from plugbridge.plugin_edge.supervision.output import Output

# From TERM to KILL: time to close a database and flush telemetry.
STOP_GRACE = 3.0

# This shell leads the process group, and blocks on a pipe that only the bridge holds. When the bridge ends,
# even by SIGKILL, the pipe closes and the shell kills the group.
_WATCHER = (
    """trap '' TERM INT HUP; read _; kill -s TERM 0; [ -z "$1" ] || rm -rf "$1"; sleep 1; kill -s KILL 0"""
)


class Process:
    """Launches at once, and raises OSError if it cannot."""

    def __init__(self, plugin: str, config: LaunchedPlugin) -> None:
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self._terminated = False
        with ExitStack() as cleanup:
            environment = plugin_environment(config)
            folder = ""
            self.secret = ""
            self._endpoint: str | tuple[str, int]
            if config.transport == "unix":
                folder = cleanup.enter_context(socket_folder())
                self._endpoint = f"{folder}/{SOCKET_NAME}"
                self.address = f"unix:{self._endpoint}"
            else:
                self._endpoint = ("127.0.0.1", _free_port())
                self.address = "{}:{}".format(*self._endpoint)
                self.secret = environment["PLUGBRIDGE_SECRET"] = secrets.token_urlsafe()
            environment["PLUGBRIDGE_ADDRESS"] = self.address

            watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHER, "plugbridge-watcher", folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                process_group=0,
            )
            # The watcher is reaped last, so until then the group's id cannot pass to a stranger.
            cleanup.enter_context(watcher)
            self._group = watcher.pid
            cleanup.callback(self._signal, signal.SIGKILL)

            reading, writing = os.pipe()
            self.output = Output(plugin, reading)
            cleanup.callback(self.output.close)
            with os.fdopen(writing, "wb") as pipe:
                self._child = subprocess.Popen(
                    config.launch_command,
                    stdin=subprocess.DEVNULL,
                    stdout=pipe,
                    stderr=pipe,
                    cwd=config.cwd,
                    env=environment,
                    process_group=self._group,
                )
            self._cleanup = cleanup.pop_all()
        self.pid = self._child.pid
        threading.Thread(target=self._wait, name=f"wait-{plugin}", daemon=True).start()

    @property
    def ending(self) -> str:
        """How the process ended, to follow the plugin's name in a sentence."""
        code = self._child.returncode
        return (
            f"exited with code {code}"
            if code >= 0
            else f"was killed by signal {-code} ({signal.strsignal(-code)})"
        )

    def is_listening(self) -> bool:
        """Far cheaper than a failed gRPC connection, which also starts a back-off."""
        with socket.socket(socket.AF_UNIX if isinstance(self._endpoint, str) else socket.AF_INET) as probe:
            probe.settimeout(0.01)
            return probe.connect_ex(self._endpoint) == 0

    async def terminate(self) -> bool:
        """Asks the group to exit, and says whether the plugin did so in time."""
        if not self._terminated:
            self._terminated = True
            self._signal(signal.SIGTERM)
            self._signal(signal.SIGCONT)
            await asyncio.wait([self.exited], timeout=STOP_GRACE)
        return self.exited.done()

    async def stop(self) -> None:
        """Ends the whole group, grandchildren included."""
        try:
            await self.terminate()
        finally:
            self._child.kill()  # It may have left the group.
            self._cleanup.close()

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
            os.killpg(self._group, number)

    def _wait(self) -> None:
        self._child.wait()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self.exited.set_result, None)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


SOCKET_NAME = "plugin.sock"
_PREFIX = "plugbridge-sock-"
# A socket's path holds 104 bytes on macOS, and gRPC libraries read it as a URI, each in its own way.
_USABLE_PARENT = re.compile(r"[A-Za-z0-9_./-]{1,64}")
_FALLBACK_PARENT = "/tmp"
# A folder younger than this may be one that another bridge has made and not yet locked.
_STALE_AFTER = 60


@contextmanager
def socket_folder() -> Iterator[str]:
    """It is locked while in use. An unlocked one is left from a bridge that was killed with its watcher."""
    try:
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=_swept_parent())
    except OSError:  # TMPDIR may have been removed since the bridge started.
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=_FALLBACK_PARENT)
    try:
        with _locked(Path(folder)):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _swept_parent() -> str:
    parent = tempfile.gettempdir()
    parent = parent if _USABLE_PARENT.fullmatch(parent) else _FALLBACK_PARENT
    for folder in Path(parent).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            facts = folder.lstat()
            if facts.st_uid == os.getuid() and facts.st_mtime < time.time() - _STALE_AFTER:
                with _locked(folder):
                    (folder / SOCKET_NAME).unlink(missing_ok=True)
                    folder.rmdir()
    return parent


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
