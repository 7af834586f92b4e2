"""Background tasks. None fails in silence, and none that the bridge depends on stays dead."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from plugbridge.log import log

# The pause before failed work starts again, so that a lasting fault does not fill the log.
RESTART_DELAY = 1.0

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
