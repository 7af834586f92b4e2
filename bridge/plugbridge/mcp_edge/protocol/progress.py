"""Sends a stream's events to the client as progress notifications."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self

from plugbridge.core.call import CLOCK_SLACK
from plugbridge.core.outcome import Chunk, JsonChunk, Progress, TextChunk

Event = Progress | Chunk

CHUNK_KEY = "plugbridge/chunk"

# More notifications than this within one window is a flood: faster than any model writes or screen redraws.
FLOOD_COUNT = 100
FLOOD_WINDOW = 0.1
# Text in one notification. It appears twice, and the Python client fails on an event over 1 MiB.
MAX_TEXT = 32 * 1024
# MCP wants every notification's progress to be higher; a chunk adds too little to move a progress bar.
STEP = 1e-6


class ProgressRelay:
    """In a flood, neighbouring text chunks are joined, and a count replaces one that says the same."""

    def __init__(self, send: Callable[[dict[str, Any]], Awaitable[None]], heartbeat: float) -> None:
        """After `heartbeat` seconds of quiet it sends progress with no news, to keep the client waiting."""
        self._send = send
        self._heartbeat = heartbeat
        self._last_sent = time.monotonic()
        # Most calls end before the first beat, and a timer costs less than a task.
        self._pulse: asyncio.TimerHandle | asyncio.Task[None]
        self._pulse = asyncio.get_running_loop().call_later(heartbeat, self._start_beating)
        self._lock = asyncio.Lock()
        self._progress = -1.0
        self._total: float | None = None
        self._message: str | None = None
        self._window_end = 0.0
        self._sent_in_window = 0
        self._held: Event | None = None
        self._timer: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """What is held back is sent, unless the request was cancelled."""
        try:
            if error is None or isinstance(error, Exception):
                async with self._lock:
                    await self._release()
        finally:
            self._pulse.cancel()
            if self._timer:
                self._timer.cancel()

    async def emit(self, event: Event) -> None:
        async with self._lock:
            if self._held and (joined := _join(self._held, event)):
                self._held = joined
                return
            await self._release()
            if self._flooding() and not isinstance(event, JsonChunk):
                self._held = event
                self._timer = self._timer or asyncio.create_task(self._flush_later())
            else:
                await self._notify(event)

    def _start_beating(self) -> None:
        self._pulse = asyncio.create_task(self._beat())

    async def _beat(self) -> None:
        while True:
            async with self._lock:
                if time.monotonic() >= self._last_sent + self._heartbeat - CLOCK_SLACK:
                    await self._advance(0, {"message": self._message})
            await asyncio.sleep(self._last_sent + self._heartbeat - time.monotonic())

    def _flooding(self) -> bool:
        if (now := time.monotonic()) >= self._window_end:
            self._window_end, self._sent_in_window = now + FLOOD_WINDOW, 0
        self._sent_in_window += 1
        return self._sent_in_window > FLOOD_COUNT

    async def _flush_later(self) -> None:
        await asyncio.sleep(self._window_end - time.monotonic())
        async with self._lock:
            await self._release()
            self._timer = None

    async def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            await self._notify(held)

    async def _notify(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._total, self._message = event.total, event.message or None
            await self._advance(max(event.completed, 0), {"message": self._message})
        elif isinstance(event, JsonChunk):
            await self._advance(0, {"message": event.text, "_meta": {CHUNK_KEY: event.value}})
        else:
            for start in range(0, len(event.text), MAX_TEXT):
                text = event.text[start : start + MAX_TEXT]
                await self._advance(0, {"message": text, "_meta": {CHUNK_KEY: text}})

    async def _advance(self, completed: float, fields: dict[str, Any]) -> None:
        last, self._last_sent = self._progress, time.monotonic()
        self._progress = completed if completed > last else max(last + STEP, math.nextafter(last, math.inf))
        total = None if self._total is None else max(self._total, self._progress)
        await self._send({"progress": self._progress, "total": total, **fields})


def _join(held: Event, event: Event) -> Event | None:
    if (
        isinstance(held, TextChunk)
        and isinstance(event, TextChunk)
        and len(held.text) + len(event.text) <= MAX_TEXT
    ):
        return TextChunk(held.text + event.text)
    if isinstance(held, Progress) and isinstance(event, Progress) and held.message in ("", event.message):
        return event
    return None
