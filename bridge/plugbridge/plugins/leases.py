"""Keeps all of an owner's instances on one of several bridges: the one that holds the owner's lease.

A lease names a bridge, and counts for as long as the roster has that bridge. So one heartbeat keeps up
thousands of leases.
"""

import asyncio
import time
from collections import Counter
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from plugbridge.config.placeholders import Owner
from plugbridge.core.call import Call
from plugbridge.core.concurrency import counting, keep_running, wait_up_to
from plugbridge.core.errors import CallError
from plugbridge.core.outcome import Outcome
from plugbridge.plugins.plugin import Plugin
from plugbridge.plugins.registry import Registry
from plugbridge.state.records import FORMAT, Records, Room, Table, id_from
from plugbridge.state.roster import HEARTBEAT, IDLE_HEARTBEAT, Peer, Roster

# A lease expires only to free its room in the store. Its holder renews it well before that.
KEEP = 3600.0
RENEW_AFTER = KEEP / 3
# The owners whose holder is remembered. That saves asking the store, and serves while it is down.
MAX_REMEMBERED = 10_000
# Leases that are written at once: half of the connections to the store.
WRITES_AT_ONCE = 16


class _Lease(msgspec.Struct):
    format: int
    bridge: str
    """Empty once it has been given up."""
    number: int
    """Each write raises it, so a holder can tell a takeover from a store that went back to a snapshot."""


class _Held(NamedTuple):
    number: int
    lapses: int
    """The roster's count when it was written."""
    written_at: float


