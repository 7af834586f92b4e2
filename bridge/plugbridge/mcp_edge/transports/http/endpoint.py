"""The route /mcp. It reads a request, and hands it to the code for its era."""

from functools import partial
from typing import Any

from mcp.shared.dispatcher import as_request_id
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import Receive, Scope, Send

from plugbridge.bridge import Bridge
from plugbridge.config.settings import CANCEL_TASK
from plugbridge.mcp_edge.protocol.requests import HEADERS, IDENTITY
from plugbridge.mcp_edge.protocol.server import McpServer
from plugbridge.mcp_edge.transports.exchange import InvalidMessage, claims_to_be_stateless
from plugbridge.mcp_edge.transports.http.bodies import Body, room_for_bodies
from plugbridge.mcp_edge.transports.http.handshake import SESSION_HEADER, Handshake
from plugbridge.mcp_edge.transports.http.replies import Refused, Reply
from plugbridge.mcp_edge.transports.http.sessions import Sessions
from plugbridge.mcp_edge.transports.http.stateless import serve_stateless


class Endpoint:
    def __init__(self, bridge: Bridge, server: McpServer, sessions: Sessions) -> None:
        self._bridge = bridge
        self._server = server
        self._bodies = room_for_bodies(bridge)
        self._handshake = Handshake(bridge, server, sessions)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefer_json = self._bridge.config.http.json_response
        with Reply(scope, send, self._server.unread, prefer_json=prefer_json) as reply:
            try:
                await self._serve(scope, receive, reply)
            except InvalidMessage as invalid:
                await reply.end(invalid.answer, 400)
            except Refused as refusal:
                if refusal.status in (429, 503):
                    reply.headers.append((b"retry-after", b"1"))
                await reply.end(refusal.answer, refusal.status)

    async def _serve(self, scope: Scope, receive: Receive, reply: Reply) -> None:
        method, version = scope["method"], scope[HEADERS].get(MCP_PROTOCOL_VERSION_HEADER)
        # An unknown version is for the newer era to refuse, since only it can say which ones are served.
        is_stateless = version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS
        if method == "POST":
            if not any(reply.accepted):
                raise Refused(406, "Accept must allow application/json or text/event-stream.")
            with Body(self._bridge, self._bodies, scope, receive) as unread:
                body = await unread.read_json(partial(self._server.schema_with_headers, scope[IDENTITY]))
                self._take_place(reply, body)
                if is_stateless or _is_stateless_without_header(scope, body):
                    await serve_stateless(self._server, scope, body, reply)
                else:
                    await self._handshake.post(scope, body, reply)
        elif method == "GET" and not is_stateless:
            self._take_place(reply, None)
            await self._handshake.get(scope, reply)
        elif method == "DELETE" and not is_stateless:
            await self._handshake.delete(scope, reply)
        else:
            reply.headers.append((b"allow", b"POST" if is_stateless else b"GET, POST, DELETE"))
            raise Refused(405, f"{method} is not served at /mcp in this version of the protocol.")

    def _take_place(self, reply: Reply, body: Any) -> None:
        """Raises Refused past the user's share of the connections. With no [auth], there is only one user."""
        if self._bridge.config.auth is None or reply.connection.take_place():
            return
        reply.headers.append((b"connection", b"close"))
        if not _ends_work(body):
            id = as_request_id(body.get("id")) if isinstance(body, dict) else None
            raise Refused(429, "Too many requests and streams are open. Let some end, and try again.", id=id)


def _ends_work(body: Any) -> bool:
    """Whether it is a cancel, or an answer to a question. Those must pass however much their user holds."""
    if isinstance(body, list):
        return all(isinstance(each, dict) and _ends_work(each) for each in body)
    if not isinstance(body, dict):
        return False
    method, params = body.get("method"), body.get("params")
    if method == "tools/call":
        return isinstance(params, dict) and params.get("name") == CANCEL_TASK
    return method in (None, "notifications/cancelled", "tasks/cancel", "tasks/update")


def _is_stateless_without_header(scope: Scope, body: Any) -> bool:
    """Such a request is refused as one of its own era, not served as an older one that has no session."""
    if SESSION_HEADER in scope[HEADERS] or not isinstance(body, dict):
        return False
    return claims_to_be_stateless(body.get("method"), body.get("params"))
