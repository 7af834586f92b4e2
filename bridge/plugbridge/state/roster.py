"""The bridges that can hold instances: where each is reached, and whether it still runs.

Each has a record in the store, which it rewrites at every heartbeat and which expires when it falls silent.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from plugbridge.core import jsontext
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CallError
from plugbridge.state import State
from plugbridge.state.records import FORMAT, Found, Room, Table

HEARTBEAT = 0.5
# A bridge that is silent for this long has gone. Its users lose their state, so no mere stall may count.
SILENCE_LIMIT = 10.0
# One that cannot be reached either has gone if it is silent for this many looks, two to a heartbeat. It is a
# count and not a time, since a slow store slows the heartbeats too.
UNREACHABLE_LOOKS = 6
# After the store was down or forgot something, the other bridges have this long to write their records again.
RECOVERY_WAIT = 4 * HEARTBEAT
# Nobody waits on a bridge that holds no lease. It keeps its record only to notice when the store forgets.
IDLE_HEARTBEAT = 0.4 * SILENCE_LIMIT


class _Record(msgspec.Struct):
    format: int
    url: str
    key: str
    beats: int
    is_draining: bool


@dataclass(eq=False)
class Peer:
    """Another bridge, as it was last seen."""

    id: str
    url: str = ""
    key: str = field(default="", repr=False)
    """It signs the requests that are relayed to it, and is known only through the store."""
    beats: int = 0
    takes_calls: bool = True
    """False once it drains or has gone."""
    answered_at: dict[str, float] = field(default_factory=dict)
    """By URL: when that last proved to lead to it."""
    on_gone: set[Callable[[], None]] = field(default_factory=set)


class Roster:
    def __init__(
        self, state: State, own_url: Callable[[], Awaitable[str]], is_draining: Callable[[], bool]
    ) -> None:
        self.id = secrets.token_hex(8)
        self.key = secrets.token_hex(32)
        self.is_draining = is_draining
        self.lapses = 0
        """How often this bridge has been out of touch, or the store may have forgotten something."""
        self._state = state
        self._table = Table(state.records, "bridge", _Record)
        self._own_url = own_url
        self._peers: dict[str, Peer] = {}
        self._written: Found[_Record] | None = None
        self._generation = ""
        self._epoch: tuple[str, int] | None = None
        self._beating: asyncio.Task[None] | None = None
        self._error: CallError | None = None
        self._tried_at = self._recovered_at = -math.inf

    @property
    def is_overdue(self) -> bool:
        """Whether the others may have given this bridge up, because it was paused."""
        return time.monotonic() - self._tried_at > SILENCE_LIMIT / 2

    @property
    def is_cut_off(self) -> bool:
        """Whether the latest heartbeat did not reach the store."""
        return self._error is not None and not self.is_overdue

    async def beat(self) -> None:
        """Writes this bridge's record, in a write that begins after this call. Raises CallError."""
        if self._beating and not self._beating.done():
            await asyncio.wait([self._beating])
        if self._beating is None or self._beating.done():
            self._beating = spawn(self._try_to_write(), "telling the other bridges of this one")
        await asyncio.wait([self._beating])
        if self._error:
            raise CallError(self._error.code, self._error.message, retryable=True, retry_after=1)

    async def recovery_left(self) -> float:
        """The seconds until a record that is missing proves that nobody wants it. Raises CallError."""
        # A heartbeat asks this only on a new connection, since it would double the cost.
        self._generation = await self._state.records.generation()
        await self.beat()
        return max(self._recovered_at - time.monotonic(), 0)

    async def find(self, id: str) -> Peer | None:
        """None if that bridge has no record. Raises CallError."""
        found = await self._table.get(id)
        if found is None:
            return None
        peer, record = self._peers.setdefault(id, Peer(id)), found.record
        peer.url, peer.key, peer.beats = record.url, record.key, record.beats
        peer.takes_calls = not record.is_draining
        return peer

    async def check_peers(self) -> None:
        """Notices those that have gone. Raises CallError."""
        peers = list(self._peers.values())
        # All at once, or each further bridge would put off the next heartbeat.
        found = await asyncio.gather(*(self.find(peer.id) for peer in peers))
        for peer, still_there in zip(peers, found, strict=True):
            if not still_there and not await self.recovery_left():
                self._forget(peer)

    async def has_left(self, peer: Peer) -> bool:
        """For one that cannot be reached: whether it has gone or is draining. Raises CallError."""
        await self.find(peer.id)
        beats, looks = peer.beats, 0
        while peer.takes_calls and peer.beats == beats:
            looks += 1
            if looks > UNREACHABLE_LOOKS:
                await self._table.remove(peer.id)  # So that its other users need not wait.
                self._forget(peer)
            else:
                await asyncio.sleep(HEARTBEAT / 2)
                await self.find(peer.id)
        return not peer.takes_calls

    async def leave(self) -> None:
        """Says at once that it drains, since it may stop before its next heartbeat."""
        if self._written:
            with suppress(CallError, TimeoutError):
                await asyncio.wait_for(self.beat(), HEARTBEAT)

    def _forget(self, peer: Peer) -> None:
        self._peers.pop(peer.id, None)
        peer.takes_calls = False
        for callback in list(peer.on_gone):
            callback()

    async def _try_to_write(self) -> None:
        began = time.monotonic()
        try:
            if not await self._write() or self._error:
                self.lapses += 1
                self._recovered_at = time.monotonic() + RECOVERY_WAIT
            self._error = None
        except CallError as error:
            self._error = error
        self._tried_at = began

    async def _write(self) -> bool:
        """Returns whether the store still had all that this bridge wrote before."""
        last, last_epoch = self._written, self._epoch
        connections = self._state.epochs.connections
        if last_epoch is None or last_epoch[1] != connections:
            self._generation = await self._state.records.generation()
        epoch = self._generation, connections
        beats = last.record.beats + 1 if last else 0
        record = _Record(FORMAT, await self._own_url(), self.key, beats, self.is_draining())
        is_kept = last is not None and await self._table.swap(last, record, SILENCE_LIMIT)
        if not is_kept:
            if found := await self._table.get(self.id):
                await self._table.swap(found, record, SILENCE_LIMIT)
            else:
                await self._table.add(self.id, record, SILENCE_LIMIT, Room.unlimited(1, ""))
        self._written, self._epoch = Found(record, self.id, jsontext.encode(record)), epoch
        return last is None or (is_kept and epoch == last_epoch)
