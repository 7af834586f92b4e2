"""The MCP methods, on the SDK's low-level server, which speaks both eras of the protocol.

An ordinary tools/call takes a shortcut past the SDK's kernel, which would validate it four times and add 15%
to its CPU. Anything unusual in it or in its result is left to the SDK.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any, cast

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.runner import ServerRunner
from mcp_types import methods
from mcp_types.version import LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS

from plugbridge.access.authentication import Identity
from plugbridge.bridge import Bridge
from plugbridge.config import Config
from plugbridge.core.capabilities import TASKS_EXTENSION
from plugbridge.core.shares import Shares
from plugbridge.core.unread import Answering, Unread
from plugbridge.mcp_edge.protocol import session, tasks
from plugbridge.mcp_edge.protocol.calls import CallHandlers
from plugbridge.mcp_edge.protocol.exchange import Exchange
from plugbridge.mcp_edge.protocol.lists import LISTS, list_page
from plugbridge.mcp_edge.protocol.questions import KernelContext, Sealer
from plugbridge.mcp_edge.protocol.results import Json
from plugbridge.mcp_edge.protocol.subscriptions import Subscriptions

# Room for a handshake, however low the limit on requests is set.
MIN_MESSAGE_LIMIT = 64 * 1024
# How long a greeting waits for starting plugins and their instructions.
# Clients give up on it sooner than on a list.
GREETING_WAIT = 3.0

_ORDINARY_VERSIONS = {LATEST_HANDSHAKE_VERSION, *MODERN_PROTOCOL_VERSIONS}
_ORDINARY_PARAMS = {"name", "arguments", "_meta"}
_ORDINARY_RESULT = {"content", "structuredContent", "isError", "resultType"}
_RESERVED = "io.modelcontextprotocol/"


class McpServer(Server[Any]):
    """Gives each handler the parts of the bridge that it needs."""

    def __init__(self, bridge: Bridge) -> None:
        super().__init__("plugbridge", version=version("plugbridge"))
        self._sealer = Sealer(lambda: bridge.config.state.seal_keys)
        # This drops the SDK's tracing, which loses baggage and shows a cancelled call as a success.
        self.middleware[:] = [cast(Any, each) for each in (self._greet, self._sealer)]
        self._stamp = self.server_info_stamp
        self._registry = bridge.registry
        self.unread = Unread(lambda: bridge.config.http.in_flight_size)
        self.watches = Shares(lambda: session.MAX_WATCHED_BYTES_IN_ALL)
        self._calls = calls = CallHandlers(bridge.dispatcher, self.unread, lambda: bridge.config.heartbeat)
        task_handlers = tasks.TaskHandlers(bridge.tasks)
        self._subscriptions = subscriptions = Subscriptions(
            bridge.notices, task_handlers, self.watches, self.unread
        )
        add = self._add
        for method in LISTS:
            add(method, types.PaginatedRequestParams, partial(list_page, bridge.registry, bridge.own_tools))
        for method, params in tasks.METHODS.items():
            add(method, params, task_handlers.handle)
        add("tools/call", types.CallToolRequestParams, lambda exchange, _: calls.call_tool(exchange))
        add("prompts/get", types.GetPromptRequestParams, calls.get_prompt)
        add("resources/read", types.ReadResourceRequestParams, calls.read_resource)
        add("completion/complete", types.CompleteRequestParams, calls.complete)
        add("logging/setLevel", types.SetLevelRequestParams, lambda ex, p: ex.session.set_log_level(p.level))
        add("subscriptions/listen", types.SubscriptionsListenRequestParams, subscriptions.listen)
        add("resources/subscribe", types.SubscribeRequestParams, lambda ex, p: ex.session.subscribe(p.uri))
        add(
            "resources/unsubscribe",
            types.UnsubscribeRequestParams,
            lambda ex, p: ex.session.unsubscribe(p.uri),
        )

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        """The SDK calls this with no arguments, which would deny that lists change."""
        return super().create_initialization_options(NotificationOptions(True, True, True))

    async def handle(self, exchange: Exchange) -> Json:
        """Returns the request's result. Raises MCPError or ValidationError."""
        with Answering(self.unread, exchange.user):
            if not _is_ordinary_call(exchange):
                kernel = ServerRunner(self, exchange.connection, None)
                return await kernel.on_request(exchange, exchange.method, exchange.params)
            exchange.meta = _read_meta(exchange)
            result = await self._calls.call_tool(exchange)
            if "requestState" in result:
                result = await self._sealer.seal(exchange, result)
            return self._write_result(result, exchange)

    def close(self) -> None:
        """Ends the subscriptions and the calls that wait for a client, so that each gets a reply."""
        self._subscriptions.close()
        self._calls.asker.close()

    def schema_with_headers(self, identity: Identity, name: str) -> Json | None:
        """The tool's input schema, if it may ask for an argument to be repeated in a header."""
        tool = self._registry.catalog.tools.get(name)
        if tool and tool.mentions_headers and identity.as_caller().sees(name):
            return cast(Json, tool.listing["inputSchema"])
        return None

    def _add(
        self, method: str, params_type: Any, handler: Callable[[Exchange, Any], Awaitable[Json]]
    ) -> None:
        async def handle(context: KernelContext, params: Any) -> Json:
            exchange = cast(Exchange, context.request)
            # The sealer has opened the state in these params.
            exchange.params, exchange.meta = context.params, context.meta or {}
            return await handler(exchange, params)

        self.add_request_handler(method, params_type, handle)

    async def _greet(self, context: KernelContext, call_next: CallNext) -> HandlerResult:
        result = await call_next(context)
        if context.method in ("initialize", "server/discover") and isinstance(result, dict):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._registry.started(), GREETING_WAIT)
            if instructions := self._registry.catalog.instructions(cast(Exchange, context.request).caller()):
                result["instructions"] = instructions
            if context.method == "server/discover":
                result["capabilities"]["extensions"] = {TASKS_EXTENSION: {}}
        return result

    def _write_result(self, result: Json, exchange: Exchange) -> Json:
        """As the kernel would."""
        is_ordinary = result.keys() <= _ORDINARY_RESULT and all(
            block.keys() == {"type", "text"} for block in result["content"]
        )
        if not is_ordinary and result["resultType"] != "task":
            result = methods.serialize_server_result("tools/call", exchange.version, result)
        if exchange.is_stateless:
            result["_meta"] = {**result.get("_meta", {}), types.SERVER_INFO_META_KEY: self._stamp}
        else:
            result.pop("resultType", None)
        return result


