"""Counts calls in moving windows, with the `limits` library. It is imported at the first limited call."""

import asyncio
import functools
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from limits import RateLimitItem, RateLimitItemPerSecond
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import MovingWindowRateLimiter

from plugbridge.config.units import Rate

if TYPE_CHECKING:
    from plugbridge.shared.store import Store

SWEEP_INTERVAL = 10.0


class _Memory(MemoryStorage):
    """The library would sweep every key, through a thread, after every call."""

    _sweep: asyncio.Task[None] | None = None
    _pause: Any = None

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        # Each call shifts the whole list, so what has expired does not wait there for the sweep.
        entries, now = self.events.get(key), time.time()
        while entries and entries[-1].expiry <= now and not self.locks[key].locked():
            entries.pop()
        acquired = await super().acquire_entry(key, limit, expiry, amount)
        if self.timer is not self._pause:
            # It starts no sweep while its timer is pending.
            self._sweep, self._pause = self.timer, asyncio.Future[None]()
            self.timer = self._pause
            asyncio.get_running_loop().call_later(SWEEP_INTERVAL, self._pause.cancel)
        return acquired


@functools.lru_cache(1024)
def _item(rate: Rate) -> RateLimitItem:
    return RateLimitItemPerSecond(rate.calls, rate.seconds)


class Windows:
    def __init__(self, store: "Store | None") -> None:
        self._store = store
        options: Any = store and {"connection_pool": store.pool}
        self._limiter = MovingWindowRateLimiter(
            RedisStorage("async+redis://", implementation="redispy", key_prefix="plugbridge:rate", **options)
            if store
            else _Memory()
        )

    async def take(self, windows: Sequence[tuple[str, Rate]]) -> tuple[int, float] | None:
        """Counts a call in each. If one is full, gives its position and the seconds until it has room."""
        items = [(_item(rate), key) for key, rate in windows]
        async with self._store.needed("rate limits") if self._store else nullcontext():
            # Looking first keeps a refused call from using up the other windows.
            if len(items) > 1:
                waits = [(position, await self._wait(*each)) for position, each in enumerate(items)]
                if (longest := max(waits, key=lambda each: each[1]))[1]:
                    return longest
            for position, (item, key) in enumerate(items):
                if not await self._limiter.hit(item, key):
                    return position, await self._wait(item, key)
        return None

    async def _wait(self, item: RateLimitItem, key: str) -> float:
        reset, remaining = await self._limiter.get_window_stats(item, key)
        return 0 if remaining > 0 else max(reset - time.time(), 0)
