"""One request to /mcp as HTTP: its body, and its response, which is JSON or a stream of events."""

import asyncio
import io
from collections.abc import AsyncIterator, Awaitable

from msgspec import Raw
from starlette.types import Receive, Scope, Send

from plugbridge.access.authentication import Identity
from plugbridge.core.concurrency import spawn
from plugbridge.core.shares import Hold, Shares
from plugbridge.core.unread import Unread
from plugbridge.mcp_edge.protocol.messages import Refused, encode
from plugbridge.mcp_edge.protocol.results import Json
from plugbridge.web.connections import CONNECTION, MAX_GATHERED_BYTES, Connection
from plugbridge.web.gate import HEADERS, IDENTITY

# A body this small counts against nothing, so ordinary calls go on while large ones are refused.
SMALL_BODY = 64 * 1024
# Often enough that no proxy takes a quiet stream for a dead one.
PING_INTERVAL = 15.0
# How long the headers of a stream wait for its answer, so that a quick one leaves with them in one write.
HEADERS_WAIT = 0.25
# The Python client fails on an event above 1 MiB, though not on a JSON body.
MAX_EVENT_BYTES = 1000 * 1000

_EVENT_START, _EVENT_END = b"event: message\r\ndata: ", b"\r\n\r\n"
_JSON_RANGES = ("application/json", "application/*", "*/*")
_STREAM_RANGES = ("text/event-stream", "text/*", "*/*")
_JSON_HEADERS = [(b"content-type", b"application/json")]
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


def _accepted(header: str) -> tuple[bool, bool]:
    """Whether an Accept header allows JSON, and whether it allows events."""
    ranges = set()
    for item in header.lower().replace(" ", "").split(","):
        name, _, parameters = item.partition(";")
        if not (parameters and any(each.rstrip("0.") == "q=" for each in parameters.split(";"))):
            ranges.add(name)
    return not ranges.isdisjoint(_JSON_RANGES), not ranges.isdisjoint(_STREAM_RANGES)


