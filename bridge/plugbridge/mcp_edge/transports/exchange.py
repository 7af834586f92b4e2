"""One JSON-RPC request on its way through the SDK's kernel, on either transport."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.server.runner import ServerRunner
from mcp.server.session import ServerSession
from mcp.shared.dispatcher import CallOptions, as_request_id
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from pydantic import ValidationError

from plugbridge.core import jsontext
from plugbridge.core.shares import User
from plugbridge.core.unread import Answering
from plugbridge.mcp_edge.protocol import shortcut
from plugbridge.mcp_edge.protocol.results import Json, error_answer, notification
from plugbridge.mcp_edge.protocol.server import McpServer
from plugbridge.mcp_edge.protocol.session import Session
from plugbridge.telemetry.log import log

# MCP wants no answer to a cancelled request, but an HTTP response must end. The SDKs use this code.
REQUEST_CANCELLED = -32800
DUPLICATE_ID = "A request with this id is still running."
# For a client that is not reading.
_WITHDRAW_WAIT = 0.1
# Real clients declare a few hundred bytes.
_MAX_SHARED_CAPABILITIES = 4096


class InvalidMessage(Exception):
    def __init__(self, id: types.RequestId | None, reason: str) -> None:
        self.answer = error_answer(id, types.INVALID_REQUEST, f"Invalid request: {reason}")


def read_message(value: Any) -> types.JSONRPCMessage:
    """Raises InvalidMessage. One with a method and an id is a request, even if that id is unusable."""
    is_request = isinstance(value, dict) and "method" in value and "id" in value
    try:
        if is_request:
            return types.JSONRPCRequest.model_validate(value, by_name=False)
        return types.jsonrpc_message_adapter.validate_python(value, by_name=False)
    except ValidationError:
        id = as_request_id(value.get("id")) if isinstance(value, dict) else None
        if is_request and id is None:
            raise InvalidMessage(None, "an id is a string or an integer.") from None
        raise InvalidMessage(id, "this is not one JSON-RPC 2.0 message.") from None


def claims_to_be_stateless(method: Any, params: Any) -> bool:
    meta = params.get("_meta") if isinstance(params, dict) else None
    return method != "initialize" and isinstance(meta, dict) and types.PROTOCOL_VERSION_META_KEY in meta


def connection_for(version: str, capabilities_json: bytes) -> Connection:
    """What the kernel knows of a client that needs no `initialize`. Like clients share one."""
    if len(capabilities_json) > _MAX_SHARED_CAPABILITIES:
        return _shared_connection.__wrapped__(version, capabilities_json)
    return _shared_connection(version, capabilities_json)


@functools.lru_cache(64)
def _shared_connection(version: str, capabilities_json: bytes) -> Connection:
    return Connection.from_envelope(version, None, jsontext.decode(capabilities_json))


class Exchange:
    """It is the SDK's `DispatchContext`: what a handler sends before its answer goes to `send`."""

    def __init__(
        self,
        request: types.JSONRPCRequest,
        send: Callable[[Json], Awaitable[None]],
        user: User,
        *,
        http_scope: Mapping[str, Any] | None = None,
        session: Session | None = None,
        can_ask: bool = False,
    ) -> None:
        self.request_id = request.id
        self.message_metadata = ServerMessageMetadata(request_context=http_scope)
        self.can_send_request = can_ask and session is not None
        self.cancelled = False
        self._request = request
        self._send = send
        self._user = user
        self._session = session
        # This timeout has no time set. `cancel` makes it expire, which cancels just the handler.
        self._running: asyncio.Timeout | None = None

    async def answer(self, server: McpServer, connection: Connection) -> Json:
        try:
            if not self.cancelled:
                async with asyncio.timeout(None) as self._running:
                    with Answering(server.unread, self._user):
                        result = await self._handle(server, connection)
                return {"jsonrpc": "2.0", "id": self.request_id, "result": result}
        except MCPError as error:
            return error_answer(self.request_id, error.code, error.message, error.data)
        except ValidationError:
            return error_answer(self.request_id, types.INVALID_PARAMS, "Invalid request parameters", "")
        except Exception:
            if not self.cancelled:
                log.exception("the bridge failed on %s", self._request.method)
                return error_answer(self.request_id, types.INTERNAL_ERROR, "Internal server error")
        finally:
            self._running = None
        return error_answer(self.request_id, REQUEST_CANCELLED, "Request cancelled")

    def _handle(self, server: McpServer, connection: Connection) -> Awaitable[Json]:
        method, params = self._request.method, self._request.params
        if not (params and shortcut.applies(self._request, connection)):
            return ServerRunner(server, connection, self._session).on_request(self, method, params)
        meta = shortcut.read_meta(params)
        return server.call_tool_directly(
            ServerRequestContext(
                session=ServerSession(self, connection, request_meta=meta),
                lifespan_context=self._session,
                protocol_version=connection.protocol_version,
                method=method,
                params=params,
                request_id=self.request_id,
                meta=meta,
                request=self.message_metadata.request_context,
            )
        )

    def cancel(self) -> None:
        if self._running and not self.cancelled:
            self._running.reschedule(0)
        self.cancelled = True

    async def notify(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> None:
        await self._send(notification(method, params))

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> Json:
        if self._session is None or not self.can_send_request:
            raise NoBackChannelError(method)
        with self._session.question() as (id, answered):
            await self._send({"id": id, **notification(method, params)})
            try:
                answer = await answered
            except asyncio.CancelledError:
                # So that the client takes the question off the screen.
                with anyio.move_on_after(_WITHDRAW_WAIT, shield=True):
                    await self.notify("notifications/cancelled", {"requestId": id})
                raise
        if isinstance(answer, types.JSONRPCError):
            raise MCPError.from_error_data(answer.error)
        return answer.result

    # The SDK's interface asks for the rest. The bridge's handlers use none of it.

    @property
    def transport(self) -> TransportContext:
        return TransportContext(kind="plugbridge", can_send_request=self.can_send_request)

    @property
    def cancel_requested(self) -> anyio.Event:
        raise NotImplementedError("a handler is cancelled by asyncio")

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        raise NotImplementedError("progress is sent with notify")
