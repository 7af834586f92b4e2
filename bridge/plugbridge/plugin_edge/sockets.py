"""Private folders for plugins' sockets."""

import fcntl
import functools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SOCKET_NAME = "plugin.sock"
_PREFIX = "plugbridge-sock-"
# A socket's path holds 104 bytes on macOS, and gRPC libraries read it as a URI, each in its own way.
_USABLE_PARENT = re.compile(r"[A-Za-z0-9_./-]{1,64}")
_FALLBACK_PARENT = "/tmp"
# A folder younger than this may be one that another bridge has made and not yet locked.
_STALE_AFTER = 60


@contextmanager
def socket_folder() -> Iterator[str]:
    """It is locked while in use, which tells it from one whose bridge and watcher were both killed."""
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
