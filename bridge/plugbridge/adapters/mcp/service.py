"""The contract's RPCs, each answered by the MCP server."""

import hmac
import json
import textwrap
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import mcp_types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from plugbridge.adapters.mcp import results
from plugbridge.adapters.mcp.exchange import (
    EXCLUSIVE_PARK_SECONDS,
    PARK_SECONDS,
    PARKED,
    Exchange,
    Json,
    Parking,
    Question,
)
from plugbridge.adapters.mcp.upstream import Busy, Upstream
from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceServicer

# Within the second that the bridge holds an answer for the Describe that it asked for.
RELIST_WAIT = 0.75
# The share of its deadline that a call waits for its turn. A passed deadline would count against the breaker.
TURN_WAIT_SHARE = 0.9
# A status message travels in metadata, which is small.
MAX_STATUS_CHARACTERS = 400
# The key of an older server's question, of which a round has one.
QUESTION = "question"

_Rpc = grpc.aio.ServicerContext[Any, Any]
_Emit = Callable[[pb.InvokeStreamResponse], Awaitable[None]]


class Service(PluginServiceServicer):
    def __init__(self, upstream: Upstream, secret: str) -> None:
        self._upstream = upstream
        self._secret = secret.encode()
        self._parking = Parking()

    async def Describe(self, request: pb.DescribeRequest, context: _Rpc) -> pb.DescribeResponse:
        """It is the health probe too, so it asks the server."""
        await self._admit(context)
        try:
            await self._upstream.probe()
        except MCPError as error:
            await _unavailable(context, error)
        await self._upstream.relist(RELIST_WAIT)
        response = self._upstream.catalog.describe(request.known_revision)
        if self._upstream.exclusive:
            response.max_concurrency = 1
        return response

    async def Invoke(self, request: pb.InvokeRequest, context: _Rpc) -> pb.InvokeResponse:
        return await self._invoke(request, context, None)

    async def InvokeStream(self, request: pb.InvokeStreamRequest, context: _Rpc) -> None:  # type: ignore[override]
        """It writes, and does not yield: gRPC may abandon a generator without running its clean-up."""
        response = await self._invoke(request.call, context, context.write)
        await context.write(pb.InvokeStreamResponse(done=response))

    async def Cancel(self, request: pb.CancelRequest, context: _Rpc) -> pb.CancelResponse:
        """MCP cannot tell whether a call has stopped. The dropped RPC is what cancels it."""
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "drop the call's RPC")

    async def _admit(self, context: _Rpc) -> Json:
        """Returns the RPC's metadata."""
        metadata: Json = dict(context.invocation_metadata() or ())
        offered = metadata.get("plugbridge-secret", "").encode(errors="replace")
        if self._secret and not hmac.compare_digest(offered, self._secret):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "plugbridge-secret is missing or wrong")
        return metadata

    async def _invoke(self, call: pb.InvokeRequest, context: _Rpc, emit: _Emit | None) -> pb.InvokeResponse:
        metadata = await self._admit(context)
        if call.resume.state.startswith(PARKED):
            exchange = self._resume(call)
            if exchange is None:
                return results.failure(
                    "unavailable",
                    "The MCP server's request is no longer waiting for this answer.",
                    suggestion="Check whether the call took effect before repeating it.",
                )
        elif "{" in call.resource.uri and not call.resource.requested_uri:
            # MCP has no way to send a template's variables apart from the URI.
            return results.failure("invalid_argument", "A guardrail redacted part of the URI.")
        else:
            try:
                request = _request(call, metadata, self._upstream.is_modern)
            except ValidationError:
                return results.failure("invalid_argument", "The answers to the questions are not valid MCP.")
            remaining = context.time_remaining()
            wait = remaining and remaining * TURN_WAIT_SHARE
            exchange = Exchange(call.caller)
            exchange.start(self._send(exchange, str(call.WhichOneof("target")), request, wait))
        try:
            response = await self._follow(exchange, emit)
        except MCPError as error:
            await _unavailable(context, error)
        except BaseException:
            exchange.cancel()
            raise
        response.catalog_changed = self._upstream.catalog.changed or self._upstream.stale
        return response

    def _resume(self, call: pb.InvokeRequest) -> Exchange | None:
        parked = self._parking.take(call.resume.state, (call.caller.tenant_id, call.caller.user_id))
        if parked is None:
            return None
        exchange, question = parked
        if not question.answer.done():
            question.answer.set_result(json.loads(call.resume.responses_json.get(QUESTION, "null")))
        return exchange

    async def _follow(self, exchange: Exchange, emit: _Emit | None) -> pb.InvokeResponse:
        """Passes on events until the request ends or has a question."""
        while True:
            item = await exchange.next()
            if isinstance(item, Question):
                return self._park(exchange, item)
            if item.HasField("done"):
                return item.done
            if emit:
                await emit(item)

    def _park(self, exchange: Exchange, question: Question) -> pb.InvokeResponse:
        if not self._parking.has_room(exchange.caller):
            exchange.cancel()
            return results.failure("overloaded", "Too many of the MCP server's questions are unanswered.")
        seconds = EXCLUSIVE_PARK_SECONDS if self._upstream.exclusive else PARK_SECONDS
        return _asking(question, self._parking.park(exchange, question, seconds))

    async def _send(
        self, exchange: Exchange, target: str, request: types.Request[Any, Any], wait: float | None
    ) -> pb.InvokeResponse:
        """Raises MCPError only if the server was lost."""
        try:
            response = results.from_result(target, await self._upstream.send(exchange, request, wait))
        except (ConnectionClosedError, SessionNotFoundError):
            raise
        except MCPError as error:
            response = results.from_error(target, error, exchange.capabilities)
        except Busy:
            message = "The MCP server takes one call at a time, and another is waiting for a person's answer."
            return results.failure("overloaded", message, retryable=True, suggestion="Try again shortly.")
        except ValueError as error:
            problem = str(error)
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            return results.failure("invalid_response", f"The MCP server's answer is not valid: {problem}")
        if response.HasField("error") and exchange.refused:
            # The server could not do without it. The bridge refuses it too, as `missing_capability`.
            return _asking(exchange.refused, PARKED)
        return response


