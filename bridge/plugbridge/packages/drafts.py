"""The folders in which fetches work. Each is locked by its process, so one that is not was left by a kill."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from plugbridge.core.folder_lock import locked

_PREFIX = ".draft-"


@contextmanager
def draft(store: Path, name: str, wait: Callable[[], None]) -> Iterator[Path]:
    """An empty folder, which is removed afterwards. It calls `wait` while another has that name."""
    folder = store / f"{_PREFIX}{name}"
    store.mkdir(parents=True, exist_ok=True)
    while True:
        sweep(store)
        with ExitStack() as stack:
            try:
                folder.mkdir(mode=0o700)
            except FileExistsError:
                _try_to_remove(folder)  # Unlike the sweep, it raises if that can never be done.
            else:
                if stack.enter_context(_locking(folder)):  # Else a sweep came between the two steps.
                    stack.callback(shutil.rmtree, folder, ignore_errors=True)
                    yield folder
                    return
        wait()


def sweep(store: Path) -> None:
    for folder in store.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It may be another user's, or the store may be read-only.
            _try_to_remove(folder)


def _try_to_remove(folder: Path) -> None:
    with _locking(folder) as is_held:
        if is_held:
            shutil.rmtree(folder)


@contextmanager
def _locking(folder: Path) -> Iterator[bool]:
    """Says whether this holds the lock of the folder that has the name now."""
    with ExitStack() as stack:
        try:
            descriptor = stack.enter_context(locked(folder))
            is_held = os.path.samestat(os.fstat(descriptor), folder.stat())
        except (BlockingIOError, FileNotFoundError):
            is_held = False
        yield is_held
