"""Counts calls in moving windows: in this process, or in the store that several bridges share."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from plugbridge.config.units import Rate

# How often the windows of callers who have gone quiet are forgotten.
SWEEP_INTERVAL = 60.0

# A window's key, and the rate that it allows.
Window = tuple[str, Rate]
# The position of a window that is full, and the seconds until it has room.
Refusal = tuple[int, float]


class Windows(Protocol):
    async def take(self, windows: Sequence[Window]) -> Refusal | None:
        """Counts a call in all the windows, or in none if one is full. Raises CallError if it cannot."""


class LocalWindows:
    def __init__(self) -> None:
        self._expiries: dict[Window, deque[float]] = {}
        """For each window, when each call in it stops counting."""
        self._next_sweep = 0.0

    async def take(self, windows: Sequence[Window]) -> Refusal | None:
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