def _asking(question: Question, state: str) -> pb.InvokeResponse:
    return results.asking({QUESTION: {"method": question.method, "params": question.params}}, state)


async def _unavailable(context: _Rpc, error: MCPError) -> None:
    # It is cut between words, since the bridge would not know half a secret.
    said = textwrap.shorten(f"the MCP server: {error}"[: 2 * MAX_STATUS_CHARACTERS], MAX_STATUS_CHARACTERS)
    await context.abort(grpc.StatusCode.UNAVAILABLE, said)


def _request(call: pb.InvokeRequest, metadata: Json, is_modern: bool) -> types.Request[Any, Any]:
    params: Json = {"_meta": {key: metadata[key] for key in ("traceparent", "tracestate") if key in metadata}}
    # A newer server keeps nothing between rounds, so its state and the answers pass through.
    if is_modern and call.resume.responses_json:
        params["inputResponses"] = {key: json.loads(each) for key, each in call.resume.responses_json.items()}
    if is_modern and call.resume.state:
        params["requestState"] = call.resume.state
    kind: type[types.Request[Any, Any]]
    if call.HasField("tool"):
        kind = types.CallToolRequest
        params |= {"name": call.tool.name, "arguments": json.loads(call.tool.arguments_json)}
    elif call.HasField("prompt"):
        kind = types.GetPromptRequest
        params |= {"name": call.prompt.name, "arguments": dict(call.prompt.arguments)}
    elif call.HasField("resource"):
        kind = types.ReadResourceRequest
        # The bridge percent-encodes what was asked for, and the server knows a fixed URI as it wrote it.
        params["uri"] = call.resource.requested_uri if "{" in call.resource.uri else call.resource.uri
    else:
        kind = types.CompleteRequest
        query = call.completion
        params["argument"] = {"name": query.argument, "value": query.value}
        params["context"] = {"arguments": dict(query.other_arguments)}
        if query.HasField("prompt_name"):
            params["ref"] = {"type": "ref/prompt", "name": query.prompt_name}
        else:
            params["ref"] = {"type": "ref/resource", "uri": query.resource_uri}
    return kind.model_validate({"params": params}, by_name=False)
