"""Takes an ordinary tools/call to its handler without the SDK's kernel, which would validate it four times.

The request is still validated once, and anything unusual in it or in its result is left to the SDK.
"""

from collections.abc import Mapping
from typing import Any

import mcp_types as types
from mcp.server.connection import Connection
from mcp_types import methods
from mcp_types.version import LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS

from plugbridge.mcp_edge.protocol.results import Json

_VERSIONS = {LATEST_HANDSHAKE_VERSION, *MODERN_PROTOCOL_VERSIONS}
_PARAMS = {"name", "arguments", "_meta"}
_RESULT_KEYS = {"content", "structuredContent", "isError", "resultType"}


def applies(request: types.JSONRPCRequest, connection: Connection) -> bool:
    params = request.params
    if request.method != "tools/call" or not params or not params.keys() <= _PARAMS:
        return False
    meta = params.get("_meta", {})
    return (
        connection.initialize_accepted
        and connection.protocol_version in _VERSIONS
        and type(params.get("name")) is str
        and type(meta) is dict
        and type(meta.get("progressToken", "")) in (str, int)
        and "progress_token" not in meta
    )


def read_meta(params: Mapping[str, Any]) -> Any:
    """As the SDK gives it to a handler."""
    meta = dict(params.get("_meta", {}))
    if "progressToken" in meta:
        meta["progress_token"] = meta.pop("progressToken")
    return meta


def write_result(result: Json, version: str, server_info: Json) -> Json:
    is_plain = result.keys() <= _RESULT_KEYS and all(
        block.keys() == {"type", "text"} for block in result["content"]
    )
    if not is_plain:
        result = methods.serialize_server_result("tools/call", version, result)
    if version in MODERN_PROTOCOL_VERSIONS:
        result["_meta"] = {**result.get("_meta", {}), types.SERVER_INFO_META_KEY: server_info}
    else:
        result.pop("resultType", None)
    return result
