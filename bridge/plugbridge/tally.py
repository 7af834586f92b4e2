"""A count of work in progress, whose end can be waited for."""

import asyncio
from contextlib import suppress


class Tally:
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
