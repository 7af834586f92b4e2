"""The methods that reach a plugin."""

from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from msgspec.structs import replace

from plugbridge import uris
from plugbridge.bridge import Bridge
from plugbridge.calls import Call, Caller, Kind, Outcome, Target
from plugbridge.errors import CallError
from plugbridge.mcp_edge import asking, questions, results
from plugbridge.mcp_edge.events import Events
from plugbridge.mcp_edge.requests import Request, is_stateless, read_caller, read_deadline, read_trace
from plugbridge.mcp_edge.results import Json

# The handshake era's code for it; the stateless era uses INVALID_PARAMS.
RESOURCE_NOT_FOUND = -32002
# How much of an unknown name an error repeats.
MAX_QUOTED = 200


class Calling:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self.interviewer = asking.Interviewer()

    async def call_tool(self, request: Request, params: types.CallToolRequestParams) -> Json:
        caller = read_caller(request)
        try:
            return await self._converse(
                request, caller, "tool", params.name, params.arguments, results.tool_result
            )
        except CallError as error:
            if _is_protocol_error(error):
                raise _rpc_error(request, caller, error) from None
            return results.error_result(error, caller.correlation_id) | _COMPLETE

    async def get_prompt(self, request: Request, params: types.GetPromptRequestParams) -> Json:
        caller = read_caller(request)
        try:
            return await self._converse(
                request, caller, "prompt", params.name, params.arguments, results.prompt_result
            )
        except CallError as error:
            raise _rpc_error(request, caller, error) from None

    async def read_resource(self, request: Request, params: types.ReadResourceRequestParams) -> Json:
        def present(target: Target, outcome: Outcome) -> Json:
            hints = {"ttlMs": round(target.cache_ttl * 1000), "cacheScope": "private"}
            return results.resource_result(target, params.uri, outcome) | hints

        caller = read_caller(request)
        try:
            return await self._converse(request, caller, "resource", params.uri, None, present)
        except CallError as error:
            raise _rpc_error(request, caller, error, uri=params.uri) from None

    async def complete(self, request: Request, params: types.CompleteRequestParams) -> Json:
        caller, catalog, ref = read_caller(request), self._bridge.catalog, params.ref
        name = ref.name if isinstance(ref, types.PromptReference) else uris.normalise(ref.uri)
        await self._bridge.fleet.started(name)
        is_prompt = isinstance(ref, types.PromptReference)
        owner = (
            catalog.prompts.get(name)
            if is_prompt
            else catalog.templates.get(name) or catalog.resources.get(name)
        )
        if owner is None:
            raise MCPError(
                types.INVALID_PARAMS, f"Unknown {'prompt' if is_prompt else 'resource'}: {name[:MAX_QUOTED]}"
            )
        if not owner.completes and caller.has(owner.scopes):
            return results.completion_result([]) | _COMPLETE
        query = {
            "prompt_name" if is_prompt else "resource_uri": owner.own_name,
            "argument": params.argument.name,
            "value": params.argument.value,
            "other_arguments": (params.context and params.context.arguments) or {},
        }
        target = replace(owner, kind="completion", input_validator=None, repeatable=True)
        try:
            call = Call(target, query, caller, read_trace(request), client_deadline=read_deadline(request))
            return results.completion_result((await self._bridge.handle(call)).value) | _COMPLETE
        except CallError as error:
            raise _rpc_error(request, caller, error) from None

    async def _converse(
        self,
        request: Request,
        caller: Caller,
        kind: Kind,
        name: str,
        arguments: dict[str, Any] | None,
        present: Callable[[Target, Outcome], Json],
    ) -> Json:
        """Calls, and for an older client goes on calling with its answers until the plugin has no
        questions.
        """
        bridge, stateless = self._bridge, is_stateless(request)
        resume, round = asking.read_resume(request) if stateless else (None, 0)
        async with Events(request, bridge.config.heartbeat) as events:
            while True:
                deadline = read_deadline(request)
                if (found := await bridge.fleet.find(kind, name, deadline)) is None:
                    message = f"Unknown {kind}: {name[:MAX_QUOTED]}"
                    raise (
                        CallError("not_found", message)
                        if kind == "resource"
                        else MCPError(types.INVALID_PARAMS, message)
                    )
                target, variables = found
                call = Call(target, arguments or variables, caller, read_trace(request), events.emit)
                call.client_deadline, call.resume = deadline, resume
                outcome = await bridge.handle(call)
                if outcome.asking is None:
                    return present(target, outcome) | _COMPLETE
                round += 1
                questions.check(outcome.asking, caller.capabilities, round, bridge.config.limits.input_rounds)
                result = asking.input_required(target.plugin, outcome.asking, round)
                if stateless:
                    return result
                resume = await self.interviewer.ask(request, outcome.asking)


# The SDK drops this for a client that would not know it.
_COMPLETE = {"resultType": "complete"}


def _is_protocol_error(error: CallError) -> bool:
    return error.code == "missing_capability" and error.source == "bridge"


def _rpc_error(request: Request, caller: Caller, error: CallError, **more: Any) -> MCPError:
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
