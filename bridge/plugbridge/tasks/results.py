"""Large results: text that is stored whole, and read in pieces."""

from functools import partial

from plugbridge.core import unread
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.core.task_state import Origin
from plugbridge.state.records import FORMAT
from plugbridge.tasks.storage import Result, Storage, is_id, new_id, patiently, result_lost, unknown

# The most that UTF-8 needs for one character.
_CHARACTER_BYTES = 4


class Results:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    async def add(self, origin: Origin, text: bytes, piece: int, patience: float) -> str:
        """Returns its id. It waits `patience` seconds for a store that is down. Raises CallError."""
        id, storage = new_id("result"), self._storage
        result = Result(FORMAT, origin, len(text), max(piece, 2 * _CHARACTER_BYTES))
        add = partial(storage.add, storage.results, id, result, storage.settings.keep, text)
        try:
            await patiently(add, patience)
        except CallError as error:
            raise result_lost(error) from None
        return id

    async def read(self, id: str, caller: Caller, offset: int, piece: int = 0) -> tuple[str, int | None]:
        """One piece, and where the next begins. An offset inside a character means that character's start.

        `piece` is its size, if that is not to be the one that suits a model.
        """
        found = await self._storage.results.get(id) if is_id("result", id) else None
        if found is None:
            raise unknown("result")
        stored = found.record
        await self._storage.check_access("result", stored.origin, caller)
        if offset > stored.size:
            raise CallError("invalid_argument", f"The offset is past the result's end, at {stored.size}.")
        piece = piece or stored.piece
        # A little more on each side shows where the characters begin.
        first = max(offset - _CHARACTER_BYTES, 0)
        last = min(offset + piece + 1, stored.size)
        await unread.reserve(last - first)
        data = await self._storage.results.read_body(id, first, last - first)
        if data is None:
            raise unknown("result")
        start = start_of_character(data, offset - first)
        end = start_of_character(data, min(start + piece, len(data)))
        return data[start:end].decode(), first + end if first + end < stored.size else None


def start_of_character(text: bytes, offset: int) -> int:
    while 0 < offset < len(text) and text[offset] & 0xC0 == 0x80:
        offset -= 1
    return offset
