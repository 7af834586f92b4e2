"""Ends a call early: when its time is up, or when someone cancels it from outside the request."""

import asyncio
from collections.abc import Callable
from functools import partial

from plugbridge.core.call import Call, CallState, Handler
from plugbridge.core.errors import CallError, cancelled_by_admin
from plugbridge.core.outcome import Outcome

# An error that was made beforehand would form a cycle with its traceback, and keep the request in memory.
MakeError = Callable[..., CallError]


class Deadlines:
    """The bridge's own clock decides, so a plugin that ignores the gRPC deadline cannot hold a call."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, str, str], dict[asyncio.Timeout, CallState]] = {}
        """By tenant, user and correlation id."""
        self._cancelled: dict[asyncio.Timeout, MakeError] = {}

    def cancel(self, tenant: str, user: str, correlation_id: str) -> None:
        """Ends a user's running calls with this id."""
        for timeout in self._running.get((tenant, user, correlation_id), {}):
            self._end(timeout, partial(CallError, "cancelled", "The call was cancelled."))

    def cancel_as_admin(self, call: Call) -> None:
        for timeout, state in self._running.get(_key(call), {}).items():
            if state is call.state:
                self._end(timeout, cancelled_by_admin)

    def _end(self, timeout: asyncio.Timeout, make_error: MakeError) -> None:
        """Makes a call's time run out now."""
        if not timeout.expired():
            self._cancelled[timeout] = make_error
            timeout.reschedule(0)

    async def enforce(self, call: Call, inner: Handler) -> Outcome:
        key = _key(call)
        timeouts = self._running.setdefault(key, {})
        try:
            async with asyncio.timeout(call.time_remaining) as timeout:
                timeouts[timeout] = call.state
                return await inner(call)
        except TimeoutError:
            if make_error := self._cancelled.get(timeout):
                raise make_error(may_have_run=call.state.sent) from None
            raise _deadline_exceeded(call) from None
        finally:
            self._cancelled.pop(timeout, None)
            del timeouts[timeout]
            if not timeouts:
                del self._running[key]


def _key(call: Call) -> tuple[str, str, str]:
    return call.caller.tenant, call.caller.user, call.caller.correlation_id


def _deadline_exceeded(call: Call) -> CallError:
    what = "did not finish" if call.state.sent else f"did not reach plugin {call.target.plugin}"
    limit = "the time that the client allowed" if call.shortened else f"{call.target.timeout:g} s"
    return CallError(
        "deadline_exceeded",
        f"{call.target.name} {what} within {limit}.",
        retryable=call.safe_to_repeat,
        may_have_run=call.state.sent,
    )
