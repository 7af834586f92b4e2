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

from plugbridge.bridge import Bridge
from plugbridge.mcp_edge.asking import Sealer
from plugbridge.mcp_edge.calling import Calling
from plugbridge.mcp_edge.events import set_log_level
from plugbridge.mcp_edge.lists import LISTS, list_page
from plugbridge.mcp_edge.requests import Request, read_caller
from plugbridge.mcp_edge.results import Json
from plugbridge.mcp_edge.subscriptions import Subscriptions

# Room for a handshake, however low the limit on requests is set.
MIN_MESSAGE_LIMIT = 64 * 1024
# At shutdown, how long the last answers have to reach their clients.
LAST_OUTPUT_WAIT = 2.0
# How long a greeting waits for starting plugins and their instructions.
# Clients give up on it sooner than on a list.
GREETING_WAIT = 3.0


class McpServer(Server[Any]):
    def __init__(self, bridge: Bridge) -> None:
        # Without the lookup, the SDK lists every tool on each stateless call to find one schema.
        super().__init__("plugbridge", version=version("plugbridge"), get_tool_input_schema=self.input_schema)
        # The SDK's tracing loses baggage and shows a cancelled call as a success; a layer does it instead.
        self.middleware[:] = [cast(Any, each) for each in (self._greet, Sealer(bridge))]
        self._bridge = bridge
        self._calling = calling = Calling(bridge)
        self.subscriptions = subscriptions = Subscriptions(bridge.notices)
        add = self.add_request_handler
        for method in LISTS:
            add(method, types.PaginatedRequestParams, partial(list_page, bridge))
        add("tools/call", types.CallToolRequestParams, calling.call_tool)
        add("prompts/get", types.GetPromptRequestParams, calling.get_prompt)
        add("resources/read", types.ReadResourceRequestParams, calling.read_resource)
        add("completion/complete", types.CompleteRequestParams, calling.complete)
        add("logging/setLevel", types.SetLevelRequestParams, set_log_level)
        add("subscriptions/listen", types.SubscriptionsListenRequestParams, subscriptions.listen)
        add("resources/subscribe", types.SubscribeRequestParams, subscriptions.subscribe)
        add("resources/unsubscribe", types.UnsubscribeRequestParams, subscriptions.unsubscribe)
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, subscriptions.join
        )

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        """Over HTTP the SDK calls this with no arguments, which would deny that lists change."""
        return super().create_initialization_options(NotificationOptions(True, True, True))

    def close(self) -> None:
        """Ends the requests that wait on a client or on nothing, so that they get their answers."""
        self.subscriptions.close()
        self._calling.interviewer.close()

    def input_schema(self, name: str) -> Json | None:
        tool = self._bridge.catalog.tools.get(name)
        return tool.listing["inputSchema"] if tool else None

    def _greet(self, request: Request, call_next: CallNext) -> Awaitable[HandlerResult]:
        answer = call_next(request)
        greeting = request.method in ("initialize", "server/discover")
        return self._with_instructions(request, answer) if greeting else answer

    async def _with_instructions(self, request: Request, answer: Awaitable[HandlerResult]) -> HandlerResult:
        if isinstance(result := await answer, dict):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._bridge.fleet.started(), GREETING_WAIT)
            if instructions := self._bridge.catalog.instructions(read_caller(request)):
                result["instructions"] = instructions
        return result


def message_limit(bridge: Bridge) -> int:
    """The most that a transport reads. It is past the limit, so a near miss gets an error for the model."""
    return max(2 * bridge.config.limits.request_size, MIN_MESSAGE_LIMIT)
