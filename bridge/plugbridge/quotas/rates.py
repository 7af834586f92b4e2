"""Counts calls in moving windows: in this process, or in the store that several bridges share."""

import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from plugbridge.config.units import Rate

if TYPE_CHECKING:
    from plugbridge.store.connection import Store

# How often the windows of callers who have gone quiet are forgotten.
SWEEP_INTERVAL = 60.0

# A window's key, and the rate that it allows.
Window = tuple[str, Rate]
# The position of a window that is full, and the seconds until it has room.
Refusal = tuple[int, float]


class RateWindows:
    def __init__(self, store: "Store | None") -> None:
        self._store = store
        self._limiter: Any = None
        self._expiries: dict[Window, deque[float]] = {}
        """With no store: for each window, when each call in it stops counting."""
        self._next_sweep = 0.0

    async def take(self, windows: Sequence[Window]) -> Refusal | None:
        """Counts a call in each window, unless one is full. A refused call uses up none of the others."""
        if self._store is None:
            return self._take_here(windows)
        async with self._store.needed("rate limits"):
            return await self._take_in_store(self._store, windows)

    def _take_here(self, windows: Sequence[Window]) -> Refusal | None:
        now = time.monotonic()
        if now >= self._next_sweep:
            self._expiries = {
                key: calls for key, calls in self._expiries.items() if calls and calls[-1] > now
            }
            self._next_sweep = now + SWEEP_INTERVAL
        waits = []
        for window in windows:
            calls, rate = self._expiries.setdefault(window, deque()), window[1]
            while calls and calls[0] <= now:
                calls.popleft()
            waits.append(calls[0] - now if len(calls) >= rate.calls else 0)
        if max(waits):
            return waits.index(max(waits)), max(waits)
        for window in windows:
            self._expiries[window].append(now + window[1].seconds)
        return None

    async def _take_in_store(self, store: "Store", windows: Sequence[Window]) -> Refusal | None:
        # `limits` is slow to import, so only a bridge that needs it does.
        from limits import RateLimitItemPerSecond
        from limits.aio.storage import RedisStorage
        from limits.aio.strategies import MovingWindowRateLimiter

        if self._limiter is None:
            options: Any = {
                "implementation": "redispy",
                "key_prefix": "plugbridge:rate",
                "connection_pool": store.pool,
            }
            self._limiter = MovingWindowRateLimiter(RedisStorage("async+redis://", **options))
        items = [(RateLimitItemPerSecond(rate.calls, rate.seconds), key) for key, rate in windows]
        if len(items) > 1:
            waits = [await self._wait_in_store(item, key) for item, key in items]
            if max(waits):
                return waits.index(max(waits)), max(waits)
        for position, (item, key) in enumerate(items):
            if not await self._limiter.hit(item, key):
                return position, await self._wait_in_store(item, key)
        return None

    async def _wait_in_store(self, item: object, key: str) -> float:
        reset, remaining = await self._limiter.get_window_stats(item, key)
        return 0 if remaining > 0 else max(float(reset) - time.time(), 0)
