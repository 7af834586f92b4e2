"""Credentials in the state: one encrypted record for each user and name."""

from typing import NamedTuple

import msgspec

from plugbridge.core.errors import CallError
from plugbridge.core.shares import User
from plugbridge.core.turns import in_turns
from plugbridge.credentials.sealing import Sealer
from plugbridge.state.records import FORMAT, Found, Records, Room, Table, id_from

# Every record expires, but a credential should last until it is removed.
FOREVER = 20 * 365 * 86_400.0
# A record that is being removed is first emptied, which can be done on a condition. It goes after this long.
EMPTY_SECONDS = 1.0
# A user has one record for each name that the operator has ever defined, and a few for each sign-in.
MAX_PER_USER = 200
MAX_RECORDS = 1_000_000


class Slot(NamedTuple):
    """The place of one value."""

    id: str
    purpose: str
    """What the value is for. One that was stored for another purpose counts as absent."""
    user: User
    name: str


def slot_of(user: User, name: str, purpose: str) -> Slot:
    return Slot(id_from(*user, name), purpose, user, name)


class Record(msgspec.Struct):
    format: int
    id: str
    tenant: str
    user: str
    name: str
    sealed: str
    """A `_Contents`; or empty, if it has been removed."""


class _Contents(msgspec.Struct):
    id: str
    """So that whoever can write to the store cannot copy another user's record over their own."""
    purpose: str
    value: str


class SealedStore:
    """Each method raises CallError if the state cannot be used."""

    def __init__(self, records: Records, kind: str, sealer: Sealer) -> None:
        self._table = Table(records, kind, Record)
        self._sealer = sealer

    async def get(self, slot: Slot) -> str | None:
        return self._value(slot, await self._table.get(slot.id))

    async def version(self, slot: Slot) -> str:
        """It changes with every write, and says nothing of the value. It is empty if there is none."""
        found = await self._table.get(slot.id)
        return id_from(found.record.sealed) if found and found.record.sealed else ""

    async def set(self, slot: Slot, value: str) -> None:
        while not await self._write(slot, await self._table.get(slot.id), value, FOREVER):
            pass

    async def compare_and_set(
        self, slot: Slot, expected: str | None, value: str | None, seconds: float = FOREVER
    ) -> bool:
        """None stands for no value."""
        while self._value(slot, found := await self._table.get(slot.id)) == expected:
            if await self._write(slot, found, value, seconds):
                return True
        return False

    async def remove(self, slot: Slot) -> bool:
        return await self._table.remove(slot.id)

    async def records(self) -> list[Record]:
        return [each for each in await self._table.all() if each.sealed]

    async def reseal(self) -> tuple[int, int]:
        """Moves every record to the first key. Returns how many it moved, and how many no key opens."""
        moved = unreadable = 0
        async for record in in_turns(await self.records()):
            opened = self._sealer.open(record.sealed)
            unreadable += opened is None
            if opened and opened.has_old_key:
                moved += await self._reseal(record.id)
        return moved, unreadable

    async def _reseal(self, id: str) -> bool:
        while found := await self._table.get(id):
            opened = self._sealer.open(found.record.sealed)
            if not (opened and opened.has_old_key):
                break
            record = msgspec.structs.replace(found.record, sealed=self._sealer.seal(opened.data))
            if await self._table.swap(found, record, FOREVER):
                return True
        return False

    def _value(self, slot: Slot, found: Found[Record] | None) -> str | None:
        if not (found and (opened := self._sealer.open(found.record.sealed))):
            return None
        contents = msgspec.json.decode(opened.data, type=_Contents)
        return contents.value if (contents.id, contents.purpose) == (slot.id, slot.purpose) else None

    async def _write(self, slot: Slot, old: Found[Record] | None, value: str | None, seconds: float) -> bool:
        """False if the record is no longer `old`."""
        if value is None:
            sealed, seconds = "", EMPTY_SECONDS
        else:
            sealed = self._sealer.seal(msgspec.json.encode(_Contents(slot.id, slot.purpose, value)))
        record = Record(FORMAT, slot.id, *slot.user, slot.name, sealed)
        if old and await self._table.swap(old, record, seconds):
            return True
        room = Room(1, id_from(*slot.user), MAX_PER_USER, MAX_RECORDS)
        if not old and await self._table.add(slot.id, record, seconds, room):
            raise CallError(
                "store_full", "There is no room for it in the bridge's store. Try again in an hour."
            )
        # `add` does not say whose record it found, and `swap` may deny a change that it made.
        found = await self._table.get(slot.id)
        return found is not None and found.record == record
