"""Ends a call when its time is up, by the bridge's own clock."""

import asyncio
import time

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.errors import CallError


def deadline(inner: Handler) -> Handler:
    async def handle(call: Call) -> Outcome:
        call.own_deadline = time.monotonic() + call.target.timeout
        try:
            async with asyncio.timeout(call.time_remaining):
                return await inner(call)
        except TimeoutError:
            what = "did not finish" if call.sent else f"did not reach plugin {call.target.plugin}"
            limit = "the time that the client allowed" if call.shortened else f"{call.target.timeout:g} s"
            raise CallError(
                "deadline_exceeded",
                f"{call.target.name} {what} within {limit}.",
                retryable=call.safe_to_repeat,
                may_have_run=call.sent,
            ) from None

    return handle
