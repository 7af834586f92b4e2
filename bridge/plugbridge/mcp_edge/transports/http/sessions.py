"""Older clients' sessions. Each is an id and a small record, which any bridge on the same store can serve.

One that is idle or past the cap is forgotten, and opens again at its next request. Only DELETE ends one.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import mcp_types as types
from msgspec import Raw
from pydantic import TypeAdapter

from plugbridge.config import HttpConfig
from plugbridge.core.errors import CallError
from plugbridge.core.shares import Hold, Shares, User
from plugbridge.mcp_edge.protocol.messages import Refused
from plugbridge.mcp_edge.protocol.session import Answer, Session
from plugbridge.mcp_edge.transports.http.arrivals import Arrivals
from plugbridge.mcp_edge.transports.http.session_archive import Archive
from plugbridge.mcp_edge.transports.http.session_ids import is_id, new_id
from plugbridge.state import sessions as stored
from plugbridge.state.peers import Peers, SessionEvent

SESSION_HEADER = "mcp-session-id"
MAX_SWEEP_INTERVAL = 10.0
# How long a busy session may look idle to other bridges, which drop a user's idlest one at the cap.
MAX_BUSY_REFRESH = 30.0

_ANSWER = TypeAdapter[Answer](Answer)
_REQUEST_ID = TypeAdapter[types.RequestId](types.RequestId)


class HttpSession(Session):
    def __init__(self, id: str, record: stored.Record, sessions: "Sessions") -> None:
        super().__init__(Hold(sessions.watches, record.owner))
        self.id = id
        self.record = record
        self.owner = record.owner
        self.last_used = time.monotonic()
        self.unsaved = False
        """Whether it changed while the store was down."""
        self.stream_ended: asyncio.Event | None = None
        self.stream_began = 0.0
        self.has_stale_lists = False
        """Whether it was opened again, and has had no stream since. A restart often changes the lists."""
        self.archiving = asyncio.Lock()
        self._sessions = sessions

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self.stream_ended)

    def whole(self) -> stored.Stored:
        return stored.Stored(self.record, self.changes())

    async def change(self, change: stored.Change) -> None:
        await super().change(change)
        await self._sessions.share(self, change)


class Sessions:
    """With a store, that is the truth, and these are copies that serve while it is down."""

    def __init__(
        self,
        settings: Callable[[], HttpConfig],
        store: stored.SessionStore,
        archive: Archive,
        peers: Peers,
        watches: Shares,
        *,
        is_shared: bool,
    ) -> None:
        self.watches = watches
        self.arrivals = Arrivals(lambda session, id: peers.offer(_cancel_event(session, id)))
        self._settings = settings
        self._store = store
        self._archive = archive
        self._is_shared = is_shared
        self._is_closed = False
        self._peers = peers
        self._by_id: dict[str, HttpSession] = {}
        self._by_user: dict[User, dict[str, HttpSession]] = {}
        """Each user's, the least recently used first."""
        self._peers.on(SessionEvent, self._receive)

    @property
    def is_awaiting_restart(self) -> bool:
        """Whether this bridge is stopping, and no other can take its sessions over."""
        return self._is_closed and not self._is_shared

    def __len__(self) -> int:
        return len(self._by_id)

    async def open(self, owner: User, version: str, capabilities: bytes) -> HttpSession:
        record = stored.Record(*owner, version, Raw(capabilities))
        session = self._remember(new_id(record), record)
        session.unsaved = True
        with suppress(CallError):
            await self._save(session)
        await self._archive.write_if_unusual(session.id, session.whole())
        return session

    async def find(self, id: str, owner: User) -> HttpSession:
        """Raises Refused. Another user's session looks like none."""
        session = self._by_id.get(id)
        if session is None and is_id(id):
            session = await self._fetch(id, owner)
        elif session and session.owner == owner and self._is_shared:
            self.mark_used(session)  # So that it is not forgotten while the store answers.
            await self._sync(session)
        if session is None or session.owner != owner or self._by_id.get(id) is not session:
            raise Refused(404, "Session not found")
        self.mark_used(session)
        return session

    async def keep_stored(self, id: str, owner: User) -> None:
        """Before a request is relayed. If the store has lost the session, this may be the only copy."""
        if id in self._by_id:
            with suppress(Refused):
                await self.find(id, owner)

    def mark_used(self, session: HttpSession) -> None:
        session.last_used = time.monotonic()
        own = self._by_user.get(session.owner, {})
        if own.get(session.id) is session:
            own[session.id] = own.pop(session.id)

    async def share(self, session: HttpSession, change: stored.Change) -> None:
        try:
            await self._store.change(session.id, change)
        except CallError:
            session.unsaved = True
        self._peers.tell_all(SessionEvent(session.id, "change", stored.encode_change(change)))
        async with session.archiving:
            await self._archive.write(session.id, session.whole())

    async def end(self, id: str, owner: User) -> None:
        with suppress(CallError):
            await self._store.end(id, owner, self._settings().session_timeout)
        self._peers.tell_all(SessionEvent(id, "end"))
        await self._archive.remove(id)

    async def cancel(self, session: HttpSession, id: types.RequestId) -> None:
        if not session.cancel(id):
            self.arrivals.cancel(session.id, id)
            await self._relay(_cancel_event(session.id, id))

    async def answer(self, session: HttpSession, answer: Answer) -> None:
        if not session.resolve(answer):
            await self._relay(SessionEvent(session.id, "answer", answer.model_dump_json(exclude_unset=True)))

    @contextmanager
    def stream(self, session: HttpSession) -> Iterator[asyncio.Event]:
        """Ends the session's earlier stream, wherever it is. The event says when this one must end."""
        now = time.time()
        self._peers.tell_all(SessionEvent(session.id, "stream", str(now)))
        session.stream_began = now
        ended = session.stream_ended = asyncio.Event()
        try:
            yield ended
        finally:
            if session.stream_ended is ended:
                session.stream_ended = None
            self.mark_used(session)

    async def expire(self) -> None:
        """Runs for ever. It forgets idle sessions, and keeps busy ones from expiring in the store."""
        while True:
            timeout = self._settings().session_timeout
            await asyncio.sleep(min(timeout / 4, MAX_SWEEP_INTERVAL))
            for session in list(self._by_id.values()):
                idle = time.monotonic() - session.last_used
                if not session.is_busy:
                    if idle > timeout:
                        self._forget(session)
                elif idle > min(timeout / 4, MAX_BUSY_REFRESH):
                    self.mark_used(session)
                    await self._sync(session)

    def close(self) -> None:
        """Ends this bridge's streams. Their clients open them again, at another bridge or at the next."""
        self._is_closed = True
        for session in self._by_id.values():
            if session.stream_ended:
                session.stream_ended.set()

    async def _fetch(self, id: str, owner: User) -> HttpSession | None:
        try:
            found = await self._store.use(id, owner, self._settings().session_timeout)
        except CallError as error:
            raise Refused(503, error.message, types.INTERNAL_ERROR) from None
        if found is None:
            return await self._reopen(id, owner)
        if not isinstance(found, stored.Stored):
            return None
        session = self._by_id.get(id) or self._remember(id, found.record)
        session.restore(found.changes)
        return session

    async def _reopen(self, id: str, owner: User) -> HttpSession | None:
        found = await self._archive.read(id, owner)
        if found is None or id in self._by_id:  # Another of its requests may have been quicker.
            return self._by_id.get(id)
        session = self._remember(id, found.record)
        session.restore(found.changes)
        session.has_stale_lists = True
        await self._sync(session)  # It may have been ended while the archive was read.
        return session

    async def _sync(self, session: HttpSession) -> None:
        """Makes the copy and the store agree, unless the store is down."""
        with suppress(CallError):
            found = await self._store.use(session.id, session.owner, self._settings().session_timeout)
            if found is stored.UNUSABLE:
                self._forget(session)
            elif found is None or session.unsaved:
                # The store has forgotten the session, or it changed during an outage.
                await self._save(session)
            elif isinstance(found, stored.Stored):
                session.restore(found.changes)

    async def _save(self, session: HttpSession) -> None:
        settings, owner = self._settings(), session.owner
        oldest = await self._store.save(
            session.id, session.whole(), settings.session_timeout, settings.sessions_per_user
        )
        session.unsaved = False
        for id in oldest:
            if id in self._by_id and self._by_id[id].is_busy:
                await self._store.use(id, owner, settings.session_timeout)  # The next oldest will go.
            else:
                await self._store.drop(id, owner)

    def _remember(self, id: str, record: stored.Record) -> HttpSession:
        own = self._by_user.get(record.owner, {})
        if len(own) >= self._settings().sessions_per_user:
            idle = (each for each in own.values() if not each.is_busy)
            self._forget(next(idle, None) or next(iter(own.values())))
        session = self._by_id[id] = HttpSession(id, record, self)
        self._by_user.setdefault(record.owner, {})[id] = session
        return session

    def _forget(self, session: HttpSession) -> None:
        if self._by_id.get(session.id) is not session:
            return
        own = self._by_user[session.owner]
        del self._by_id[session.id], own[session.id]
        if not own:
            del self._by_user[session.owner]
        session.watched.close()
        session.cancel_all()
        if session.stream_ended:
            session.stream_ended.set()

    async def _relay(self, event: SessionEvent) -> None:
        most = self._peers.max_bytes
        if len(event.data.encode()) > most:
            raise Refused(413, f"A message for another bridge may have {most:,} bytes at most.")
        try:
            await self._peers.send(event)
        except CallError as error:
            raise Refused(503, error.message, types.INTERNAL_ERROR) from None

    def _receive(self, event: SessionEvent) -> None:
        if event.what == "cancel":  # This bridge may have the request, and no copy of its session yet.
            self.arrivals.cancel(event.session, _REQUEST_ID.validate_json(event.data))
        session = self._by_id.get(event.session)
        if session is None:
            return
        match event.what:
            case "end":
                self._forget(session)
            # News of an earlier stream may arrive after this one began.
            case "stream" if session.stream_ended and float(event.data) > session.stream_began:
                session.stream_ended.set()
            case "change":
                session.apply(stored.decode_change(event.data))
            case "answer":
                session.resolve(_ANSWER.validate_json(event.data))
            case "cancel":
                session.cancel(_REQUEST_ID.validate_json(event.data))


def _cancel_event(session: str, id: types.RequestId) -> SessionEvent:
    return SessionEvent(session, "cancel", _REQUEST_ID.dump_json(id).decode())
