"""A service's status as a tool's error."""

from contextlib import suppress
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from plugbridge.adapters.grpc.messages import Codec
from plugbridge_kit import ToolError

_DETAILS_KEY = "grpc-status-details-bin"
_RETRYABLE = (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.ABORTED)
# The service may have acted before these came, so they are worth repeating only where that is harmless.
_RETRYABLE_IF_HARMLESS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
_RETRY_INFO = f"/{error_details_pb2.RetryInfo.DESCRIPTOR.full_name}"


async def tool_error(error: grpc.aio.AioRpcError, codec: Codec, *, harmless: bool) -> ToolError:
    status, details = error.code(), await _details(error, codec)
    delays = [
        float(each["retry_delay"].removesuffix("s"))
        for each in details
        if each.get("@type", "").endswith(_RETRY_INFO) and "retry_delay" in each
    ]
    return ToolError(
        error.details() or f"The service answered {status.name}.",
        code=status.name.lower(),
        retryable=bool(delays) or status in _RETRYABLE or (harmless and status in _RETRYABLE_IF_HARMLESS),
        retry_after=max(0, *delays) if delays else None,
        details=details or None,
    )


async def _details(error: grpc.aio.AioRpcError, codec: Codec) -> list[dict[str, Any]]:
    """Details that cannot be read must not cost the error its code."""
    trailers: Any = error.trailing_metadata() or {}
    with suppress(ValueError):
        return list(
            (await codec.show(trailers.get(_DETAILS_KEY) or b"", status_pb2.Status.DESCRIPTOR))["details"]
        )
    return []
