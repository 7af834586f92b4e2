"""Ends a call early: when its time is up, or when its user cancels it from outside the request."""

import asyncio

from plugbridge.core.call import Call, Handler
from plugbridge.core.errors import CallError
from plugbridge.core.outcome import Outcome


async def enforce_deadline(call: Call, inner: Handler) -> Outcome:
    """The bridge's own clock decides, so a plugin that ignores the gRPC deadline cannot hold a call."""
    try:
        async with asyncio.timeout(call.time_remaining):
            return await inner(call)
    except TimeoutError:
        what = "did not finish" if call.state.sent else f"did not reach plugin {call.target.plugin}"
        limit = "the time that the client allowed" if call.shortened else f"{call.target.timeout:g} s"
        raise CallError(
            "deadline_exceeded",
            f"{call.target.name} {what} within {limit}.",
            retryable=call.safe_to_repeat,
            may_have_run=call.state.sent,
        ) from None


class Cancels:
    """Lets a user cancel their own running calls by correlation id."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, str, str], set[asyncio.Timeout]] = {}

    def cancel(self, tenant: str, user: str, correlation_id: str) -> None:
        for timeout in self._running.get((tenant, user, correlation_id), ()):
            if timeout.when() is None:
                timeout.reschedule(0)

    async def allow(self, call: Call, inner: Handler) -> Outcome:
        key = call.caller.tenant, call.caller.user, call.caller.correlation_id
        timeouts = self._running.setdefault(key, set())
        try:
            # This timeout has no time set. `cancel` makes it expire, which cancels just this block.
            async with asyncio.timeout(None) as timeout:
                timeouts.add(timeout)
                return await inner(call)
        except TimeoutError:
            raise CallError("cancelled", "The call was cancelled.", may_have_run=call.state.sent) from None
        finally:
            timeouts.discard(timeout)
            if not timeouts:
                del self._running[key]
