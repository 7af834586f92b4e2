"""Notices when the bridge's process did not run, as under SIGSTOP or while a laptop sleeps.

Timeouts expire during such a pause, through no fault of any plugin.
"""

import asyncio
import math
import time

TICK = 0.25
# A tick that comes this much later than the one before means a pause, not just a busy event loop.
SHORTEST_PAUSE = 1.0

# While nothing watches, no tick is ever overdue.
_last_tick = math.inf
_last_pause_end = -math.inf


async def watch() -> None:
    """Runs for as long as the bridge does."""
    global _last_tick, _last_pause_end
    try:
        while True:
            _last_pause_end = last_end()
            _last_tick = time.monotonic()
            await asyncio.sleep(TICK)
    finally:
        _last_tick = math.inf


def last_end() -> float:
    """When the latest pause ended, on the monotonic clock. Other timers may fire before the overdue tick."""
    now = time.monotonic()
    if now - _last_tick > SHORTEST_PAUSE:
        return now
    return _last_pause_end


def since(moment: float) -> bool:
    """Whether the process has been paused since this moment on the monotonic clock."""
    return last_end() > moment
