"""Where tasks and results are kept: their ids, the caps on their room, and who may read them."""

import asyncio
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from plugbridge.config import Config
from plugbridge.core import jsontext, unread
from plugbridge.core.call import Caller
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CallError
from plugbridge.core.target import Target
from plugbridge.core.task_state import Origin
from plugbridge.state.records import Key, Records, Room

T = TypeVar("T")

FORMAT = 1
KIND = "kept"
# What any record is taken to need, besides its body. It bounds their number too.
RECORD_BYTES = 8 * 1024
# How soon a store that is down is tried again.
RETRY_INTERVAL = 1.0

# A record has this value until its body is whole, since a snapshot of the store may catch it before that.
_UNFINISHED = b""

_ID = re.compile(r"(task|result|outcome)_[0-9a-f]{32}")


class _Header(msgspec.Struct):
    format: int
    origin: Origin


class TaskStore:
    def __init__(
        self, records: Records, config: Config, has_right: Callable[[Caller, Origin], Awaitable[bool]]
    ) -> None:
        """`has_right` says whether a caller still has the right to the tool that something came from."""
        self.records = records
        self.config = config
        self._has_right = has_right

    async def add(self, id: str, origin: Origin, value: bytes, seconds: float, body: bytes = b"") -> None:
        """Raises CallError if there is no room or the store fails."""
        settings, key = self.config.tasks, Key(KIND, id)
        room = Room(RECORD_BYTES + len(body), owner_of(origin), settings.store_per_user, settings.store_size)
        try:
            full = await self.records.add(key, _UNFINISHED if body else value, seconds, room)
            if body and full is None:
                await self.records.write_body(key, body)
                await self.records.swap(key, _UNFINISHED, value, seconds)
                if await self.records.get(key) != value:
                    raise CallError("unavailable", "The store lost it as it was written.", retryable=True)
        except BaseException:
            await self.forget(key)
            raise
        if full == "owner":
            raise _full(
                f"Your stored tasks and results would pass {room.for_owner:,} bytes (tasks.store_per_user)."
            )
        if full == "all":
            raise _full(
                f"The {room.in_all:,} bytes for all stored tasks and results are nearly used up "
                "(tasks.store_size), and this would pass your share."
            )

    async def restore(self, id: str, origin: Origin, value: bytes, seconds: float) -> None:
        """Adds a record that the store has lost. It was given its room before, so no cap applies."""
        await self.records.add(Key(KIND, id), value, seconds, Room.unlimited(RECORD_BYTES, owner_of(origin)))

    async def forget(self, key: Key) -> None:
        """It goes on if its caller is cancelled, since the record would hold its room until it expired."""

        async def remove() -> None:
            with suppress(CallError):
                await self.records.remove(key)

        await asyncio.shield(spawn(remove(), "removing a record"))

    async def get(self, what: str, id: str, caller: Caller) -> bytes:
        """Raises `not_found` alike for a mistyped id, an expired one and another user's."""
        value = await self.records.get(Key(KIND, id)) if is_id(what, id) else None
        if not value:
            raise unknown(what)
        await self.check_access(what, decode(value, _Header).origin, caller)
        return value

    async def check_access(self, what: str, origin: Origin, caller: Caller) -> None:
        if not is_own(origin, caller) or not await self._has_right(caller, origin):
            raise unknown(what)

    async def read_body(self, what: str, id: str, offset: int, length: int) -> bytes:
        """For a range that lies within the body."""
        await unread.reserve(length)
        data = await self.records.read_body(Key(KIND, id), offset, length)
        if len(data) < length or not await self.records.get(Key(KIND, id)):
            raise unknown(what)
        return data


async def patiently(work: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Repeats `work` while the store is down, for `seconds` at most. Raises CallError."""
    give_up = time.monotonic() + seconds
    while True:
        try:
            return await work()
        except CallError as error:
            if not error.retryable or time.monotonic() >= give_up:
                raise
        await asyncio.sleep(RETRY_INTERVAL)


def new_id(what: str) -> str:
    return f"{what}_{secrets.token_hex(16)}"


def is_id(what: str, id: str) -> bool:
    return id.startswith(what) and _ID.fullmatch(id) is not None


def origin_of(caller: Caller, tool: Target) -> Origin:
    scopes = tuple(sorted(tool.scopes))
    return Origin(
        caller.tenant, caller.user, tool.plugin, tool.name, caller.correlation_id, tool.own_name, scopes
    )


def is_own(origin: Origin, caller: Caller) -> bool:
    return (origin.tenant, origin.user) == (caller.tenant, caller.user)


def owner_of(origin: Origin) -> str:
    return jsontext.dumps([origin.tenant, origin.user])


def decode(value: bytes, kind: type[T]) -> T:
    found = jsontext.Json.read(value).members()["format"].value
    if found != FORMAT:
        raise CallError("unavailable", f"A newer bridge stored this, in format {found}.", retryable=True)
    return msgspec.json.decode(value, type=kind)


def unknown(what: str) -> CallError:
    """The id may well come from a call that ran."""
    return CallError(
        "not_found",
        f"There is no {what} with that id. It may have expired.",
        may_have_run=True,
        suggestion="Check that the id is exactly as it was given.",
    )


def result_lost(error: CallError) -> CallError:
    """For a failure to store what a tool has already given."""
    message = f"The tool ran, but its result could not be stored. {error.message}"
    return CallError(error.code, message, may_have_run=True, suggestion=error.suggestion)


def _full(message: str) -> CallError:
    return CallError("store_full", message, suggestion="Room comes back as they expire. Tell the user.")
