"""The store of the history, and whose entries go when it is full: the oldest of whoever has most."""

import fnmatch
import glob
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Struct

Owner = TypeVar("Owner")

FORMAT = 1
# Making room takes a pass over all the records, so it goes on until this share of the room is in use.
TRIM_TO = 0.9


class Entry(Struct, frozen=True, kw_only=True):
    id: str
    time: float
    """When the call ended, in seconds since 1970."""
    tenant: str
    user: str
    user_name: str | None = None
    """Only to be shown beside `user`."""
    plugin: str
    kind: str
    name: str
    """The published name; for a call of an unknown one, the name that was asked for."""
    outcome: str
    error: str | None = None
    duration_ms: float = 0
    correlation_id: str
    session_id: str | None = None
    trace_id: str | None = None
    decided_by: str | None = None
    """Who granted or denied its approval."""
    arguments: str | None = None
    """JSON text, unless it was cut."""
    failed: bool


class Query(Struct, frozen=True, kw_only=True):
    """Entries that have all of these, newest first."""

    id: str | None = None
    user: str | None = None
    tenant: str | None = None
    tool: str | None = None
    """A pattern over names, in which only "*" is special."""
    since: float = 0
    before: float = math.inf
    failed: bool = False
    limit: int = 100

    def matches(self, entry: Entry) -> bool:
        pattern = "*".join(map(glob.escape, (self.tool or "*").split("*")))
        return (
            self.id in (None, entry.id)
            and self.user in (None, entry.user)
            and self.tenant in (None, entry.tenant)
            and self.since <= entry.time < self.before
            and (entry.failed or not self.failed)
            and fnmatch.fnmatchcase(entry.name, pattern)
        )


decode = msgspec.json.Decoder(Entry).decode


class Encoded(NamedTuple):
    entry: Entry
    json: bytes
    replaces: float | None = None
    """The time of an earlier entry of the same call, which goes as this one is stored."""


class HistoryStore(Protocol):
    """Each method raises CallError if the store cannot be used."""

    async def write(self, batch: Sequence[Encoded], keep: float, size: int) -> None:
        """A batch that failed may be written again."""

    async def prune(self, keep: float, size: int) -> None:
        """Removes what is too old or too much, in steps so short that they hold up no write."""

    async def query(self, query: Query) -> list[Entry]: ...


def excess_of(sizes: Mapping[Owner, int], room: float) -> dict[Owner, float]:
    """How much each owner must give up so that all fit. Those who give are left with equal amounts."""
    for remaining, size in zip(range(len(sizes), 0, -1), sorted(sizes.values()), strict=True):
        share = room / remaining
        if size > share:
            return {owner: held - share for owner, held in sizes.items() if held > share}
        room -= size
    return {}


def choose(records: Iterable[tuple[Owner, int]], excess: dict[Owner, float]) -> list[bool]:
    """Whether each record goes, given its owner and size, the oldest first. Takes those from `excess`."""
    goes = []
    for owner, size in records:
        goes.append(owner in excess)
        if owner in excess:
            excess[owner] -= size
            if excess[owner] <= 0:
                del excess[owner]
    return goes
