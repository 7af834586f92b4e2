"""Ends a call early: when its time is up, or when someone cancels it from outside the request."""

import asyncio

from plugbridge.core.call import Call, CallState, Handler
from plugbridge.core.errors import CallError, cancelled_by_admin
from plugbridge.core.outcome import Outcome


class Deadlines:
    """The bridge's own clock decides, so a plugin that ignores the gRPC deadline cannot hold a call."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, str, str], dict[asyncio.Timeout, CallState]] = {}
        """By tenant, user and correlation id."""
        self._cancelled: dict[asyncio.Timeout, CallError] = {}

    def cancel(self, tenant: str, user: str, correlation_id: str) -> None:
        """Ends a user's running calls with this id."""
        for timeout in self._running.get((tenant, user, correlation_id), {}):
            self._end(timeout, CallError("cancelled", "The call was cancelled."))

    def cancel_as_admin(self, call: Call) -> None:
        for timeout, state in self._running.get(_key(call), {}).items():
            if state is call.state:
                self._end(timeout, cancelled_by_admin(may_have_run=state.sent))

    def _end(self, timeout: asyncio.Timeout, error: CallError) -> None:
        """Makes a call's time run out now."""
        if not timeout.expired():
            self._cancelled[timeout] = error
            timeout.reschedule(0)

    async def enforce(self, call: Call, inner: Handler) -> Outcome:
        key = _key(call)
        timeouts = self._running.setdefault(key, {})
        try:
            async with asyncio.timeout(call.time_remaining) as timeout:
                timeouts[timeout] = call.state
                return await inner(call)
        except TimeoutError:
            if error := self._cancelled.get(timeout):
                error.may_have_run = call.state.sent
                raise error from None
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
