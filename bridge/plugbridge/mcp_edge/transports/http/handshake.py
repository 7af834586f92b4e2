"""The requests of 2025-11-25 and earlier, whose clients open a session with `initialize`."""

import asyncio
from typing import Any

import mcp_types as types
from mcp.server.connection import Connection
from mcp.shared.dispatcher import as_request_id
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp_types.version import LATEST_HANDSHAKE_VERSION
from msgspec import Raw
from starlette.types import Scope

from plugbridge.bridge import Bridge
from plugbridge.core import jsontext
from plugbridge.core.shares import Hold
from plugbridge.mcp_edge.protocol import bulk
from plugbridge.mcp_edge.protocol.lists import LISTS
from plugbridge.mcp_edge.protocol.requests import HEADERS, IDENTITY, caller_of
from plugbridge.mcp_edge.protocol.results import Json, error_answer, notification
from plugbridge.mcp_edge.protocol.server import McpServer
from plugbridge.mcp_edge.protocol.subscriptions import relay_notices
from plugbridge.mcp_edge.transports.exchange import DUPLICATE_ID, Exchange, connection_for, read_message
from plugbridge.mcp_edge.transports.http.replies import Refused, Reply
from plugbridge.mcp_edge.transports.http.sessions import HttpSession, Sessions

SESSION_HEADER = "mcp-session-id"
# What the specification says to assume of a request that names no version. It is also the last with batches.
ASSUMED_VERSION = "2025-03-26"
# A session keeps these. Real clients declare a few hundred bytes.
MAX_CAPABILITIES_BYTES = 16 * 1024


