"""What a session has beyond what its id says: a log level, subscriptions, or unusual capabilities.

It is kept as a record, for far longer than the session, and read only to open the session again.
Most sessions have nothing of the kind, and cost no write. Without its record, a session still opens.
"""

from contextlib import suppress

import msgspec

from plugbridge.core import jsontext
from plugbridge.core.errors import CallError
from plugbridge.core.shares import User
from plugbridge.mcp_edge.transports.http.session_ids import record_in
from plugbridge.state.records import FORMAT, Records, Room, Table, id_from
from plugbridge.state.sessions import Stored

# From a session's last change or reopening.
KEEP = 30 * 24 * 3600.0
# Each change writes the whole record. This holds a few hundred subscriptions.
MAX_RECORD_BYTES = 64 * 1024
MAX_BYTES_FOR_USER = 4 * 1024 * 1024
MAX_BYTES_IN_ALL = 64 * 1024 * 1024
# About what the store spends on a record, apart from its value.
_ENTRY_BYTES = 256


class _Archived(msgspec.Struct):
    format: int
    session: Stored


class Archive:
    def __init__(self, records: Records) -> None:
        self._table = Table(records, "session", _Archived)

    async def read(self, id: str, owner: User) -> Stored | None:
        """None unless the id was made for this owner."""
        record = record_in(id, owner)
        if record is None:
            return None
        with suppress(CallError):
            if found := await self._table.get(id):
                await self._table.swap(found, found.record, KEEP)
                return found.record.session
        return Stored(record, [])

    async def write(self, id: str, session: Stored) -> None:
        archived = _Archived(FORMAT, session)
        size = len(jsontext.encode(archived))
        room = Room(size + _ENTRY_BYTES, id_from(*session.record.owner), MAX_BYTES_FOR_USER, MAX_BYTES_IN_ALL)
        if size <= MAX_RECORD_BYTES:
            with suppress(CallError):
                await self._table.remove(id)  # A swap would keep the room of the first record.
                await self._table.add(id, archived, KEEP, room)

    async def write_if_unusual(self, id: str, session: Stored) -> None:
        """For a new session."""
        implied, declared = record_in(id, session.record.owner), session.record.capabilities
        if implied and jsontext.decode(implied.capabilities) != jsontext.decode(declared):
            await self.write(id, session)

    async def remove(self, id: str) -> None:
        with suppress(CallError):
            if await self._table.get(id):  # A read makes no file.
                await self._table.remove(id)
