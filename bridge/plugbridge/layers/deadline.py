"""Ends a call when its time is up, by the bridge's own clock."""

import asyncio
import time

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.errors import CallError


def deadline(inner: Handler) -> Handler:
    async def handle(call: Call) -> Outcome:
        timeout = min(call.target.timeout, call.client_timeout or call.target.timeout)
        call.deadline = time.monotonic() + timeout
        try:
            async with asyncio.timeout(timeout):
                return await inner(call)
        except TimeoutError:
            what = "did not finish" if call.sent else f"did not reach plugin {call.target.plugin}"
            raise CallError(
                "deadline_exceeded",
                f"{call.target.name} {what} within its deadline of {timeout:g} s.",
                retryable=call.safe_to_repeat,
                may_have_run=call.sent,
            ) from None

    return handle
