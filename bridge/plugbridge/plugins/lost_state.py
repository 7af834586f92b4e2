"""Tells a user, once, that the instance which served them before has gone, and its state with it."""

import asyncio
import os
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from plugbridge.core.call import Call
from plugbridge.core.errors import CallError
from plugbridge.core.fair_table import FairTable
from plugbridge.core.outcome import Content
from plugbridge.core.shares import User
from plugbridge.state.records import FORMAT, Records, Room, Table, id_from

# The pairs of a user and a plugin that are remembered. One that is forgotten only goes untold.
MAX_VISITS = 100_000
MAX_VISITS_PER_USER = 1000
# No conversation goes on after a week. A record is renewed well before that.
KEEP = 7 * 86_400.0
RENEW_AFTER = 86_400.0
# The answer is ready by then, and a note is not worth a longer wait for the store.
STORE_WAIT = 1.0


class _Record(msgspec.Struct):
    format: int
    replica: str
    """The bridge's process and the incarnation."""


class _Visit(NamedTuple):
    incarnation: int
    stored_at: float


class LostState:
    def __init__(self, records: Records | None) -> None:
        """With `records`, it also knows of instances on other bridges, and from before a restart."""
        self._table = Table(records, "visit", _Record) if records else None
        self._visits = FairTable[str, _Visit](MAX_VISITS)
        self._bridge = os.urandom(8).hex()

    async def note_for(self, call: Call) -> list[Content]:
        """The block to add to the answer that a replica has just given, if any."""
        plugin, incarnation = call.target.plugin, call.state.incarnation
        user = call.caller.tenant, call.caller.user
        last, now = self._visits.get(user, plugin), time.time()
        if last and incarnation < last.incarnation:
            return []  # An old version is finishing a call.
        if last and incarnation == last.incarnation and now < last.stored_at + RENEW_AFTER:
            return []
        self._visits.put(user, plugin, _Visit(incarnation, now))
        is_lost = last is not None and last.incarnation != incarnation
        is_lost |= await self._was_elsewhere(user, plugin, f"{self._bridge}:{incarnation}")
        if not is_lost:
            return []
        return [Content(f"Note: {plugin} was restarted, so any state that it held in memory was lost.")]

    async def _was_elsewhere(self, user: User, plugin: str, replica: str) -> bool:
        if self._table is None:
            return False
        owner = id_from(*user)
        id, record = f"{plugin}:{owner}", _Record(FORMAT, replica)
        found = None
        with suppress(CallError, TimeoutError, msgspec.DecodeError):
            async with asyncio.timeout(STORE_WAIT):
                if found := await self._table.get(id):
                    await self._table.swap(found, record, KEEP)
                else:
                    await self._table.add(id, record, KEEP, Room(1, owner, MAX_VISITS_PER_USER, MAX_VISITS))
        return found is not None and found.record.replica != replica
