"""The MCP methods, on the SDK's low-level server, which speaks both eras of the protocol."""

from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from plugbridge.bridge import Bridge
from plugbridge.calls import Call, Outcome
from plugbridge.errors import CallError
from plugbridge.mcp_edge import results
from plugbridge.mcp_edge.progress import ProgressRelay
from plugbridge.mcp_edge.requests import Request, read_caller, read_deadline, read_trace
from plugbridge.mcp_edge.results import Json
from plugbridge.mcp_edge.subscriptions import Subscriptions

# The handshake era's code for it; the stateless era uses INVALID_PARAMS.
RESOURCE_NOT_FOUND = -32002
# How much of an unknown name an error repeats.
MAX_QUOTED = 200
# Room for a handshake, however low the limit on requests is set.
MIN_MESSAGE_LIMIT = 64 * 1024

# At shutdown, how long the last answers have to reach their clients.
LAST_OUTPUT_WAIT = 2.0

_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


class McpServer(Server[Any]):
    def __init__(self, bridge: Bridge) -> None:
        # Without the lookup, the SDK lists every tool on each stateless call to find one schema.
        super().__init__(
            "plugbridge", version=version("plugbridge"), get_tool_input_schema=self._input_schema
        )
        # The SDK's tracing loses baggage and shows a cancelled call as a success; a layer does it instead.
        self.middleware.clear()
        self._bridge = bridge
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list)
        self.add_request_handler("resources/list", types.PaginatedRequestParams, self._list)
        self.add_request_handler("resources/templates/list", types.PaginatedRequestParams, self._list)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_request_handler("resources/read", types.ReadResourceRequestParams, self._read_resource)
        self.subscriptions = Subscriptions(bridge.notices)
        self.add_request_handler(
            "subscriptions/listen", types.SubscriptionsListenRequestParams, self.subscriptions.listen
        )
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self.subscriptions.join
        )

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        """Over HTTP the SDK calls this with no arguments, which would deny that lists change."""
        return super().create_initialization_options(NotificationOptions(True, True, True))

    def _input_schema(self, name: str) -> Json | None:
        tool = self._bridge.catalog.tools.get(name)
        return tool.listing["inputSchema"] if tool else None

    async def _list(self, request: Request, params: types.PaginatedRequestParams) -> Json:
        await self._bridge.started()
        catalog = self._bridge.catalog
        key, targets = {
            "tools/list": ("tools", catalog.tools),
            "resources/list": ("resources", catalog.resources),
            "resources/templates/list": ("resourceTemplates", catalog.templates),
        }[request.method]
        return _complete({key: [target.listing for target in targets.values()], **_UNCACHED})

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Json:
        caller = read_caller(request)
        try:
            deadline = read_deadline(request)
            tool = await self._bridge.find_tool(params.name, deadline)
            if tool is None:
                raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name[:MAX_QUOTED]}")
            outcome = await self._run(
                request, Call(tool, params.arguments or {}, caller, client_deadline=deadline)
            )
        except CallError as error:
            return _complete(results.error_result(error, caller.correlation_id))
        return _complete(results.tool_result(tool, outcome))

    async def _read_resource(self, request: Request, params: types.ReadResourceRequestParams) -> Json:
        caller = read_caller(request)
        try:
            deadline = read_deadline(request)
            found = await self._bridge.find_resource(params.uri, deadline)
            if found is None:
                raise CallError("not_found", f"Unknown resource: {params.uri[:MAX_QUOTED]}")
            resource, variables = found
            outcome = await self._run(request, Call(resource, variables, caller, client_deadline=deadline))
        except CallError as error:
            body = results.error_object(error, caller.correlation_id)
            raise MCPError(_rpc_code(request, error), body["error"], {**body, "uri": params.uri}) from None
        return _complete({**results.resource_result(resource, params.uri, outcome), **_UNCACHED})

    async def _run(self, request: Request, call: Call) -> Outcome:
        call.trace = read_trace(request)
        token = (request.meta or {}).get("progress_token")
        if token is None or not call.target.streaming:
            return await self._bridge.handle(call)

        async def send(fields: Json) -> None:
            # The SDK's report_progress cannot carry _meta.
            params = types.ProgressNotificationParams(progress_token=token, **fields)
            await request.session.send_notification(
                types.ProgressNotification(params=params), request.request_id
            )

        relay = ProgressRelay(send)
        call.emit = relay.emit
        try:
            outcome = await self._bridge.handle(call)
        except CallError:
            await relay.flush()
            raise
        else:
            await relay.flush()
            return outcome
        finally:
            relay.close()


def _complete(result: Json) -> Json:
    """The SDK drops the fields that an older client does not know."""
    result["resultType"] = "complete"
    return result


def _rpc_code(request: Request, error: CallError) -> int:
    if error.code == "not_found" and request.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        return RESOURCE_NOT_FOUND
    return types.INVALID_PARAMS if error.code in ("not_found", "invalid_argument") else types.INTERNAL_ERROR


def message_limit(bridge: Bridge) -> int:
    """The most that a transport reads. It is past the limit, so a near miss gets an error for the model."""
    return max(2 * bridge.config.limits.request_size, MIN_MESSAGE_LIMIT)
