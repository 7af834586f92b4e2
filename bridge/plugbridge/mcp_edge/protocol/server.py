"""The MCP methods, on the SDK's low-level server, which speaks both eras of the protocol."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any, cast

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions

from plugbridge.access.authentication import Identity
from plugbridge.bridge import Bridge
from plugbridge.config import Config
from plugbridge.core.capabilities import TASKS_EXTENSION
from plugbridge.core.shares import Shares
from plugbridge.core.unread import Unread
from plugbridge.mcp_edge.protocol import session, shortcut, tasks
from plugbridge.mcp_edge.protocol.calls import CallHandlers
from plugbridge.mcp_edge.protocol.lists import LISTS, list_page
from plugbridge.mcp_edge.protocol.questions import Sealer
from plugbridge.mcp_edge.protocol.requests import McpRequest, read_caller
from plugbridge.mcp_edge.protocol.results import Json
from plugbridge.mcp_edge.protocol.subscriptions import Subscriptions

# Room for a handshake, however low the limit on requests is set.
MIN_MESSAGE_LIMIT = 64 * 1024
# How long a greeting waits for starting plugins and their instructions.
# Clients give up on it sooner than on a list.
GREETING_WAIT = 3.0


class McpServer(Server[Any]):
    def __init__(self, bridge: Bridge) -> None:
        super().__init__("plugbridge", version=version("plugbridge"))
        # This drops the SDK's tracing, which loses baggage and shows a cancelled call as a success.
        self._sealer = Sealer(bridge)
        self.middleware[:] = [cast(Any, each) for each in (self._greet, self._sealer)]
        self._stamp = self.server_info_stamp
        self._bridge = bridge
        self.unread = Unread(lambda: bridge.config.http.in_flight_size)
        self.watches = Shares(lambda: session.MAX_WATCHED_BYTES_IN_ALL)
        self._calls = calls = CallHandlers(bridge, self.unread)
        task_handlers = tasks.TaskHandlers(bridge)
        self._subscriptions = subscriptions = Subscriptions(
            bridge.notices, task_handlers, self.watches, self.unread
        )
        add = self.add_request_handler
        for method in LISTS:
            add(method, types.PaginatedRequestParams, partial(list_page, bridge))
        for method, params in tasks.METHODS.items():
            add(method, params, task_handlers.handle)
        add("tools/call", types.CallToolRequestParams, lambda request, _: calls.call_tool(request))
        add("prompts/get", types.GetPromptRequestParams, calls.get_prompt)
        add("resources/read", types.ReadResourceRequestParams, calls.read_resource)
        add("completion/complete", types.CompleteRequestParams, calls.complete)
        add("logging/setLevel", types.SetLevelRequestParams, session.set_log_level)
        add("subscriptions/listen", types.SubscriptionsListenRequestParams, subscriptions.listen)
        add("resources/subscribe", types.SubscribeRequestParams, session.subscribe)
        add("resources/unsubscribe", types.UnsubscribeRequestParams, session.unsubscribe)

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        """The SDK calls this with no arguments, which would deny that lists change."""
        return super().create_initialization_options(NotificationOptions(True, True, True))

    async def call_tool_directly(self, request: McpRequest) -> Json:
        """For a request to which `shortcut.applies`."""
        shortcut.validate(request.params or {}, request.protocol_version)
        result = await self._calls.call_tool(request)
        if "requestState" in result:
            result = await self._sealer.seal(request, result)
        return shortcut.write_result(result, request.protocol_version, self._stamp)

    def close(self) -> None:
        """Ends the subscriptions and the calls that wait for a client, so that each gets a reply."""
        self._subscriptions.close()
        self._calls.asker.close()

    def schema_with_headers(self, identity: Identity, name: str) -> Json | None:
        """The tool's input schema, if it may ask for an argument to be repeated in a header."""
        tool = self._bridge.catalog.tools.get(name)
        if tool and tool.mentions_headers and identity.as_caller().sees(name):
            return cast(Json, tool.listing["inputSchema"])
        return None

    def _greet(self, request: McpRequest, call_next: CallNext) -> Awaitable[HandlerResult]:
        answer = call_next(request)
        greeting = request.method in ("initialize", "server/discover")
        return self._with_instructions(request, answer) if greeting else answer

    async def _with_instructions(
        self, request: McpRequest, answer: Awaitable[HandlerResult]
    ) -> HandlerResult:
        if isinstance(result := await answer, dict):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._bridge.registry.started(), GREETING_WAIT)
            if instructions := self._bridge.catalog.instructions(read_caller(request)):
                result["instructions"] = instructions
            if request.method == "server/discover":
                result["capabilities"]["extensions"] = {TASKS_EXTENSION: {}}
        return result


def message_limit(config: Config) -> int:
    """The most that a transport reads. It is past the limit, so a near miss gets an error for the model."""
    return max(2 * config.limits.request_size, MIN_MESSAGE_LIMIT)
