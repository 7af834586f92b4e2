"""Older clients' sessions, as bridges share them."""

import enum
from typing import NamedTuple

import msgspec

FORMAT = 1
# Each takes a few hundred bytes.
MAX_REMEMBERED_ENDINGS = 2000


class Record(msgspec.Struct, frozen=True):
    """What never changes in a session."""

    tenant: str
    user: str
    version: str
    capabilities: msgspec.Raw
    """As JSON text, which takes far less room than its value."""
    format: int = FORMAT

    @property
    def owner(self) -> tuple[str, str]:
        return self.tenant, self.user


class Change(NamedTuple):
    """One setting: "log_level", "roots", or "watch:" and a URI. A value of None removes it."""

    name: str
    value: str | None


class Stored(NamedTuple):
    record: Record
    changes: list[Change]


class Verdict(enum.Enum):
    UNUSABLE = enum.auto()
    """The session was ended, is another user's, or has a later format."""


UNUSABLE = Verdict.UNUSABLE


class SessionStore:
    """Lets other bridges serve a session. A lone bridge has its own in memory, so this keeps only endings.

    Every method raises CallError if the store is down.
    """

    def __init__(self) -> None:
        self._ended: dict[str, tuple[tuple[str, str], float]] = {}
        """The owner and timeout of each session that this bridge has ended, the oldest first."""

    async def use(self, id: str, owner: tuple[str, str], timeout: float) -> Stored | Verdict | None:
        """Reads a session and, for its owner, puts off its expiry. None if the store lacks it."""
        return UNUSABLE if id in self._ended else None

    async def save(self, id: str, session: Stored, timeout: float, most: int) -> list[str]:
        """Returns the ids of its owner's oldest sessions, past the `most` that they may have."""
        return []

    async def change(self, id: str, change: Change) -> None:
        """Does nothing to a session that the store does not have."""

    async def drop(self, id: str, owner: tuple[str, str]) -> None:
        """Frees a session's room, as its expiry would. Its client can open it again."""

    async def end(self, id: str, owner: tuple[str, str], timeout: float) -> None:
        """From now on, the session is unusable."""
        self._ended[id] = owner, timeout
        if len(self._ended) > MAX_REMEMBERED_ENDINGS:
            del self._ended[next(iter(self._ended))]


def encode_change(change: Change) -> str:
    return msgspec.json.encode(change).decode()


def decode_change(text: str) -> Change:
    return msgspec.json.decode(text, type=Change)
