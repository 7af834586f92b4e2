"""What a gRPC status other than OK means for a call."""

from grpc import StatusCode
from grpc.aio import AioRpcError

from plugbridge.calls import Call
from plugbridge.errors import CallError

_BUGS = (StatusCode.INTERNAL, StatusCode.UNKNOWN, StatusCode.DATA_LOSS)
_RETRYABLE = (StatusCode.RESOURCE_EXHAUSTED, StatusCode.ABORTED)
# How grpcio words its own refusal of an answer, which shares a status with a plugin that is out of quota.
_ANSWER_TOO_LARGE = "CLIENT: Received message larger than max"


def unavailable(call: Call, reason: str) -> CallError:
    return CallError(
        "unavailable",
        f"Plugin {call.target.plugin} {reason}.",
        retryable=call.safe_to_repeat,
        may_have_run=call.sent,
        suggestion="" if call.safe_to_repeat else "Check whether the call took effect before repeating it.",
    )


def from_status(call: Call, error: AioRpcError) -> CallError:
    status, plugin = error.code(), call.target.plugin
    detail = error.details() or "no message"
    if status is StatusCode.UNAVAILABLE:
        return unavailable(call, f"was lost during the call: {detail}")
    if status is StatusCode.RESOURCE_EXHAUSTED and _ANSWER_TOO_LARGE in detail:
        message = f"The result of {call.target.name} is far over the limit (limits.result_size)."
        return CallError("too_large", message, may_have_run=True, suggestion="Ask for less at a time.")
    return CallError(
        "internal" if status in _BUGS else status.name.lower(),
        f"Plugin {plugin} answered {status.name}: {detail}",
        retryable=status in _RETRYABLE,
        may_have_run=True,
    )
