"""Keeps the event loop awake for a lone call whose answer is about to come.

If the bridge slept, the kernel would run the plugin on the same core, and each would empty the
other's caches. That costs a quick call about as much CPU as the polling does, and more time.
"""

import asyncio
import os
import time

# The longest that one call polls. After a call that took longer, the next does not poll at all.
QUICK = 0.003

# With one core, polling would only keep the plugin waiting.
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Poller:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._last_was_quick = False

    def watch(self, answer: asyncio.Future[None]) -> None:
        until = time.monotonic() + QUICK

        def note(_: object) -> None:
            self._last_was_quick = time.monotonic() < until

        answer.add_done_callback(note)
        if self._last_was_quick and _CORES > 1:
            self._poll(answer, until)

    def _poll(self, answer: asyncio.Future[None], until: float) -> None:
        if not answer.done() and time.monotonic() < until:
            os.sched_yield()  # A thread of gRPC's may be waiting for this core.
            self._loop.call_soon(self._poll, answer, until)
