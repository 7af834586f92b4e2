"""Where tasks and results are kept: their ids, the caps on their room, and who may read them."""

import asyncio
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Struct

from plugbridge.config.settings import TasksConfig
from plugbridge.core import jsontext
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.core.target import Target
from plugbridge.core.task_state import Origin, Task
from plugbridge.state.records import Records, Room, Table

T = TypeVar("T")
R = TypeVar("R", Task, "Result", "LargeOutcome")

# What any record is taken to need, besides its body. It bounds their number too.
RECORD_BYTES = 8 * 1024
# How soon a store that is down is tried again.
RETRY_INTERVAL = 1.0

_ID = re.compile(r"(task|result|outcome)_[0-9a-f]{32}")


class LargeOutcome(Struct):
    """Its body is the outcome of a task."""

    format: int
    origin: Origin


class Result(Struct):
    """Its body is a large result's text."""

    format: int
    origin: Origin
    size: int
    piece: int
    """The most bytes that one read gives."""


class Storage:
    def __init__(
        self, records: Records, settings: TasksConfig, has_right: Callable[[Caller, Origin], Awaitable[bool]]
    ) -> None:
        """`has_right` says whether a caller still has the right to the tool that something came from."""
        self.settings = settings
        # These three are of one kind, so they share its room.
        self.tasks = Table(records, "kept", Task)
        self.outcomes = Table(records, "kept", LargeOutcome)
        self.results = Table(records, "kept", Result)
        self.leases = Table(records, "running", Task)
        self._has_right = has_right

    async def add(self, table: Table[R], id: str, record: R, seconds: float, body: bytes = b"") -> None:
        """Raises CallError if there is no room or the store fails."""
        settings, owner = self.settings, owner_of(record.origin)
        room = Room(RECORD_BYTES + len(body), owner, settings.store_per_user, settings.store_size)
        try:
            full = await table.add(id, record, seconds, room, body)
        except BaseException:
            await table.discard(id)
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

    async def restore(self, task: Task) -> None:
        """Adds a task that the store has lost. It was given its room before, so no cap applies."""
        room = Room.unlimited(RECORD_BYTES, owner_of(task.origin))
        await self.tasks.add(task.id, task, task.expires - time.time(), room)

    async def check_access(self, what: str, origin: Origin, caller: Caller) -> None:
        """Another user's id gets the same error as a mistyped or an expired one."""
        if not is_own(origin, caller) or not await self._has_right(caller, origin):
            raise unknown(what)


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
    return Origin(
        caller.tenant,
        caller.user,
        tool.plugin,
        tool.name,
        caller.correlation_id,
        tool.own_name,
        tuple(sorted(tool.scopes)),
        caller.user_name,
    )


def is_own(origin: Origin, caller: Caller) -> bool:
    return (origin.tenant, origin.user) == (caller.tenant, caller.user)


def owner_of(origin: Origin) -> str:
    return jsontext.dumps([origin.tenant, origin.user])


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
