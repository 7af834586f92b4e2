"""Launches a plugin at an address that only the bridge can use."""

import fcntl
import functools
import os
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.core.secrets import new_token
from plugbridge.plugins.runners.environment import plugin_environment
from plugbridge.plugins.runners.process import Process

SOCKET_NAME = "plugin.sock"
_PREFIX = "plugbridge-sock-"
# A socket's path holds 104 bytes on macOS, and gRPC libraries read it as a URI, each in its own way.
_USABLE_PARENT = re.compile(r"[A-Za-z0-9_./-]{1,64}")
_FALLBACK_PARENT = "/tmp"
# A folder younger than this may be one that another bridge has made and not yet locked.
_STALE_AFTER = 60


class PluginProcess(Process):
    def __init__(self, plugin: str, config: LaunchedPlugin, command: Sequence[str]) -> None:
        environment = plugin_environment(config)
        folder = self.secret = ""
        self._endpoint: str | tuple[str, int]
        with ExitStack() as cleanup:
            if config.transport == "unix":
                folder = cleanup.enter_context(socket_folder())
                self._endpoint = f"{folder}/{SOCKET_NAME}"
                self.address = f"unix:{self._endpoint}"
            else:
                self._endpoint = ("127.0.0.1", _free_port())
                self.address = "{}:{}".format(*self._endpoint)
                self.secret = environment["PLUGBRIDGE_SECRET"] = new_token()
            environment["PLUGBRIDGE_ADDRESS"] = self.address
            super().__init__(plugin, command, environment, config.cwd, folder=folder, terminal=config.debug)
            self._folder = cleanup.pop_all()

    def is_listening(self) -> bool:
        """Far cheaper than a failed gRPC connection, which also starts a back-off."""
        with socket.socket(socket.AF_UNIX if isinstance(self._endpoint, str) else socket.AF_INET) as probe:
            probe.settimeout(0.01)
            return probe.connect_ex(self._endpoint) == 0

    async def stop(self) -> None:
        with self._folder:
            await super().stop()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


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
