"""Lets a user cancel their own calls from outside the request, by correlation id."""

import asyncio

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.errors import CallError


class Cancels:
    def __init__(self) -> None:
        self._running: dict[tuple[str, str, str], set[asyncio.Timeout]] = {}

    def cancel(self, tenant: str, user: str, correlation_id: str) -> None:
        for switch in self._running.get((tenant, user, correlation_id), ()):
            if switch.when() is None:
                switch.reschedule(0)

    def guard(self, inner: Handler) -> Handler:
        async def handle(call: Call) -> Outcome:
            key = call.caller.tenant, call.caller.user, call.caller.correlation_id
            switches = self._running.setdefault(key, set())
            try:
                # A timeout with no time set can be made to expire, and then cancels just this block.
                async with asyncio.timeout(None) as switch:
                    switches.add(switch)
                    return await inner(call)
            except TimeoutError:
                raise CallError("cancelled", "The call was cancelled.", may_have_run=call.sent) from None
            finally:
                switches.discard(switch)
                if not switches:
                    del self._running[key]

        return handle
