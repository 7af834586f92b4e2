"""Reads what a request says besides its arguments: who is calling, the trace, the time allowed."""

import math
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, cast

from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from opentelemetry.context import Context

from plugbridge.access.authentication import MAX_ID_LENGTH, Identity
from plugbridge.core import jsontext
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.telemetry import tracing
from plugbridge.web.gate import HEADERS, IDENTITY, REAUTHENTICATE

McpRequest = ServerRequestContext[Any, Any]

TIMEOUT_KEY = "plugbridge/timeoutMs"

# Whoever is at the other end of stdio.
LOCAL = Identity(scopes=(), unrestricted=True)

_END_BYTES = 512
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[ !#-\[\]-~]{1,128}")'
_OTHER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"'
_LEADING_ID = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{\s*(?:" + _OTHER + rb"\s*,\s*)*" + _ID + rb"\s*[,}]")
_TRAILING_ID = re.compile(_ID + rb"(?:\s*,\s*" + _OTHER + rb")*\s*\}\s*\Z")


def read_identity(request: McpRequest) -> Identity:
    """Over HTTP each request brings its own. On stdio it is the session's."""
    if request.request is None:
        return cast(Identity, request.lifespan_context.identity)
    return cast(Identity, request.request[IDENTITY])


def read_caller(request: McpRequest) -> Caller:
    correlation_id = _read_id(request, "plugbridge/correlationId", "x-correlation-id")
    return read_identity(request).as_caller(
        correlation_id=correlation_id or os.urandom(16).hex(),
        session_id=_read_id(request, "plugbridge/sessionId", "x-llm-session"),
        capabilities=_capabilities(request),
        reauthenticate=None if request.request is None else request.request[REAUTHENTICATE],
    )


def is_stateless(request: McpRequest) -> bool:
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


def _capabilities(request: McpRequest) -> dict[str, Any]:
    """An older client that is answered with one JSON body cannot be asked anything, whatever it declared."""
    declared = request.session.client_capabilities
    if (
        declared is None
        or not declared.model_fields_set
        or not (is_stateless(request) or request.session.can_send_request)
    ):
        return {}
    return declared.model_dump(by_alias=True, mode="json", exclude_none=True)


def read_timeout(request: McpRequest) -> float:
    """The seconds that the client allows."""
    timeout = _meta(request).get(TIMEOUT_KEY)
    if timeout is None:
        return math.inf
    if type(timeout) not in (int, float) or not timeout > 0:
        raise CallError(
            "invalid_argument", f'_meta["{TIMEOUT_KEY}"] must be a positive number of milliseconds.'
        )
    return float(min(timeout, sys.maxsize)) / 1000


def read_trace(request: McpRequest) -> Context:
    return tracing.extract(_meta(request), read_headers(request))


def read_span_attributes(request: McpRequest) -> dict[str, str]:
    if not tracing.is_on():
        return {}
    return {
        "mcp.protocol.version": request.protocol_version,
        "jsonrpc.request.id": str(request.request_id)[:MAX_ID_LENGTH],
        "network.transport": "pipe" if request.request is None else "tcp",
    }


def _read_id(request: McpRequest, key: str, header: str) -> str:
    value = _meta(request).get(key) or read_headers(request).get(header)
    return (
        str(value)[:MAX_ID_LENGTH].encode(errors="replace").decode() if isinstance(value, str | int) else ""
    )


def _meta(request: McpRequest) -> Mapping[str, Any]:
    return request.meta or {}


def read_headers(request: McpRequest) -> Mapping[str, str]:
    return request.request[HEADERS] if request.request is not None else {}


def find_id(message: bytes) -> Any:
    """The id of a message that cannot be parsed, or None. Clients write it before or after the params."""
    found = _LEADING_ID.match(message[:_END_BYTES]) or _TRAILING_ID.search(message[-_END_BYTES:])
    try:
        return jsontext.decode(found[1]) if found else None
    except ValueError:
        return None
