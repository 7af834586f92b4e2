"""The MCP methods, on the SDK's low-level server, which speaks both eras of the protocol."""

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

from plugbridge.access.authentication import Identity
from plugbridge.bridge import Bridge
from plugbridge.config import Config
from plugbridge.core.capabilities import TASKS_EXTENSION
from plugbridge.core.shares import Shares
from plugbridge.core.unread import Answering, Unread
from plugbridge.mcp_edge.protocol import calls, session, tasks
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


class McpServer(Server[Any]):
    """Gives each handler the parts of the bridge that it needs."""

    def __init__(self, bridge: Bridge) -> None:
        super().__init__("plugbridge", version=version("plugbridge"))
        # This drops the SDK's tracing, which loses baggage and shows a cancelled call as a success.
        self.middleware[:] = [cast(Any, self._greet)]
        self._registry = bridge.registry
        self.unread = Unread(lambda: bridge.config.http.in_flight_size)
        self.watches = Shares(lambda: session.MAX_WATCHED_BYTES_IN_ALL)
        sealer = Sealer(lambda: bridge.config.state.seal_keys)
        self._calls = calls.CallHandlers(
            bridge.dispatcher, self.unread, sealer, lambda: bridge.config.heartbeat, self.server_info_stamp
        )
        task_handlers = tasks.TaskHandlers(bridge.tasks)
        self._subscriptions = subscriptions = Subscriptions(
            bridge.notices, task_handlers, self.watches, self.unread
        )
        add = self._add
        for method in LISTS:
            add(method, types.PaginatedRequestParams, partial(list_page, bridge.registry, bridge.own_tools))
        for method, params in tasks.METHODS.items():
            add(method, params, task_handlers.handle)
        add("completion/complete", types.CompleteRequestParams, self._calls.complete)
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
            if exchange.method in calls.METHODS:
                return await self._calls.handle(exchange)
            kernel = ServerRunner(self, exchange.connection, None)
            return await kernel.on_request(cast(Any, exchange), exchange.method, exchange.request.params)

    def end_subscriptions(self) -> None:
        self._subscriptions.close()

    def close(self) -> None:
        """Ends the subscriptions and the calls that wait for a client, so that each gets a reply."""
        self.end_subscriptions()
        self._calls.asker.close()

    def schema_with_headers(self, identity: Identity, name: str) -> Json | None:
        """The tool's input schema, if it may ask for an argument to be repeated in a header."""
        tool = self._registry.catalog.of(identity).tools.get(name)
        if tool and tool.mentions_headers and identity.as_caller().sees(name):
            return cast(Json, tool.listing["inputSchema"])
        return None

    def _add(
        self, method: str, params_type: Any, handler: Callable[[Exchange, Any], Awaitable[Json]]
    ) -> None:
        self.add_request_handler(
            method, params_type, lambda context, params: handler(cast(Exchange, context.request), params)
        )

    async def _greet(self, context: KernelContext, call_next: CallNext) -> HandlerResult:
        result = await call_next(context)
        if context.method in ("initialize", "server/discover") and isinstance(result, dict):
            exchange = cast(Exchange, context.request)
            caller = exchange.caller()
            if exchange.is_stateless:
                self._registry.meet(caller.capabilities)
            elif exchange.can_send_request:  # Over HTTP that is known only from its next request.
                self._registry.meet(exchange.params["capabilities"])
            with suppress(TimeoutError):
                async with asyncio.timeout(GREETING_WAIT):
                    await self._registry.started()
                    await self._registry.recall(caller)
            if instructions := self._registry.catalog.of(caller).instructions(caller):
                result["instructions"] = instructions
            if context.method == "server/discover":
                result["capabilities"]["extensions"] = {TASKS_EXTENSION: {}}
        return result


def message_limit(config: Config) -> int:
    """The most that a transport reads. It is past the limit, so a near miss gets an error for the model."""
    return max(2 * config.limits.request_size, MIN_MESSAGE_LIMIT)
