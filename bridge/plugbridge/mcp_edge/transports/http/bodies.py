"""Reads a request's body, within the limits on one body and on all that are held at once."""

import io
from typing import Any

import mcp_types as types
from starlette.types import Receive, Scope

from plugbridge.bridge import Bridge
from plugbridge.core.shares import Hold, Shares
from plugbridge.mcp_edge.protocol import bulk
from plugbridge.mcp_edge.protocol.requests import HEADERS, IDENTITY, find_id
from plugbridge.mcp_edge.protocol.server import message_limit
from plugbridge.mcp_edge.transports.http.connections import connection_of
from plugbridge.mcp_edge.transports.http.replies import Refused

# A body this small counts against nothing, so ordinary calls go on while large ones are refused.
SMALL_BODY = 64 * 1024


def room_for_bodies(bridge: Bridge) -> Shares:
    """A user's half is always enough for one request."""
    return Shares(lambda: max(bridge.config.http.in_flight_size, 2 * message_limit(bridge)))


class Body:
    """Use it in a `with` block. What it has read counts in `bodies` until the block ends."""

    def __init__(self, bridge: Bridge, bodies: Shares, scope: Scope, receive: Receive) -> None:
        self._bridge = bridge
        self._headers = scope[HEADERS]
        self._hold = Hold(bodies, (scope[IDENTITY].tenant, scope[IDENTITY].user))
        self._connection = connection_of(scope)
        self._receive = receive
        self._more = True

    def __enter__(self) -> "Body":
        return self

    def __exit__(self, *exception: object) -> None:
        self._hold.set(0)

    async def read_json(self, input_schema: bulk.InputSchema) -> Any:
        """Raises Refused."""
        try:
            text = await self._read()
        except Refused:
            self._hold.set(0)
            await self._discard_before_closing()
            raise
        self._connection.body_read()
        try:
            return bulk.parse(text, input_schema)
        except bulk.TooManyValues as error:
            raise Refused(413, str(error), id=find_id(text)) from None
        except ValueError as error:
            raise Refused(400, f"Parse error: {error}", types.PARSE_ERROR, id=find_id(text)) from None

    async def _read(self) -> bytes:
        if not self._headers.get("content-type", "").lower().startswith("application/json"):
            raise Refused(400, "Content-Type must be application/json.")
        # What is declared gets a quick refusal, but only what arrives takes room from others.
        self._check_room(int(self._headers.get("content-length", 0)))
        body = io.BytesIO()
        while self._more:
            body.write(await self._next_part())
            size = body.tell()
            if size > SMALL_BODY:
                self._check_room(size)
                self._hold.set(size)
        return body.getvalue()

    async def _next_part(self) -> bytes:
        message = await self._receive()
        self._more = message.get("more_body", False)
        if message["type"] != "http.request":
            raise Refused(400, "The connection closed before the body had arrived.")
        self._connection.part_read()
        return bytes(message["body"])

    def _check_room(self, size: int) -> None:
        if size <= SMALL_BODY:
            return
        most = message_limit(self._bridge)
        if size > most:
            raise Refused(413, f"The request is over {most:,} bytes, far past limits.request_size.")
        if not self._hold.fits(size):
            raise Refused(503, "Too many large requests are in flight (http.in_flight_size). Try again.")

    async def _discard_before_closing(self) -> None:
        """Closing on a client that is still sending would reset the connection, and lose the refusal."""
        if "close" in self._headers.get("connection", "").lower() and "expect" not in self._headers:
            while self._more:
                await self._next_part()
