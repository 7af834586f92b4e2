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
        self.connections = 0
        """Each new connection to the store begins an epoch, since a server may hide that it restarted."""
        self._records = records
        self._latest: object = None
        self._first_seen = 0.0
        self._polling: asyncio.Task[None] | None = None

    async def age(self) -> float:
        """The seconds since this bridge first saw the current epoch. Raises CallError."""
        await self._current()
        return time.monotonic() - self._first_seen

    def follow(self, restore: Callable[[], Awaitable[None]], is_needed: Callable[[], bool]) -> None:
        """Runs `restore` once in each epoch, for as long as it is needed. It is safe to repeat."""

        async def poll() -> None:
            restored = None
            while is_needed():
                await asyncio.sleep(POLL_INTERVAL)
                with suppress(CallError):  # The store may come back.
                    epoch = await self._current()
                    if epoch != restored:
                        await restore()
                        restored = epoch

        if self._polling is None or self._polling.done():
            self._polling = keep_running(poll, "restoring what the store forgot")

    def close(self) -> None:
        if self._polling:
            self._polling.cancel()

    async def _current(self) -> object:
        """A value that is equal only to those of the same epoch."""
        mark = await self._records.get(_MARK)
        if mark is None:
            await self._records.add(_MARK, secrets.token_hex(8).encode(), MARK_SECONDS, Room.unlimited(0, ""))
            mark = await self._records.get(_MARK)  # Another bridge may have been first.
        epoch = await self._records.generation(), mark, self.connections
        if epoch != self._latest:
            self._latest, self._first_seen = epoch, time.monotonic()
        return epoch
