"""Repeats, once, a call that found its plugin gone, if that can do no harm."""

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.errors import CallError


def retry(inner: Handler) -> Handler:
    async def handle(call: Call) -> Outcome:
        try:
            return await inner(call)
        except CallError as error:
            lost = error.code == "unavailable" and error.source == "bridge"
            if not lost or not call.safe_to_repeat or call.streamed or call.spent or call.resume:
                raise
        return await inner(call)

    return handle
