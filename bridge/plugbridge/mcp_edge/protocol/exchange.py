"""One JSON-RPC request, on either transport, from its arrival to its answer."""

import asyncio
import math
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
import mcp_types as types
from mcp.server.connection import Connection
from mcp.shared.dispatcher import CallOptions, as_request_id
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from plugbridge.access.authentication import MAX_ID_LENGTH, Identity
from plugbridge.core.call import Caller
from plugbridge.core.capabilities import TASKS_EXTENSION
from plugbridge.core.errors import CallError
from plugbridge.mcp_edge.protocol.results import Json, error_answer, notification
from plugbridge.mcp_edge.protocol.session import Session
from plugbridge.telemetry.log import log

# MCP wants no answer to a cancelled request, but an HTTP response must end. The SDKs use this code.
REQUEST_CANCELLED = -32800
DUPLICATE_ID = "A request with this id is still running."
TIMEOUT_KEY = "plugbridge/timeoutMs"
# For a client that is not reading.
_WITHDRAW_WAIT = 0.1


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


class Exchange:
    """What a handler knows of its request, and its way back to the client.

    It is also the SDK's `DispatchContext`: what a handler sends before its answer goes to `send`.
    """

    def __init__(
        self,
        request: types.JSONRPCRequest,
        version: str,
        capabilities: Any,
        identity: Identity,
        send: Callable[[Json], Awaitable[None]],
        *,
        connection: Connection | None = None,
        session: Session | None = None,
        can_ask: bool = False,
        headers: Mapping[str, str] | None = None,
        reauthenticate: Callable[[Caller], Awaitable[Caller]] | None = None,
    ) -> None:
        """`capabilities` are as the client declared them, valid or not.

        `connection` is given if the SDK follows this client's handshake. The last two are only for HTTP.
        """
        self.request_id = request.id
        self.method = request.method
        self.params: Mapping[str, Any] | None = request.params
        self.meta: Mapping[str, Any] = {}
        """The `_meta` of the params, as the SDK spells its keys. It is set once they have been validated."""
        self.version = version
        self.is_initialized = connection is None or connection.initialize_accepted
        self.is_stateless = self.version in MODERN_PROTOCOL_VERSIONS
        self.identity = identity
        self.user = identity.tenant, identity.user
        self.headers = headers or {}
        self.can_send_request = can_ask and session is not None
        self.cancelled = False
        self._declared = capabilities
        self._connection = connection
        self._send = send
        self._session = session
        self._reauthenticate = reauthenticate
        # This timeout has no time set. `cancel` makes it expire, which cancels just the handler.
        self._running: asyncio.Timeout | None = None

    @property
    def session(self) -> Session:
        """A request that named no session gets one that is forgotten at once."""
        return self._session or Session()

    @property
    def connection(self) -> Connection:
        """What the SDK knows of the client. An ordinary call does not need it."""
        return self._connection or Connection.from_envelope(self.version, None, self._declared)

    def caller(self) -> Caller:
        return self.identity.as_caller(
            self._read_id("plugbridge/correlationId", "x-correlation-id") or os.urandom(16).hex(),
            session_id=self._read_id("plugbridge/sessionId", "x-llm-session"),
            capabilities=self._capabilities(),
            reauthenticate=self._reauthenticate,
        )

    def takes_tasks(self, caller: Caller) -> bool:
        return self.is_stateless and TASKS_EXTENSION in caller.capabilities.get("extensions", ())

    def timeout(self) -> float:
        """The seconds that the client allows."""
        timeout = self.meta.get(TIMEOUT_KEY)
        if timeout is None:
            return math.inf
        if type(timeout) not in (int, float) or not timeout > 0:
            raise CallError(
                "invalid_argument", f'_meta["{TIMEOUT_KEY}"] must be a positive number of milliseconds.'
            )
        return float(min(timeout, sys.maxsize)) / 1000

    def _read_id(self, key: str, header: str) -> str:
        value = self.meta.get(key) or self.headers.get(header)
        if not isinstance(value, str | int):
            return ""
        return str(value)[:MAX_ID_LENGTH].encode(errors="replace").decode()

    def _capabilities(self) -> Json:
        """An older client that is answered with one JSON body can be asked nothing, whatever it declared."""
        if self._declared and (self.is_stateless or self.can_send_request):
            with suppress(ValidationError):
                declared = types.ClientCapabilities.model_validate(self._declared, by_name=False)
                return declared.model_dump(by_alias=True, mode="json", exclude_none=True)
        return {}

    async def answer(self, handle: Callable[["Exchange"], Awaitable[Json]]) -> Json:
        """The JSON-RPC response, with the result that `handle` returns or the error that it raises."""
        try:
            if not self.cancelled:
                async with asyncio.timeout(None) as self._running:
                    result = await handle(self)
                return {"jsonrpc": "2.0", "id": self.request_id, "result": result}
        except MCPError as error:
            return error_answer(self.request_id, error.code, error.message, error.data)
        except ValidationError:
            return error_answer(self.request_id, types.INVALID_PARAMS, "Invalid request parameters", "")
        except Exception:
            if not self.cancelled:
                log.exception("the bridge failed on %s", self.method)
                return error_answer(self.request_id, types.INTERNAL_ERROR, "Internal server error")
        finally:
            self._running = None
        return error_answer(self.request_id, REQUEST_CANCELLED, "Request cancelled")

    def cancel(self) -> None:
        if self._running and not self.cancelled:
            self._running.reschedule(0)
        self.cancelled = True

    async def tell(self, notice: BaseModel) -> None:
        """Sends a notification, given as one of the SDK's types."""
        await self._send(
            {"jsonrpc": "2.0", **notice.model_dump(by_alias=True, mode="json", exclude_none=True)}
        )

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

    @property
    def message_metadata(self) -> ServerMessageMetadata:
        """The kernel hands this exchange on, as the `request` of its own context."""
        return ServerMessageMetadata(request_context=self)

    # The SDK's interface asks for the rest. The bridge's handlers use none of it.

    @property
    def transport(self) -> TransportContext:
        return TransportContext(kind="plugbridge", can_send_request=self.can_send_request)

    @property
    def cancel_requested(self) -> anyio.Event:
        raise NotImplementedError("a handler is cancelled by asyncio")

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        raise NotImplementedError("progress is sent with notify")