def _is_ordinary_call(exchange: Exchange) -> bool:
    params = exchange.params
    if exchange.method != "tools/call" or not params or not params.keys() <= _ORDINARY_PARAMS:
        return False
    meta = params.get("_meta", {})
    return (
        exchange.is_initialized
        and exchange.version in _ORDINARY_VERSIONS
        and type(params.get("name")) is str
        and type(params.get("arguments", {})) is dict
        and type(meta) is dict
        and type(meta.get("progressToken", "")) in (str, int)
        and "progress_token" not in meta
    )


def _read_meta(exchange: Exchange) -> Json:
    """As the kernel would give it to a handler. Raises ValidationError."""
    meta = dict((exchange.params or {}).get("_meta", ()))
    # `_is_ordinary_call` has checked all but the protocol's own keys.
    if envelope := {key: value for key, value in meta.items() if key.startswith(_RESERVED)}:
        methods.validate_client_request("tools/call", exchange.version, {"name": "", "_meta": envelope})
    if "progressToken" in meta:
        meta["progress_token"] = meta.pop("progressToken")
    return meta


def message_limit(config: Config) -> int:
    """The most that a transport reads. It is past the limit, so a near miss gets an error for the model."""
    return max(2 * config.limits.request_size, MIN_MESSAGE_LIMIT)
