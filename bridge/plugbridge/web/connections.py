"""What ASGI cannot say or do about a connection: time limits, a prompt sign of its end, room for the next."""

import asyncio
import math
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from plugbridge.access.authentication import parse_address
from plugbridge.config import HttpConfig
from plugbridge.core.shares import Hold, Shares, User
from plugbridge.core.unread import Unread
from plugbridge.telemetry.log import log

# Far more connections than one core can serve.
WANTED_DESCRIPTORS = 65_536
# The rest of the descriptors are for plugins, workers, the store and the next connection.
SHARE_FOR_CONNECTIONS = 0.75
# What may arrive before a request's headers are complete, or as its trailers. It includes some of the body.
MAX_HEAD_BYTES = 1024 * 1024
# What is read of the requests that wait behind a running one.
MAX_PIPELINED_BYTES = 64 * 1024
# Past this, what is written goes to the socket at once, so that a slow client still slows its stream.
MAX_GATHERED_BYTES = 64 * 1024
CHECK_INTERVAL = 0.25
WARNING_INTERVAL = 10.0
# The key of a request's Connection, in its scope's "state".
CONNECTION = "plugbridge.connection"


class Connections:
    def __init__(self, settings: Callable[[], HttpConfig], unread: Unread) -> None:
        self.settings = settings
        self.unread = unread
        self.open: dict[Connection, None] = {}
        """The oldest first."""
        self.has_opened = asyncio.Event()
        self.are_closing = False
        """Whether each answer is the last on its connection."""
        self._max_descriptors = _raise_descriptor_limit()
        self._most = int(self._max_descriptors * SHARE_FOR_CONNECTIONS)
        self.places = Shares(lambda: self._most)
        self._next_warning = 0.0

    def protocol(self, *, app_state: dict[str, Any], **options: Any) -> "Connection":
        """Uvicorn calls this for each connection, and puts a copy of `app_state` in each request's scope."""
        connection = Connection(self)
        connection.http = HttpToolsProtocol(app_state={CONNECTION: connection}, **options)
        return connection

    async def enforce_time_limits(self) -> None:
        while True:
            if not self.open:
                self.has_opened.clear()
                await self.has_opened.wait()
            await asyncio.sleep(CHECK_INTERVAL)
            now = time.monotonic()
            for connection in list(self.open):
                connection.check_time_limits(now)

    def close_unused(self, since: float) -> None:
        for connection in list(self.open):
            if connection.is_idle and not connection.requests and connection.last_used < since:
                connection.abort()

    def make_room(self) -> None:
        """Without a free descriptor, new connections would be dropped in silence."""
        if len(self.open) < self._most:
            return
        if time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + WARNING_INTERVAL
            log.warning(
                "running out of file descriptors, with %d connections and a limit of %d; "
                "idle ones are being closed. Raise the limit with `ulimit -n`",
                len(self.open),
                self._max_descriptors,
            )
        idle = [connection for connection in self.open if connection.is_idle]
        if idle:
            min(idle, key=lambda connection: connection.requests > 0).abort()


