"""Work in the background: tasks that never fail in silence, and a count of work that can be waited for."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

Key = TypeVar("Key")

# The pause before failed work starts again, so that a lasting fault does not fill the log.
RESTART_DELAY = 1.0

log = logging.getLogger("plugbridge")

# The event loop keeps only a weak reference to a task.
_running: set[asyncio.Task[None]] = set()


def spawn(work: Coroutine[Any, Any, None], what: str) -> asyncio.Task[None]:
    """Runs `work` in the background. If it fails, the log says that `what` failed."""

    def report(task: asyncio.Task[None]) -> None:
        _running.discard(task)
        if not task.cancelled() and task.exception():
            log.error("%s failed", what, exc_info=task.exception())

    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(report)
    return task


def keep_running(work: Callable[[], Awaitable[None]], what: str) -> asyncio.Task[None]:
    """Runs `work` in the background until it returns or is cancelled. After a failure, it starts again."""

    async def run() -> None:
        while True:
            try:
                return await work()
            except Exception:
                log.exception("%s failed, and starts again in %g s", what, RESTART_DELAY)
            await asyncio.sleep(RESTART_DELAY)

    return spawn(run(), what)


async def wait_up_to(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether it was set in time. With None, it waits for ever."""
    try:
        return await asyncio.wait_for(event.wait(), seconds)
    except TimeoutError:
        return False


@contextmanager
def counting(counts: Counter[Key], key: Key) -> Iterator[None]:
    """Counts one more for the length of the block. A key whose count is back at zero is removed."""
    counts[key] += 1
    try:
        yield
    finally:
        counts[key] -= 1
        if not counts[key]:
            del counts[key]


class InFlight:
    """Counts the work that is in progress. A `with` block counts as one."""

    def __init__(self) -> None:
        self.count = 0
        self._zero = asyncio.Event()

    def up(self) -> None:
        self.count += 1

    def down(self) -> None:
        self.count -= 1
        if not self.count:
            self._zero.set()

    def __enter__(self) -> None:
        self.up()

    def __exit__(self, *exception: object) -> None:
        self.down()

    async def drained(self, timeout: float | None = None) -> None:
        """Returns when the count is zero, or at the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.count:
                    self._zero.clear()
                    await self._zero.wait()
