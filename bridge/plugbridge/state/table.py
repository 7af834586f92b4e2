"""Typed records. A new kind needs a struct with a `format`, a table with its name, and a `Room` for each."""

import asyncio
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import msgspec

from plugbridge.core import jsontext
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CallError
from plugbridge.state.records import Full, Key, Records, Room

T = TypeVar("T", bound=msgspec.Struct)

FORMAT = 1
# A record has this value until its body is whole, since a snapshot of the store may catch it before that.
_UNFINISHED = b""


class Found(NamedTuple, Generic[T]):
    record: T
    id: str
    value: bytes
    """A swap needs the stored bytes, since another release may write the same format differently."""


class _Header(msgspec.Struct):
    format: int


class Table(Generic[T]):
    """Records of one type, kept as JSON. `Records` says what each method guarantees.

    Tables that name the same kind share its ids and its room.
    """

    def __init__(self, records: Records, kind: str, type: type[T]) -> None:
        self._records = records
        self._kind = kind
        self._type = type

    async def add(self, id: str, record: T, seconds: float, room: Room, body: bytes = b"") -> Full | None:
        """A record with a body is found only once that is whole."""
        key, value = Key(self._kind, id), jsontext.encode(record)
        full = await self._records.add(key, _UNFINISHED if body else value, seconds, room)
        if body and full is None:
            await self._records.write_body(key, body)
            await self._records.swap(key, _UNFINISHED, value, seconds)
            if await self._records.get(key) != value:
                raise CallError("unavailable", "The store lost it as it was written.", retryable=True)
        return full

    async def get(self, id: str) -> Found[T] | None:
        value = await self._records.get(Key(self._kind, id))
        return Found(self._decode(value), id, value) if value else None

    async def all(self) -> list[T]:
        return [self._decode(value) for value in await self._records.values(self._kind) if value]

    async def read_body(self, id: str, offset: int, length: int) -> bytes | None:
        """For a range that lies within the body. None if the record has gone, or was never finished."""
        key = Key(self._kind, id)
        data = await self._records.read_body(key, offset, length)
        return data if len(data) == length and await self._records.get(key) else None

    async def swap(self, old: Found[T], new: T, seconds: float) -> bool:
        return await self._records.swap(Key(self._kind, old.id), old.value, jsontext.encode(new), seconds)

    async def renew(self, id: str, record: T, seconds: float) -> bool:
        """Puts off the expiry of a record that this bridge added. False if it has gone, or has changed."""
        return await self.swap(Found(record, id, jsontext.encode(record)), record, seconds)

    async def remove(self, id: str) -> bool:
        return await self._records.remove(Key(self._kind, id))

    async def discard(self, id: str) -> None:
        """Frees a record's room if it can. It raises nothing, and goes on if its caller is cancelled."""

        async def remove() -> None:
            with suppress(CallError):
                await self.remove(id)

        await asyncio.shield(spawn(remove(), "removing a record"))

    def _decode(self, value: bytes) -> T:
        found = msgspec.json.decode(value, type=_Header).format
        if found != FORMAT:
            raise CallError("unavailable", f"A newer bridge stored this, in format {found}.", retryable=True)
        return msgspec.json.decode(value, type=self._type)
