"""The methods that reach a plugin."""

from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from msgspec import Raw
from msgspec.structs import replace

from plugbridge import calls
from plugbridge.bridge import Bridge
from plugbridge.calls import Asking, Caller, Client, Event, Kind, Outcome, Resume, Target
from plugbridge.errors import CallError, UnknownName
from plugbridge.mcp_edge import asking, bulk, results
from plugbridge.mcp_edge.events import Events
from plugbridge.mcp_edge.requests import Request, is_stateless, read_caller, read_timeout, read_trace
from plugbridge.mcp_edge.results import Json

# The handshake era's code for it; the stateless era uses INVALID_PARAMS.
RESOURCE_NOT_FOUND = -32002
# The SDK drops this for a client that would not know it.
_COMPLETE = {"resultType": "complete"}


class Calling:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self.interviewer = asking.Interviewer()

    async def call_tool(self, request: Request, params: types.CallToolRequestParams) -> Json:
        asked = _read(request, "tool", params.name, bulk.unpack_arguments(params.arguments or {}))
        try:
            target, outcome = await self._dispatch(request, asked)
        except CallError as error:
            if isinstance(error, UnknownName) or _is_protocol_error(error):
                raise _rpc_error(request, asked.caller, error) from None
            return results.error_result(error, asked.caller.correlation_id) | _COMPLETE
        if outcome.asking:
            return asking.input_required(outcome.asking, asked.round)
        result = results.tool_result(target, outcome) | _COMPLETE
        return {key: bulk.pack_value(value) for key, value in result.items()}

    async def get_prompt(self, request: Request, params: types.GetPromptRequestParams) -> Json:
        asked = _read(request, "prompt", params.name, params.arguments)
        try:
            target, outcome = await self._dispatch(request, asked)
        except CallError as error:
            raise _rpc_error(request, asked.caller, error) from None
        if outcome.asking:
            return asking.input_required(outcome.asking, asked.round)
        return results.prompt_result(target, outcome) | _COMPLETE

    async def read_resource(self, request: Request, params: types.ReadResourceRequestParams) -> Json:
        asked = _read(request, "resource", params.uri, None)
        try:
            target, outcome = await self._dispatch(request, asked)
        except CallError as error:
            raise _rpc_error(request, asked.caller, error, uri=params.uri) from None
        if outcome.asking:
            return asking.input_required(outcome.asking, asked.round)
        hints = {"ttlMs": round(target.cache_ttl * 1000), "cacheScope": "private"}
        return results.resource_result(target, params.uri, outcome) | hints | _COMPLETE

    async def complete(self, request: Request, params: types.CompleteRequestParams) -> Json:
        query = {
            "argument": params.argument.name,
            "value": params.argument.value,
            "other_arguments": (params.context and params.context.arguments) or {},
        }
        caller, trace = read_caller(request), read_trace(request)
        if isinstance(params.ref, types.PromptReference):
            asked = calls.Request("prompt", params.ref.name, query, caller, trace, completing=True)
        else:
            asked = calls.Request("resource", params.ref.uri, query, caller, trace, completing=True)
        try:
            _, outcome = await self._bridge.dispatcher.dispatch(self._timed(request, asked), Client())
        except CallError as error:
            raise _rpc_error(request, caller, error) from None
        return results.completion_result(outcome.value) | _COMPLETE

    async def _dispatch(self, request: Request, asked: calls.Request) -> tuple[Target, Outcome]:
        async with Events(request, self._bridge.config.heartbeat) as events:
            client = _McpClient(request, events, self.interviewer)
            return await self._bridge.dispatcher.dispatch(self._timed(request, asked), client)

    def _timed(self, request: Request, asked: calls.Request) -> calls.Request:
        """With the timeout that the client chose. A call that is refused for a bad one has a record too."""
        try:
            return replace(asked, timeout=read_timeout(request))
        except CallError as error:
            self._bridge.dispatcher.record_failure(asked, error)
            raise


class _McpClient(Client):
    def __init__(self, request: Request, events: Events, interviewer: asking.Interviewer) -> None:
        self._request = request
        self._events = events
        self._interviewer = interviewer

    async def emit(self, event: Event) -> None:
        await self._events.emit(event)

    def check(self, plugin: str, questions: Asking) -> None:
        asking.check(plugin, questions)

    async def ask(self, questions: Asking) -> Resume | None:
        if is_stateless(self._request):
            return None
        return await self._interviewer.ask(self._request, questions)


def _read(request: Request, kind: Kind, name: str, arguments: dict[str, Any] | Raw | None) -> calls.Request:
    resume, rounds = asking.read_resume(request) if is_stateless(request) else (None, 0)
    caller, trace = read_caller(request), read_trace(request)
    return calls.Request(kind, name, arguments or {}, caller, trace, resume=resume, round=rounds + 1)


def _is_protocol_error(error: CallError) -> bool:
    return error.code == "missing_capability" and error.source == "bridge"


def _rpc_error(request: Request, caller: Caller, error: CallError, **more: Any) -> MCPError:
    if isinstance(error, UnknownName) and "uri" not in more:
        return MCPError(types.INVALID_PARAMS, error.message)
    body = results.error_object(error, caller.correlation_id) | more
    if _is_protocol_error(error):
        code, body["requiredCapabilities"] = types.MISSING_REQUIRED_CLIENT_CAPABILITY, error.details
    elif error.code == "not_found" and "uri" in more and not is_stateless(request):
        code = RESOURCE_NOT_FOUND
    else:
        code = (
            types.INVALID_PARAMS if error.code in ("not_found", "invalid_argument") else types.INTERNAL_ERROR
        )
    return MCPError(code, body["error"], body)
