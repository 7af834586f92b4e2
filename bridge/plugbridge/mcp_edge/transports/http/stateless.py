"""A POST of the 2026-07-28 era: one request that stands alone, and is cancelled if its connection closes."""

from typing import Any

import mcp_types as types
from mcp.shared import inbound
from mcp_types import methods
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.types import Scope

from plugbridge.core import jsontext
from plugbridge.mcp_edge.protocol import tasks
from plugbridge.mcp_edge.protocol.requests import HEADERS, IDENTITY
from plugbridge.mcp_edge.protocol.results import Json
from plugbridge.mcp_edge.protocol.server import McpServer
from plugbridge.mcp_edge.transports.exchange import Exchange, connection_for, read_message
from plugbridge.mcp_edge.transports.http.replies import Refused, Reply

_GENERAL_CODES = (types.PARSE_ERROR, types.INVALID_REQUEST, types.INVALID_PARAMS)


async def serve_stateless(server: McpServer, scope: Scope, body: Any, reply: Reply) -> None:
    request = read_message(body)
    if isinstance(request, types.JSONRPCNotification):
        # None has a meaning in this era, but clients still send them.
        version = scope[HEADERS].get(inbound.MCP_PROTOCOL_VERSION_HEADER, "")
        rejection = inbound.unsupported_protocol_version_rejection(version)
        if rejection:
            raise _refusal(rejection, None)
        await reply.end(None, 202)
        return
    if not isinstance(request, types.JSONRPCRequest):
        raise Refused(400, "The body must be one JSON-RPC request or notification.")
    route = _check_headers(server, scope, body, request)
    if request.method == "subscriptions/listen":
        reply.require_stream()
    exchange = Exchange(request, reply.event, reply.user, http_scope=scope)
    reply.connection.when_lost(exchange.cancel)
    reply.keep_alive()
    connection = connection_for(route.protocol_version, jsontext.encode(route.client_capabilities))
    answer = await exchange.answer(server, connection)
    await reply.end(answer, _status(answer, request, route.protocol_version))


def _check_headers(
    server: McpServer, scope: Scope, body: Json, request: types.JSONRPCRequest
) -> inbound.InboundModernRoute:
    """A proxy may have acted on the headers, so they must agree with the body."""
    if len(scope[HEADERS]) < len(scope["headers"]):
        repeated = inbound.find_duplicated_routing_header(Headers(scope=scope).items())
        if repeated:
            raise Refused(
                400, f"{repeated} header appears more than once", types.HEADER_MISMATCH, id=request.id
            )
    name_param = "taskId" if request.method in tasks.METHODS else None
    route = inbound.classify_inbound_request(body, headers=scope[HEADERS], name_param=name_param)
    if isinstance(route, inbound.InboundLadderRejection):
        raise _refusal(route, request.id)
    name, arguments = body["params"].get("name"), body["params"].get("arguments") or {}
    if request.method == "tools/call" and isinstance(name, str) and isinstance(arguments, dict):
        schema = server.schema_with_headers(scope[IDENTITY], name)
        if schema:
            rejection = inbound.validate_mcp_param_headers(schema, arguments, Headers(scope=scope))
            if rejection:
                raise _refusal(rejection, request.id)
    return route


def _refusal(rejection: inbound.InboundLadderRejection, id: types.RequestId | None) -> Refused:
    status = inbound.ERROR_CODE_HTTP_STATUS[rejection.code]
    return Refused(status, rejection.message, rejection.code, id=id, data=rejection.data)


def _status(answer: Json, request: types.JSONRPCRequest, version: str) -> int:
    if "error" not in answer:
        return 200
    code = answer["error"]["code"]
    # Handlers use these codes too, as for an unknown tool. Only a malformed `_meta` makes one a bad request.
    if code in _GENERAL_CODES and _has_valid_meta(request, version):
        return 200
    return inbound.ERROR_CODE_HTTP_STATUS.get(code, 200)


def _has_valid_meta(request: types.JSONRPCRequest, version: str) -> bool:
    try:
        methods.validate_client_request("server/discover", version, request.params)  # It has no other params.
        types.RequestParams.model_validate(request.params, by_name=False)
    except ValidationError:
        return False
    return True