class RoundTrip:
    """Close it when the request is over. Whatever is sent after the client has gone is dropped."""

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, unread: Unread, *, prefer_json: bool
    ) -> None:
        self.scope = scope
        self.headers: dict[str, str] = scope[HEADERS]
        self.identity: Identity = scope[IDENTITY]
        self.user = self.identity.tenant, self.identity.user
        self.connection: Connection = scope["state"][CONNECTION]
        self.connection.serve(self.user)
        self.response_headers: list[tuple[bytes, bytes]] = []
        accept = self.headers.get("accept")
        self._accepts_json, self._accepts_events = _accepted(accept or "*/*")
        self.can_stream = self._accepts_events and not (self._accepts_json and (prefer_json or not accept))
        """Whether anything can be sent before the answer."""
        self.body = b""
        """It is kept only while it may have to be relayed."""
        self._receive = receive
        self._send = send
        self._unread = unread
        self._more_body = True
        self._held_body: Hold | None = None
        self._streaming = False
        self._ended = False
        self._is_torn = False
        """Whether a relayed response has got to a point at which no event can follow."""
        self._answers_with_event = not self._accepts_json
        self._pinger: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def close(self) -> None:
        self._ended = True
        if self._held_body:
            self._held_body.set(0)
        if self._pinger:
            self._pinger.cancel()
            self._pinger = None

    async def read_body(self, most: int, bodies: Shares) -> bytes:
        """Raises Refused. A large body counts in `bodies` until the request is over."""
        if not (self._accepts_json or self._accepts_events):
            raise Refused(406, "Accept must allow application/json or text/event-stream.")
        body = io.BytesIO()
        try:
            if not self.headers.get("content-type", "").lower().startswith("application/json"):
                raise Refused(400, "Content-Type must be application/json.")
            # What is declared gets a quick refusal, but only what arrives takes room from others.
            if (size := int(self.headers.get("content-length", 0))) > SMALL_BODY:
                self._find_room(size, most, bodies)
            while self._more_body:
                body.write(await self._next_part())
                if (size := body.tell()) > SMALL_BODY:
                    self._find_room(size, most, bodies).set(size)
        except Refused:
            body.close()
            await self._discard_body()
            raise
        self.connection.body_read()
        return body.getvalue()

    async def _next_part(self) -> bytes:
        message = await self._receive()
        self._more_body = message.get("more_body", False)
        if message["type"] != "http.request":
            raise Refused(400, "The connection closed before the body had arrived.")
        self.connection.part_read()
        return bytes(message["body"])

    def _find_room(self, size: int, most: int, bodies: Shares) -> Hold:
        if size > most:
            raise Refused(413, f"The request is over {most:,} bytes, far past limits.request_size.")
        self._held_body = self._held_body or Hold(bodies, self.user)
        if not self._held_body.fits(size):
            raise Refused(503, "Too many large requests are in flight (http.in_flight_size). Try again.")
        return self._held_body

    async def _discard_body(self) -> None:
        """Closing on a client that is still sending would reset the connection, and lose the refusal."""
        if self._held_body:
            self._held_body.set(0)
        if "close" in self.headers.get("connection", "").lower() and "expect" not in self.headers:
            while self._more_body:
                await self._next_part()

    def require_stream(self) -> None:
        """For a request whose whole answer is its events."""
        if not self._accepts_events:
            raise Refused(406, "This request is answered with text/event-stream, which Accept leaves out.")
        self.can_stream = True

    async def start_stream(self) -> None:
        if self.can_stream and not self._streaming and not self._ended:
            self._streaming = True
            self.keep_alive()
            await self._start(200, _STREAM_HEADERS)

    def prefer_stream(self, *, start_soon: bool) -> None:
        """The answer will be an event, if the reply can be a stream, however soon it comes."""
        self._answers_with_event = True
        self.keep_alive(HEADERS_WAIT if start_soon else None)

    async def event(self, message: Json) -> None:
        """Returns when the client can take more. It is dropped if the reply cannot be a stream."""
        if self.can_stream:
            data = _event(message)
            await self._counted(self._write(data), len(data))

    async def delay_reconnection(self, seconds: float) -> None:
        await self._write(b"retry: %d\r\n\r\n" % round(seconds * 1000))

    async def forward(
        self, status: int, headers: list[tuple[bytes, bytes]], parts: AsyncIterator[bytes]
    ) -> None:
        """Sends another bridge's response, and reads it no faster than the client does."""
        is_open_ended = all(name != b"content-length" for name, _ in headers)
        self._streaming, self._is_torn, tail = True, not is_open_ended, b""
        await self._start(status, headers)
        async for part in parts:
            message = {"type": "http.response.body", "body": part, "more_body": True}
            await self._counted(self._send(message), len(part))
            tail = (tail + part[-len(_EVENT_END) :])[-len(_EVENT_END) :]
            self._is_torn = not (is_open_ended and tail == _EVENT_END)
        await self._send({"type": "http.response.body"})

    async def end(self, answer: Json | list[Raw] | None, status: int = 200) -> None:
        self._ended = True
        if self._is_torn:
            await self.connection.cut()
            return
        is_event = self._streaming or (status == 200 and self._answers_with_event and self.can_stream)
        body = bytearray()
        if answer is not None:
            body = _event(answer) if is_event else encode(answer)
        if is_event and len(body) > MAX_EVENT_BYTES and self._accepts_json and not self._streaming:
            is_event = False
            del body[: len(_EVENT_START)], body[-len(_EVENT_END) :]
        await self._counted(self._finish(status, body, is_event), len(body))

    async def end_unanswered(self) -> None:
        """Ends with no further answer, as after a cancel. A stream can be empty, but a JSON body cannot."""
        self.can_stream = self._answers_with_event = self._accepts_events
        await self.end(None, 200 if self._accepts_events else 202)

    async def _finish(self, status: int, body: bytearray, is_event: bool) -> None:
        if not self._streaming:
            headers = _STREAM_HEADERS if is_event else _JSON_HEADERS
            await self._start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self._send({"type": "http.response.body", "body": body})

    def _counted(self, sending: Awaitable[None], size: int) -> Awaitable[None]:
        """A small message needs no count of its own, unless it will have to wait for the client."""
        if size <= MAX_GATHERED_BYTES and not self.connection.is_backed_up:
            return sending
        return self._count_as_unread(sending, size)

    async def _count_as_unread(self, sending: Awaitable[None], size: int) -> None:
        with Hold(self._unread, self.user) as waiting:
            waiting.set(size)
            await sending
        self.connection.count_unread(size)

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send(
            {"type": "http.response.start", "status": status, "headers": headers + self.response_headers}
        )

    async def _write(self, data: bytes | bytearray) -> None:
        await self.start_stream()
        if self._streaming and not self._ended:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    def keep_alive(self, first_wait: float | None = None) -> None:
        """From now on, a long silence turns the reply into a stream, if it can be one, and pings it."""
        if self.can_stream and self._pinger is None:
            # Most requests end before the first ping, and a timer costs less than a task.
            loop = asyncio.get_running_loop()
            self._pinger = loop.call_later(first_wait or PING_INTERVAL, self._start_pinging)

    def _start_pinging(self) -> None:
        self._pinger = spawn(self._ping(), "keeping a stream open")

    async def _ping(self) -> None:
        while not self._ended:
            if self._answers_with_event and not self._streaming:
                await self.start_stream()
            else:
                await self._write(b": ping\r\n\r\n")
            await asyncio.sleep(PING_INTERVAL)


def _event(message: Json | list[Raw]) -> bytearray:
    """Compact JSON has no line break, so it is one line of data."""
    return encode(message, _EVENT_START, _EVENT_END)