class Connection(asyncio.Protocol):
    """Stands between a socket and uvicorn's HTTP protocol."""

    http: asyncio.Protocol

    def __init__(self, connections: Connections) -> None:
        self.is_lost = False
        self._on_lost: list[Callable[[], None]] = []
        self._connections = connections
        self.requests = 0
        self.last_used = time.monotonic()
        self._has_spoken = False
        self._has_body = False
        """Whether all of the running request has been read."""
        self._pipelined = b""
        self._head_room = MAX_HEAD_BYTES
        self._read_deadline = math.inf
        self._read_limit = "header_timeout"
        self._unsent = 0
        self._last_sent = time.monotonic()
        self.is_backed_up = False
        """Whether what is sent next would wait for the client to read."""
        self._place: Hold | None = None
        self._unread: Hold | None = None

    @property
    def is_idle(self) -> bool:
        """Whether it is between requests, or still sending one."""
        return not (self._has_body or self._transport.is_closing() or self._transport.get_write_buffer_size())

    def when_lost(self, callback: Callable[[], None]) -> None:
        """It is called if the connection ends before the running request does."""
        if self.is_lost:
            callback()
        else:
            self._on_lost.append(callback)

    def begin_request(self) -> None:
        self.requests += 1
        self._head_room = MAX_HEAD_BYTES
        self._expect("body_timeout")

    def serve(self, user: User) -> None:
        """From now on, it counts as this user's. A proxy sends many users' requests on one connection."""
        if self._unread is None or self._unread.user != user:
            self._release()
            self._place = Hold(self._connections.places, user)
            self._unread = Hold(self._connections.unread, user)

    def take_place(self) -> bool:
        """Returns whether the user's share of the connections has room for this one.

        It keeps the place until a check finds it idle, so that calls in quick succession take it only once.
        """
        if self._place is None:
            return False
        return self.is_lost or self._place.amount > 0 or self._place.take(1)

    def count_unread(self, last_message: int = 0) -> None:
        """All of a large message stays in memory until its last byte has left, so all of it counts."""
        if self._unread and not self.is_lost:
            unsent = self._transport.get_write_buffer_size()
            self._unread.set(max(unsent, last_message, self._unread.amount) if unsent else 0)

    def part_read(self) -> None:
        self._head_room = MAX_HEAD_BYTES

    def body_read(self) -> None:
        self._has_body = True
        self._read_deadline = math.inf
        self._transport.resume_reading()

    def end_request(self, body_size: int) -> None:
        """The client of a refused request may still be sending its body, which uvicorn discards."""
        discarding = body_size > 0 and not self._has_body
        self.requests -= 1
        self.last_used = time.monotonic()
        self._has_body = False
        self._on_lost.clear()
        self._head_room = MAX_HEAD_BYTES + (body_size if discarding else 0)
        self._read_limit = "body_timeout" if discarding else "header_timeout"
        self._read_deadline = math.inf
        if self._pipelined and not self._transport.is_closing():
            data, self._pipelined = self._pipelined, b""
            self._transport.resume_reading()
            self.data_received(data)

    def check_time_limits(self, now: float) -> None:
        unsent = self._transport.get_write_buffer_size()
        if not unsent or unsent < self._unsent:
            self._last_sent = now
        if self._unread and (unsent or self._unread.amount):
            self.count_unread()
        if self._place and not self.requests and not unsent:
            self._place.set(0)
        self._unsent = unsent
        if now - self._last_sent > self._connections.settings().send_timeout:
            log.info("closed a connection whose client read nothing within http.send_timeout")
            self.abort()
        elif now > self._read_deadline and not self._has_spoken:
            self.abort()  # A proxy that connected in advance could take a refusal for its first answer.
        elif now > self._read_deadline:
            self._refuse("408 Request Timeout", f"The request did not arrive within http.{self._read_limit}.")

    def abort(self) -> None:
        self._transport.abort()

    async def cut(self) -> None:
        """Returns once uvicorn knows, and so expects no more of the response."""
        lost = asyncio.Event()
        self.when_lost(lost.set)
        self.abort()
        await lost.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, _Writer(cast(asyncio.Transport, transport)))
        self.peer = parse_address((transport.get_extra_info("peername") or ("",))[0])
        self.http.connection_made(self._transport)
        self._connections.make_room()
        self._connections.open[self] = None
        self._connections.has_opened.set()
        self._expect("header_timeout")

    def data_received(self, data: bytes) -> None:
        if self._has_body:
            # Uvicorn would stop reading at a pipelined request, and so miss the end of the connection.
            self._pipelined += data
            if len(self._pipelined) > MAX_PIPELINED_BYTES:
                self._transport.pause_reading()
            return
        if self._read_deadline == math.inf:
            self._expect(self._read_limit)
        self._has_spoken = True
        self._head_room -= len(data)
        if self._head_room < 0:
            self._refuse("431 Request Header Fields Too Large", "The headers are over 1 MiB.")
            return
        self.http.data_received(data)

    def eof_received(self) -> None:
        self._transport.close()  # The event loop's own close would drop what has been gathered.

    def connection_lost(self, error: Exception | None) -> None:
        self.is_lost = True
        self._release()
        self._connections.open.pop(self, None)
        self.http.connection_lost(error)
        del self.http  # It refers back to this object.
        for callback in self._on_lost:
            callback()

    def pause_writing(self) -> None:
        self.is_backed_up = True
        self.http.pause_writing()

    def resume_writing(self) -> None:
        self.is_backed_up = False
        if self._unread:
            self._unread.set(0)
        self.http.resume_writing()

    def _release(self) -> None:
        for hold in (self._place, self._unread):
            if hold:
                hold.set(0)

    def _expect(self, limit: str) -> None:
        self._read_limit = limit
        self._read_deadline = time.monotonic() + getattr(self._connections.settings(), limit)

    def _refuse(self, status: str, reason: str) -> None:
        self._read_deadline = math.inf
        if not self._transport.is_closing():
            log.info("closed a connection: %s", reason)
            head = f"HTTP/1.1 {status}\r\ncontent-length: {len(reason)}\r\nconnection: close\r\n\r\n"
            self._transport.write((head + reason).encode())
            self._transport.close()


class _Writer:
    """The transport that uvicorn writes to. What is written in one turn of the event loop leaves together.

    That halves the system calls, and saves 6% of a small call's CPU. It can also be used after it
    has closed, where uvloop's would raise: of pipelined requests, uvicorn tells only the last of the close.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._parts: list[bytes] = []
        self._size = 0
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._parts:
            self._loop.call_soon(self._flush)
        self._parts.append(data)
        self._size += len(data)
        if self._size > MAX_GATHERED_BYTES:
            self._flush()

    def get_write_buffer_size(self) -> int:
        return self._size + self._transport.get_write_buffer_size()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def resume_reading(self) -> None:
        if not self.is_closing():
            self._transport.resume_reading()

    def _flush(self) -> None:
        parts, self._parts, self._size = self._parts, [], 0
        if parts and not self.is_closing():
            self._transport.writelines(parts)


def _raise_descriptor_limit() -> int:
    """Returns the limit in force. Shells often start with 256 or 1,024, far below what they allow."""
    soft, hard = (
        WANTED_DESCRIPTORS if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    wanted = max(soft, min(hard, WANTED_DESCRIPTORS))
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        return wanted
    return soft
