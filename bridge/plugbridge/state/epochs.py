"""Notices that the store may have forgotten something, so that a bridge can store it again.

An epoch ends when the store restarts, or when a record that marks the epoch has gone: the store was emptied,
or the clock jumped past the mark's expiry. The mark also expires in the ordinary way, which does no harm.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from plugbridge.core.concurrency import keep_running
from plugbridge.core.errors import CallError
from plugbridge.state.records import Key, Records, Room

_MARK = Key("epoch", "mark")
# Shorter than a task's record lasts, so a jump of the clock that expires a task expires the mark too.
MARK_SECONDS = 600.0
# How soon a bridge that has something to store again notices a new epoch.
POLL_INTERVAL = 0.5


class Epochs:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._latest: tuple[str, bytes | None] | None = None
        self._first_seen = 0.0
        self._restorers: list[Restorer] = []

    async def current(self) -> object:
        """A value that is equal only to those of the same epoch. Raises CallError."""
        mark = await self._records.get(_MARK)
        if mark is None:
            await self._records.add(_MARK, secrets.token_hex(8).encode(), MARK_SECONDS, Room.unlimited(0, ""))
            mark = await self._records.get(_MARK)  # Another bridge may have been first.
        epoch = await self._records.generation(), mark
        if epoch != self._latest:
            self._latest, self._first_seen = epoch, time.monotonic()
        return epoch

    async def age(self) -> float:
        """The seconds since this bridge first saw the current epoch. Raises CallError."""
        await self.current()
        return time.monotonic() - self._first_seen

    def restorer(self, restore: Callable[[], Awaitable[None]], is_needed: Callable[[], bool]) -> "Restorer":
        self._restorers.append(Restorer(self, restore, is_needed))
        return self._restorers[-1]

    def restore_again(self) -> None:
        """For a store that was out of reach. It may have missed a write, or hide that it restarted."""
        for restorer in self._restorers:
            restorer.is_due = True

    def close(self) -> None:
        for restorer in self._restorers:
            if restorer.polling:
                restorer.polling.cancel()


class Restorer:
    """Once started, it runs `restore` once in each epoch, until it is no longer needed."""

    def __init__(
        self, epochs: Epochs, restore: Callable[[], Awaitable[None]], is_needed: Callable[[], bool]
    ) -> None:
        self.polling: asyncio.Task[None] | None = None
        self.is_due = False
        self._epochs = epochs
        self._restore = restore
        self._is_needed = is_needed

    def start(self) -> None:
        self.polling = self.polling or keep_running(self._poll, "restoring what the store forgot")

    async def _poll(self) -> None:
        latest = None
        while self._is_needed():
            await asyncio.sleep(POLL_INTERVAL)
            with suppress(CallError):  # A full store takes no mark, but may take what is restored.
                epoch = await self._epochs.current()
                if epoch != latest:
                    latest, self.is_due = epoch, True
            if self.is_due:
                self.is_due = False
                try:
                    await self._restore()
                except CallError:  # The store may come back.
                    self.is_due = True
        self.polling = None
