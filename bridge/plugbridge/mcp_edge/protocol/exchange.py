"""One JSON-RPC request, on either transport, from its arrival to its answer."""

import asyncio
import functools
import math
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast

import anyio
import mcp_types as types
from mcp.server.connection import Connection
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.message import ServerMessageMetadata
from mcp_types import methods
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from plugbridge.access.authentication import MAX_ID_LENGTH, Identity
from plugbridge.core import jsontext
from plugbridge.core.call import Caller
from plugbridge.core.capabilities import TASKS_EXTENSION
from plugbridge.core.errors import CallError
from plugbridge.mcp_edge.protocol.results import Json, error_answer, notification
from plugbridge.mcp_edge.protocol.session import Session
from plugbridge.telemetry.log import log

# For a request that ends with its session or its connection. The SDKs use this code.
REQUEST_CANCELLED = -32800
DUPLICATE_ID = "A request with this id is still running."
TIMEOUT_KEY = "plugbridge/timeoutMs"
# For a client that is not reading.
_WITHDRAW_WAIT = 0.1
# Real clients say who they are and what they can do in a few hundred bytes.
_MAX_REMEMBERED_BYTES = 4096
_PROTOCOL_PREFIX = "io.modelcontextprotocol/"

T = TypeVar("T")


class Exchange:
    """What a handler knows of its request, and its way back to the client.

    What a handler sends before its answer goes to `send`. It has as much of the SDK's `DispatchContext`
    as the kernel uses.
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
        """`capabilities` are the JSON that the client declared, valid or not.

        `connection` is given if the SDK follows this client's handshake. The last two are only for HTTP.
        """
        self.request_id = request.id
        self.method = request.method
        self.params = request.params or {}
        meta = self.params.get("_meta")
        self.meta: Json = meta if isinstance(meta, dict) else {}
        self.request = request
        self.version = version
        self.is_initialized = connection is None or connection.initialize_accepted
        self.is_stateless = self.version in MODERN_PROTOCOL_VERSIONS
        self.identity = identity
        self.user = identity.tenant, identity.user
        self.headers = headers or {}
        self.can_send_request = can_ask and session is not None
        self.cancelled = False
        self.is_withdrawn = False
        """Whether its client has cancelled it, and so must get no answer."""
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
        """What the SDK's kernel knows of the client."""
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
                return _remembered(_read_capabilities, self._declared)
        return {}

    def check_envelope(self) -> None:
        """Raises ValidationError for the keys that the stateless era adds to `_meta`."""
        envelope = {key: value for key, value in self.meta.items() if key.startswith(_PROTOCOL_PREFIX)}
        _remembered(_check_envelope, envelope, self.version)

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

    def withdraw(self) -> None:
        self.is_withdrawn = True
        self.cancel()

    async def notify(self, method: str, params: Json | None) -> None:
        await self._send(notification(method, params))

    async def send_raw_request(self, method: str, params: Json | None, options: object = None) -> Json:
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


def _read_capabilities(declared: Any) -> Json:
    model = types.ClientCapabilities.model_validate(declared, by_name=False)
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


def _check_envelope(envelope: Json, version: str) -> None:
    methods.validate_client_request("tools/call", version, {"name": "", "_meta": envelope})


def _remembered(read: Callable[..., T], value: Any, *more: str) -> T:
    """Calls `read`. A client declares the same things with every call, and reading them once saves 8%."""
    text = jsontext.encode(value)
    if len(text) > _MAX_REMEMBERED_BYTES or b"null" in text:  # NaN is written as null.
        return read(value, *more)
    return cast(T, _read_once(read, text, *more))


@functools.lru_cache(256)
def _read_once(read: Callable[..., object], text: bytes, *more: str) -> object:
    return read(jsontext.decode(text), *more)
