"""A client's session: what it has asked to have remembered, and the requests that are open each way."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import mcp_types as types
from mcp.shared.exceptions import MCPError

from plugbridge.core import uris
from plugbridge.core.shares import Hold
from plugbridge.mcp_edge.protocol.results import Json
from plugbridge.state.sessions import Change
from plugbridge_kit._common.logfmt import LOG_LEVELS

# What one stream or session may spend on the URIs that it watches: a thousand or two of them.
MAX_WATCHED_BYTES = 512 * 1024
# The same, for all streams and sessions together.
MAX_WATCHED_BYTES_IN_ALL = 128 * 1024 * 1024
_ENTRY_BYTES = 128
# For a session that has not chosen one.
DEFAULT_LOG_LEVEL = "info"
_LOG_LEVEL, _ROOTS, _WATCH = "log_level", "roots", "watch:"

Answer = types.JSONRPCResponse | types.JSONRPCError


class Watched:
    def __init__(self, hold: Hold | None) -> None:
        """Its size counts in `hold`. A client that shares the bridge with nobody needs none."""
        self._hold = hold
        self.spellings: dict[str, str] = {}
        """Each URI as the client spelled it, under its normal form."""
        self.followers: set[Callable[[], None]] = set()
        """Each is called when `spellings` changes."""
        self._size = 0

    def admit(self, spelling: str) -> str:
        """Returns its normal form. Raises MCPError if there is no room for it."""
        if len(spelling) <= uris.MAX_LENGTH:
            uri = uris.normalise(spelling)
            size = self._size - _cost(uri, self.spellings.get(uri)) + _cost(uri, spelling)
            if size <= MAX_WATCHED_BYTES and (self._hold is None or self._hold.fits(size)):
                return uri
        raise MCPError(
            types.INVALID_PARAMS, "Too many resource subscriptions, or too long a URI: end some first."
        )

    def set(self, uri: str, spelling: str | None) -> None:
        self._size += _cost(uri, spelling) - _cost(uri, self.spellings.pop(uri, None))
        if spelling is not None:
            self.spellings[uri] = spelling
        self._changed()

    def clear(self) -> None:
        self.spellings.clear()
        self._size = 0
        self._changed()

    def close(self) -> None:
        """Gives back its room for good, even if a request that is still running adds a URI."""
        self.clear()
        self._hold = None

    def _changed(self) -> None:
        if self._hold:
            self._hold.set(self._size)
        for follower in self.followers:
            follower()


def _cost(uri: str, spelling: str | None) -> int:
    return 0 if spelling is None else len(uri) + len(spelling.encode()) + _ENTRY_BYTES


class KnownRoots(NamedTuple):
    answer: Json
    stamp: str
    until: float
    """On the monotonic clock."""


class Running(Protocol):
    def cancel(self) -> None: ...

    def withdraw(self) -> None:
        """Cancels it for its client, who then wants no answer."""


class Session:
    def __init__(self, watches: Hold | None = None) -> None:
        self.log_level = DEFAULT_LOG_LEVEL
        self.watched = Watched(watches)
        self.roots_stamp = ""
        """It changes whenever the client says that its roots have."""
        self.known_roots: KnownRoots | None = None
        self.running: dict[types.RequestId | None, Running] = {}
        """Its requests that this bridge is running."""
        self._questions: dict[types.RequestId | None, asyncio.Future[Answer]] = {}

    def cancel(self, id: types.RequestId | None) -> bool:
        """The client's own cancel. Returns whether this bridge is running that request."""
        if id in self.running:
            self.running[id].withdraw()
        return id in self.running

    def cancel_all(self) -> None:
        for request in self.running.values():
            request.cancel()

    @contextmanager
    def question(self) -> Iterator[tuple[str, asyncio.Future[Answer]]]:
        """An id for a request to the client, unique among all bridges, and where its answer will arrive."""
        id = os.urandom(8).hex()
        self._questions[id] = asyncio.get_running_loop().create_future()
        try:
            yield id, self._questions[id]
        finally:
            del self._questions[id]

    def resolve(self, answer: Answer) -> bool:
        """Returns whether this bridge asked that question."""
        waiting = self._questions.get(answer.id)
        if waiting and not waiting.done():
            waiting.set_result(answer)
        return waiting is not None

    async def set_log_level(self, level: str) -> Json:
        await self.change(Change(_LOG_LEVEL, level))
        return {}

    def wants_log(self, level: str) -> bool:
        return LOG_LEVELS.index(level) >= LOG_LEVELS.index(self.log_level)

    async def roots_changed(self) -> None:
        await self.change(Change(_ROOTS, os.urandom(8).hex()))

    async def subscribe(self, spelling: str) -> Json:
        await self.change(Change(_WATCH + self.watched.admit(spelling), spelling))
        return {}

    async def unsubscribe(self, spelling: str) -> Json:
        uri = uris.normalise(spelling[: uris.MAX_LENGTH + 1])
        if uri in self.watched.spellings:
            await self.change(Change(_WATCH + uri, None))
        return {}

    async def change(self, change: Change) -> None:
        """A transport whose sessions are shared also passes it on."""
        self.apply(change)

    def apply(self, change: Change) -> None:
        if change.name == _LOG_LEVEL:
            self.log_level = change.value or DEFAULT_LOG_LEVEL
        elif change.name == _ROOTS:
            self.roots_stamp = change.value or ""
        elif change.name.startswith(_WATCH):
            self.watched.set(change.name.removeprefix(_WATCH), change.value)

    def changes(self) -> list[Change]:
        """Those that would make a new session like this one."""
        watches = (Change(_WATCH + uri, spelling) for uri, spelling in self.watched.spellings.items())
        roots = [Change(_ROOTS, self.roots_stamp)] if self.roots_stamp else []
        return [Change(_LOG_LEVEL, self.log_level), *roots, *watches]

    def restore(self, changes: Iterable[Change]) -> None:
        self.watched.clear()
        for change in changes:
            self.apply(change)