class Leases:
    def __init__(self, records: Records, roster: Roster, registry: Registry) -> None:
        self.roster = roster
        self._table = Table(records, "lease", _Lease)
        self._registry = registry
        self._held: dict[Owner, _Held] = {}
        self._holds_any = asyncio.Event()
        self._remembered: dict[Owner, Peer] = {}
        self._requests = Counter[Owner]()
        self._locks = WeakValueDictionary[Owner, asyncio.Lock]()
        self._tasks: list[asyncio.Task[None]] = []
        registry.other_holder = partial(self.other_holder, claim=True)

    @property
    def are_needed(self) -> bool:
        return bool(self._held) or any(each.has_many_owners for each in self._registry.plugins.values())

    def start(self) -> None:
        """The heartbeat has a task of its own, so that writing many leases cannot hold it up."""
        self._tasks = [
            keep_running(self._beat, "sending heartbeats"),
            keep_running(self._tend, "renewing leases"),
        ]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.roster.leave()

    def pinned(self, owner: Owner) -> AbstractContextManager[None]:
        """Keeps the lease for a request that may wait, as for approval, before it starts an instance."""
        return counting(self._requests, owner)

    def holds(self, owner: Owner) -> bool:
        return owner in self._held

    def last_holder(self, owner: Owner) -> Peer | None:
        """The other bridge that held the lease when the store was last asked."""
        peer = self._remembered.get(owner)
        return peer if peer and peer.takes_calls else None

    async def other_holder(self, owner: Owner, *, claim: bool) -> Peer | None:
        """None if this bridge holds the lease, or nobody does. With `claim`, it takes a free one.

        Raises CallError if the store is down, unless this bridge held the lease already.
        """
        if self._is_certain(owner) or (owner in self._held and self.roster.is_cut_off):
            return None
        async with self._locks.setdefault(owner, asyncio.Lock()):
            try:
                return await self._settle(owner, claim)
            except CallError:
                if owner in self._held:
                    return None
                raise

    async def invoke(self, plugin: Plugin, call: Call) -> Outcome:
        """Sends a call to its owner's instance, unless that belongs on another bridge.

        A draining bridge has given its leases up, but must still finish the calls that reached it.
        """
        holder = await self.other_holder(plugin.owner_of(call.caller), claim=True)
        if holder and not self.roster.is_draining():
            raise CallError(
                "unavailable",
                f"Your instance of {plugin.id} is on another bridge, and the call could not be passed to it.",
                retryable=True,
                suggestion="Try again, outside any batch. The operator may need to correct http.peer_url.",
            )
        return await plugin.invoke(call)

    def _is_certain(self, owner: Owner) -> bool:
        held = self._held.get(owner)
        if held is None or held.lapses != self.roster.lapses or self.roster.is_overdue:
            return False
        return time.monotonic() < held.written_at + RENEW_AFTER

    async def _settle(self, owner: Owner, claim: bool) -> Peer | None:
        """Makes this bridge and the store agree on who holds the lease."""
        if owner in self._held and self.roster.is_overdue:
            await self.roster.beat()
        id = id_from(*owner)
        while not self._is_certain(owner):
            lapses = self.roster.lapses
            # The lease is read before the roster. A holder that comes back writes them in the other order,
            # so it is either seen in the roster or makes the swap below fail.
            found = await self._table.get(id)
            lease = found.record if found else _Lease(FORMAT, "", 0)
            holder = await self._peer_in(lease)
            self._remember(owner, holder)
            if self.roster.is_draining():
                return holder  # It claims nothing, and its instances go on until their calls are over.
            held = self._held.get(owner)
            if held and lease.bridge != self.roster.id and (holder or lease.number > held.number):
                self._lose(owner)
                held = None
            if holder or not (held or claim):
                return holder
            if not held:
                if wait := await self.roster.recovery_left():
                    await asyncio.sleep(wait)
                    continue
                lapses = self.roster.lapses
            own = _Lease(FORMAT, self.roster.id, max(lease.number, held.number if held else 0) + 1)
            if found:
                await self._table.swap(found, own, KEEP)
            else:
                await self._table.add(id, own, KEEP, Room.unlimited(1, ""))
            # Only reading it back tells whose write won.
            if (found := await self._table.get(id)) and found.record == own:
                self._held[owner] = _Held(own.number, lapses, time.monotonic())
                self._holds_any.set()
                break
        return None

    async def _peer_in(self, lease: _Lease) -> Peer | None:
        if lease.bridge in ("", self.roster.id):
            return None
        peer = await self.roster.find(lease.bridge)
        return peer if peer and peer.takes_calls else None

    def _remember(self, owner: Owner, holder: Peer | None) -> None:
        self._remembered.pop(owner, None)
        if holder:
            self._remembered[owner] = holder
        if len(self._remembered) > MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]

    def _lose(self, owner: Owner) -> None:
        del self._held[owner]
        for instance in self._registry.instances():
            if instance.owner == owner:
                instance.stop("another bridge has taken its owner over")

    async def _beat(self) -> None:
        while True:
            if self.are_needed:
                with suppress(CallError):  # The store may come back.
                    await self.roster.beat()
                    await self.roster.check_peers()
            if self._holds_any.is_set():
                await asyncio.sleep(HEARTBEAT)
            else:
                await wait_up_to(self._holds_any, IDLE_HEARTBEAT)

    async def _tend(self) -> None:
        """Renews the leases that are in use, and gives up the rest. A draining bridge's are free anyway."""
        while await self._holds_any.wait() and not self.roster.is_draining():
            in_use = {each.owner for each in self._registry.instances() if each.is_used}
            in_use.update(self._requests)
            # At once, so that no call can start an instance under a lease that is being given up.
            unused = {owner: self._held.pop(owner) for owner in self._held.keys() - in_use}
            due = [*unused, *(owner for owner in self._held if not self._is_certain(owner))]
            if writers := min(len(due), WRITES_AT_ONCE):
                await asyncio.gather(*(self._write(due, unused) for _ in range(writers)))
            if not self._held:
                self._holds_any.clear()
            await asyncio.sleep(HEARTBEAT)

    async def _write(self, due: list[Owner], unused: dict[Owner, _Held]) -> None:
        while due:
            owner = due.pop()
            with suppress(CallError):
                if owner in unused:
                    await self._give_up(owner, unused[owner].number)
                else:
                    await self.other_holder(owner, claim=False)

    async def _give_up(self, owner: Owner, number: int) -> None:
        """If it fails, the owner's next call is passed here, which does no harm."""
        async with self._locks.setdefault(owner, asyncio.Lock()):
            found = await self._table.get(id_from(*owner))
            if found and found.record == _Lease(FORMAT, self.roster.id, number):
                await self._table.swap(found, _Lease(FORMAT, "", number + 1), KEEP)
