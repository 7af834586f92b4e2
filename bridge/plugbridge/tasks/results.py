"""Large results: text that is stored whole, and read in pieces."""

from functools import partial

from msgspec import Struct

from plugbridge.core import jsontext
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.core.task_state import Origin
from plugbridge.tasks import store
from plugbridge.tasks.store import TaskStore

# The most that UTF-8 needs for one character.
_CHARACTER_BYTES = 4


class _Stored(Struct):
    format: int
    origin: Origin
    size: int
    piece: int
    """The most bytes that one read gives."""


class Results:
    def __init__(self, store: TaskStore) -> None:
        self._task_store = store

    async def store(self, origin: Origin, text: bytes, piece: int, patience: float) -> str:
        """Returns its id. It waits `patience` seconds for a store that is down. Raises CallError."""
        id = store.new_id("result")
        value = jsontext.encode(_Stored(store.FORMAT, origin, len(text), max(piece, 2 * _CHARACTER_BYTES)))
        add = partial(self._task_store.add, id, origin, value, self._task_store.config.tasks.keep, text)
        try:
            await store.patiently(add, patience)
        except CallError as error:
            raise store.result_lost(error) from None
        return id

    async def read(self, id: str, caller: Caller, offset: int) -> tuple[str, int | None]:
        """One piece, and where the next begins. An offset inside a character means that character's start."""
        stored = store.decode(await self._task_store.get("result", id, caller), _Stored)
        if offset > stored.size:
            raise CallError("invalid_argument", f"The offset is past the result's end, at {stored.size}.")
        # A little more on each side shows where the characters begin.
        first = max(offset - _CHARACTER_BYTES, 0)
        last = min(offset + stored.piece + 1, stored.size)
        data = await self._task_store.read_body("result", id, first, last - first)
        start = start_of_character(data, offset - first)
        end = start_of_character(data, min(start + stored.piece, len(data)))
        return data[start:end].decode(), first + end if first + end < stored.size else None


def start_of_character(text: bytes, offset: int) -> int:
    while 0 < offset < len(text) and text[offset] & 0xC0 == 0x80:
        offset -= 1
    return offset
