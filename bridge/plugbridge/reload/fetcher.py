"""Fetches packages while a bridge serves, and tries again after a failure."""

import asyncio
from collections.abc import Callable, Collection

from plugbridge.core.concurrency import spawn
from plugbridge.packages.fetching import Pin, attempt
from plugbridge.packages.progress import in_the_log

# The pause doubles after each failure. A try may be a whole download, so the longest pause is minutes.
FIRST_RETRY = 1.0
LAST_RETRY = 300.0


class Fetcher:
    def __init__(self, on_ended: Callable[[], None]) -> None:
        """`on_ended` is called after each try."""
        self.problems: dict[Pin, str] = {}
        """Why the last try of each has failed."""
        self._on_ended = on_ended
        self._tasks: dict[Pin, asyncio.Task[None]] = {}
        self._resting: set[Pin] = set()

    def want(self, pins: Collection[Pin]) -> None:
        """Starts on these, if it has not yet, and gives up all others."""
        for pin in self._tasks.keys() - set(pins):
            self._forget(pin)
        for pin in pins:
            if pin not in self._tasks or self._tasks[pin].done():
                self._start(pin)

    def retry_now(self) -> None:
        for pin in list(self._resting):
            self._forget(pin)
            self._start(pin)

    def _start(self, pin: Pin) -> None:
        self._tasks[pin] = spawn(self._fetch(pin), "fetching a package")

    def _forget(self, pin: Pin) -> None:
        self._tasks.pop(pin).cancel()
        self._resting.discard(pin)
        self.problems.pop(pin, None)

    async def _fetch(self, pin: Pin) -> None:
        pause = FIRST_RETRY
        while problem := await attempt(pin, in_the_log):
            self.problems[pin] = problem
            self._resting.add(pin)
            self._on_ended()
            await asyncio.sleep(pause)
            self._resting.discard(pin)
            pause = min(2 * pause, LAST_RETRY)
        self.problems.pop(pin, None)
        self._on_ended()
