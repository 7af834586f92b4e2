"""Lets calls that arrive together leave together.

The MCP SDK hands over a burst of requests one at a time, and each RPC that leaves alone wakes
several threads in two processes. Nothing here waits on a clock, only for turns of the event loop.
"""

import asyncio

# The SDK takes up to three turns to hand over the next request, so after four none is on its way.
QUIET_TURNS = 4
# More saves little, and leaves the plugin idle while they gather.
MAX_CALLS = 8


class Batcher:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: list[asyncio.Future[None]] = []

    def join(self) -> asyncio.Future[None]:
        """It is done when the batch leaves."""
        if not self._waiting:
            self._loop.call_soon(self._look, 1, 0)
        self._waiting.append(departure := self._loop.create_future())
        return departure

    def _look(self, seen: int, quiet: int) -> None:
        count = len(self._waiting)
        quiet = quiet + 1 if count == seen else 0
        if quiet < QUIET_TURNS and count < MAX_CALLS:
            self._loop.call_soon(self._look, count, quiet)
            return
        leaving, self._waiting = self._waiting, []
        for departure in leaving:
            if not departure.done():
                departure.set_result(None)
