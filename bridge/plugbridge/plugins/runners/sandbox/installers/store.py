"""Keeps one plugin's installations, which its instances and every bridge on the same sources share.

PLUGIN-DIGEST/lock           held while installing
              cache/         the installer's downloads
              KEY.json       names a finished installation
              KEY-RANDOM/    an installation, locked while a process runs from it
                  packages/  all of it that an installer can write, and a plugin read
"""

import asyncio
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from plugbridge.config.package_caches import own_cache
from plugbridge.core.folder_lock import locked
from plugbridge.plugins.runners import NOT_INSTALLED, StartFailed
from plugbridge.plugins.runners.install_steps import acquire, no_cache
from plugbridge.plugins.runners.sandbox.installers.request import Request
from plugbridge.telemetry.log import log, relay

# A package with no fixed version is installed anew after this long. At each start, every user would wait.
REFRESH_SECONDS = 24 * 3600.0
# Room to compile something large, and still an end for an install script that hangs.
INSTALL_SECONDS = 1800.0


class Place(NamedTuple):
    """Where one installation is made."""

    packages: Path
    cache: Path
    notes: Path
    """For the bridge's files for the installer, which can only read them. It is removed afterwards."""


class Made(msgspec.Struct, frozen=True):
    """What the bridge must remember of an installation."""

    program: str = ""
    """The name of the one to run, if the command does not say."""
    interpreter: str = ""


class _Record(msgspec.Struct):
    folder: str
    made: Made


class Installation(NamedTuple):
    packages: Path
    made: Made


Make = Callable[[Place], Awaitable[Made]]


async def installation(
    request: Request, what: str, facts: list[object], make: Make, *, is_pinned: bool
) -> Installation:
    """A change to the facts gives another. It is kept until `request.cleanup` closes. Raises StartFailed."""
    try:
        return await _Store(request, what, facts, is_pinned).get(make)
    except OSError as error:
        raise no_cache(error) from None


class _Store:
    def __init__(self, request: Request, what: str, facts: list[object], is_pinned: bool) -> None:
        self._request = request
        self._what = what
        self._is_pinned = is_pinned
        owner = f"{request.plugin}-{_digest(request.surroundings.config.sources)}"
        self._root = own_cache().resolve() / "sandboxed" / owner
        self._record = self._root / f"{_digest(facts)}.json"

    async def get(self, make: Make) -> Installation:
        # This writes nothing, so a prepared cache may be read-only.
        if not self._is_due() and (found := self._use()):
            return found
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._root / "lock").open("a") as lock:
            await acquire(lock)
            if not self._is_due() and (found := self._use()):
                return found
            try:
                await self._make(make)
            except StartFailed as error:
                if not (found := self._use()):
                    raise
                self._record.touch()
                plugin, problem = self._request.plugin, f"{error}{error.quoted}"
                log.warning(
                    "plugin %s keeps its version of %s for another day: it %s", plugin, self._what, problem
                )
            else:
                found = self._use()
            await asyncio.to_thread(self._sweep)
        if not found:
            raise StartFailed(NOT_INSTALLED, f": something removed them from {self._root}")
        return found

    def _is_due(self) -> bool:
        if self._is_pinned or not os.access(self._record, os.W_OK):
            return False
        return time.time() - self._record.stat().st_mtime > REFRESH_SECONDS

    def _use(self) -> Installation | None:
        if not (record := _read(self._record)):
            return None
        folder = self._root / record.folder
        try:
            self._request.cleanup.enter_context(locked(folder, shared=True))
        except (FileNotFoundError, BlockingIOError):
            return None
        if not ((folder / "packages").is_dir() and Path(record.made.interpreter).exists()):
            return None
        return Installation(folder / "packages", record.made)

    async def _make(self, make: Make) -> None:
        await asyncio.to_thread(self._sweep)
        folder = Path(tempfile.mkdtemp(prefix=f"{self._record.stem}-", dir=self._root))
        place = Place(folder / "packages", self._root / "cache", folder / "notes")
        for each in place:
            each.mkdir(exist_ok=True)
        relay(self._request.plugin, [f"Installing {self._what}, in a sandbox, into {folder}"])
        try:
            async with asyncio.timeout(INSTALL_SECONDS):
                made = await make(place)
        except TimeoutError:
            raise StartFailed(f"{NOT_INSTALLED} within {INSTALL_SECONDS / 60:g} minutes") from None
        except ValueError as error:
            raise StartFailed(NOT_INSTALLED, f": a setting cannot be read: {error}") from None
        finally:
            _remove(place.notes)  # It may hold an index's credentials.
        draft = self._record.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(_Record(folder.name, made)))
        draft.replace(self._record)

    def _sweep(self) -> None:
        """Removes those that were interrupted or replaced, once no process runs from them."""
        current = {record.folder for record in map(_read, self._root.glob("*.json")) if record}
        for folder in self._root.glob("*-*"):
            if folder.name not in current:
                with suppress(OSError), locked(folder):
                    _remove(folder)


def _read(file: Path) -> _Record | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Record)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _remove(folder: Path) -> None:
    """rmtree follows no link."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]
