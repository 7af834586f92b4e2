"""Notices that the store may have forgotten something.

An epoch ends when the store restarts, or when a record that marks the epoch has gone: the store was emptied,
or the clock jumped past the mark's expiry. The mark also expires in the ordinary way, which does no harm.
"""

import secrets
import time

from plugbridge.state.records import Key, Records, Room

_MARK = Key("epoch", "mark")
# Shorter than a task's record lasts, so a jump of the clock that expires a task expires the mark too.
MARK_SECONDS = 600.0


class Epochs:
    """Every method raises CallError if the store cannot be used."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._latest: tuple[str, bytes | None] | None = None
        self._first_seen = 0.0

    async def current(self) -> object:
        """A value that is equal only to those of the same epoch."""
        mark = await self._records.get(_MARK)
        if mark is None:
            await self._records.add(_MARK, secrets.token_hex(8).encode(), MARK_SECONDS, Room.unlimited(0, ""))
            mark = await self._records.get(_MARK)  # Another bridge may have been first.
        epoch = await self._records.generation(), mark
        if epoch != self._latest:
            self._latest, self._first_seen = epoch, time.monotonic()
        return epoch

    async def age(self) -> float:
        """The seconds since this bridge first saw the current epoch."""
        await self.current()
        return time.monotonic() - self._first_seen