class Handshake:
    def __init__(self, bridge: Bridge, server: McpServer, sessions: Sessions) -> None:
        self._bridge = bridge
        self._server = server
        self._sessions = sessions

    async def post(self, scope: Scope, body: Any, reply: Reply) -> None:
        if isinstance(body, list):
            await self._post_batch(scope, body, reply)
            return
        message = read_message(body)
        if isinstance(message, types.JSONRPCRequest) and message.method == "initialize":
            await self._initialize(scope, message, reply)
            return
        session = await self._session(scope, reply)
        if not isinstance(message, types.JSONRPCRequest):
            await self._pass_on(message, session)
            await reply.end(None, 202)
        elif session and message.id in session.running:
            raise Refused(400, DUPLICATE_ID, id=message.id)
        else:
            answer = await self._answer(scope, message, reply, session)
            await reply.end(answer)

    async def get(self, scope: Scope, reply: Reply) -> None:
        """The stream of notifications that belong to no request. A session has one: the newest."""
        reply.require_stream()
        session = await self._required_session(scope, reply)
        reply.connection.body_read()

        async def send(method: str, params: Json | None) -> None:
            await reply.event(notification(method, params))

        with self._sessions.stream(session) as ended:
            reply.connection.when_lost(ended.set)
            # It hears what the token that opened it allows, not what an earlier token did.
            with relay_notices(self._bridge.notices, caller_of(scope[IDENTITY]), session.watched, send):
                await reply.start_stream()
                await ended.wait()
        await reply.end(None)

    async def delete(self, scope: Scope, reply: Reply) -> None:
        await self._sessions.end(await self._required_session(scope, reply))
        await reply.end(None)

    async def _initialize(self, scope: Scope, request: types.JSONRPCRequest, reply: Reply) -> None:
        capabilities = jsontext.encode((request.params or {}).get("capabilities"))
        if len(capabilities) > MAX_CAPABILITIES_BYTES:
            raise Refused(413, f"The capabilities are over {MAX_CAPABILITIES_BYTES:,} bytes.", id=request.id)
        connection = Connection.from_envelope(LATEST_HANDSHAKE_VERSION, None, None)
        exchange = Exchange(request, reply.event, reply.user, http_scope=scope)
        answer = await exchange.answer(self._server, connection)
        if "result" in answer:
            session = await self._sessions.open(scope[IDENTITY], connection.protocol_version, capabilities)
            reply.headers.append((SESSION_HEADER.encode(), session.id.encode()))
        reply.prefer_stream(start_soon=False)
        await reply.end(answer)

    async def _post_batch(self, scope: Scope, body: list[Any], reply: Reply) -> None:
        session = await self._session(scope, reply)
        if _version(scope, session) > ASSUMED_VERSION:
            raise Refused(400, f"Batches ended with {ASSUMED_VERSION}: send one message in each request.")
        most = self._bridge.config.http.batch_size
        if not 0 < len(body) <= most:
            raise Refused(400, f"A batch holds from 1 to {most:,} messages (http.batch_size).")
        messages = list(map(read_message, body))
        requests = [each for each in messages if isinstance(each, types.JSONRPCRequest)]
        if any(each.method == "initialize" for each in requests):
            raise Refused(400, "initialize cannot be part of a batch.")
        for message in messages:
            if not isinstance(message, types.JSONRPCRequest):
                await self._pass_on(message, session)
        if not requests:
            await reply.end(None, 202)
            return
        answers: list[Raw] = []
        gathered = Hold(self._server.unread, reply.user)

        async def serve(request: types.JSONRPCRequest) -> None:
            if session and request.id in session.running:
                answer = error_answer(request.id, types.INVALID_REQUEST, DUPLICATE_ID)
            else:
                answer = await self._answer(scope, request, reply, session)
            if reply.can_stream:
                await reply.event(answer)
            else:
                answers.append(Raw(bulk.encode(answer)))
                gathered.set(gathered.amount + len(answers[-1]))

        with gathered:
            await asyncio.gather(*map(serve, requests))
        await reply.end(answers or None)

    async def _answer(
        self, scope: Scope, request: types.JSONRPCRequest, reply: Reply, session: HttpSession | None
    ) -> Json:
        exchange = Exchange(
            request, reply.event, reply.user, http_scope=scope, session=session, can_ask=reply.can_stream
        )
        capabilities = bytes(session.record.capabilities) if session else b"null"
        connection = connection_for(_version(scope, session), capabilities)
        # A list may turn out too large for an event, and sends nothing before its answer.
        reply.prefer_stream(start_soon=request.method not in LISTS)
        if session is None:
            # With no session there is no other way to cancel.
            reply.connection.when_lost(exchange.cancel)
            return await exchange.answer(self._server, connection)
        # In a session, a closed connection is no cancel: the call runs on.
        session.running[request.id] = exchange.cancel
        try:
            return await exchange.answer(self._server, connection)
        finally:
            del session.running[request.id]
            self._sessions.mark_used(session)

    async def _pass_on(self, message: types.JSONRPCMessage, session: HttpSession | None) -> None:
        """A cancel or an answer is for a request that any bridge may be running. The rest need no action."""
        if session is None:
            return
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            await self._sessions.answer(session, message)
        elif message.method == "notifications/cancelled":
            id = as_request_id((message.params or {}).get("requestId"))
            if id is not None:
                await self._sessions.cancel(session, id)

    async def _session(self, scope: Scope, reply: Reply) -> HttpSession | None:
        """Hosted clients may leave out the id. Such a request is served with no capabilities."""
        id = scope[HEADERS].get(SESSION_HEADER)
        if not id:
            return None
        session = await self._sessions.find(id, scope[IDENTITY])
        reply.headers.append((SESSION_HEADER.encode(), session.id.encode()))
        return session

    async def _required_session(self, scope: Scope, reply: Reply) -> HttpSession:
        session = await self._session(scope, reply)
        if session is None:
            raise Refused(400, "This request needs an Mcp-Session-Id header, which `initialize` gives.")
        return session


def _version(scope: Scope, session: HttpSession | None) -> str:
    if session:
        return session.record.version
    return str(scope[HEADERS].get(MCP_PROTOCOL_VERSION_HEADER, ASSUMED_VERSION))
