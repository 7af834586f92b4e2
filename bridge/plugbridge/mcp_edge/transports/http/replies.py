"""The response to one request for /mcp: a JSON body, or a stream of events."""

import asyncio
import functools
import math
import time
from collections.abc import Awaitable
from typing import Any, NamedTuple

import mcp_types as types
from msgspec import Raw
from starlette.types import Scope, Send

from plugbridge.core.concurrency import spawn
from plugbridge.core.shares import Hold
from plugbridge.core.unread import Unread
from plugbridge.mcp_edge.protocol import bulk
from plugbridge.mcp_edge.protocol.requests import HEADERS, IDENTITY
from plugbridge.mcp_edge.protocol.results import Json, error_answer
from plugbridge.mcp_edge.transports.http.connections import MAX_GATHERED_BYTES, connection_of

# Often enough that no proxy takes a quiet stream for a dead one.
PING_INTERVAL = 15.0
# How long the headers of a stream wait for its answer, so that a quick one leaves with them in one write.
HEADERS_WAIT = 0.1
# The Python client fails on an event above 1 MiB, though not on a JSON body.
MAX_EVENT_BYTES = 1000 * 1000

_EVENT_START, _EVENT_END = b"event: message\r\ndata: ", b"\r\n\r\n"
_JSON_HEADERS = [(b"content-type", b"application/json")]
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Refused(Exception):
    """Ends a request with an HTTP status and a JSON-RPC error."""

    def __init__(
        self,
        status: int,
        message: str,
        code: int = types.INVALID_REQUEST,
        *,
        id: Any = None,
        data: Any = None,
    ) -> None:
        self.status = status
        self.answer = error_answer(id, code, message, data)


class Accepted(NamedTuple):
    json: bool
    events: bool


@functools.lru_cache(64)
def _accepted(header: str) -> Accepted:
    ranges = set()
    for item in header.lower().replace(" ", "").split(","):
        name, *parameters = item.split(";")
        if not any(each.rstrip("0.") == "q=" for each in parameters):
            ranges.add(name)
    return Accepted(
        json=bool(ranges & {"application/json", "application/*", "*/*"}),
        events=bool(ranges & {"text/event-stream", "text/*", "*/*"}),
    )


class Reply:
    """Use it in a `with` block. Whatever is sent after the client has gone is dropped."""

    def __init__(self, scope: Scope, send: Send, unread: Unread, *, prefer_json: bool) -> None:
        self.user = scope[IDENTITY].tenant, scope[IDENTITY].user
        self.connection = connection_of(scope)
        self.connection.serve(self.user)
        self._unread = unread
        self.headers: list[tuple[bytes, bytes]] = []
        header = scope[HEADERS].get("accept")
        self.accepted = _accepted(header or "*/*")
        self.can_stream = self.accepted.events and not (self.accepted.json and (prefer_json or not header))
        """Whether anything can be sent before the answer."""
        self.streaming = False
        self._send = send
        self._ended = False
        self._answers_with_event = not self.accepted.json
        self._next_ping = math.inf
        self._ping: asyncio.Task[None] | None = None

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended = True
        if self._ping:
            self._ping.cancel()
            self._ping = None

    def require_stream(self) -> None:
        """For a request whose whole answer is its events."""
        if not self.accepted.events:
            raise Refused(406, "This request is answered with text/event-stream, which Accept leaves out.")
        self.can_stream = True

    async def start_stream(self) -> None:
        if self.can_stream and not self.streaming and not self._ended:
            self.streaming = True
            self.keep_alive()
            await self._start(200, _STREAM_HEADERS)

    def prefer_stream(self, *, start_soon: bool) -> None:
        """The answer will be an event, if the reply can be a stream, however soon it comes."""
        self._answers_with_event = True
        self._start_ticking(HEADERS_WAIT if start_soon else PING_INTERVAL)

    async def event(self, message: Json) -> None:
        """Returns when the client can take more. It is dropped if the reply cannot be a stream."""
        if self.can_stream:
            data = _event(message)
            await self._counted(self._write(data), len(data))

    async def end(self, answer: Json | list[Raw] | None, status: int = 200) -> None:
        self._ended = True
        is_event = self.streaming or (status == 200 and self._answers_with_event and self.can_stream)
        body = bytearray()
        if answer is not None:
            body = _event(answer) if is_event else bulk.encode(answer)
        if is_event and len(body) > MAX_EVENT_BYTES and self.accepted.json and not self.streaming:
            is_event = False
            del body[: len(_EVENT_START)], body[-len(_EVENT_END) :]
        await self._counted(self._finish(status, body, is_event), len(body))

    async def _finish(self, status: int, body: bytearray, is_event: bool) -> None:
        if not self.streaming:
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
        await self._send({"type": "http.response.start", "status": status, "headers": headers + self.headers})

    async def _write(self, data: bytes | bytearray) -> None:
        await self.start_stream()
        if self.streaming and not self._ended:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    def keep_alive(self) -> None:
        """From now on, a long silence turns the reply into a stream, if it can be one, and pings it."""
        self._start_ticking(PING_INTERVAL)

    def _start_ticking(self, first_wait: float) -> None:
        if self.can_stream and self._next_ping == math.inf:
            self._next_ping = time.monotonic() + first_wait
            self.connection.on_tick = self._tick

    def _tick(self, now: float) -> None:
        if now < self._next_ping or self._ended or (self._ping and not self._ping.done()):
            return
        self._next_ping = now + PING_INTERVAL
        only_headers = self._answers_with_event and not self.streaming
        sending = self.start_stream() if only_headers else self._write(b": ping\r\n\r\n")
        self._ping = spawn(sending, "keeping a stream open")


def _event(message: Json | list[Raw]) -> bytearray:
    """Compact JSON has no line break, so it is one line of data."""
    return bulk.encode(message, _EVENT_START, _EVENT_END)
