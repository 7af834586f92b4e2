"""Keeps the garbage collector from scanning a huge JSON value over and over, which stops every call.

A megabyte of JSON can be half a million lists, and each parse or copy of it sets off dozens of collections.
They take seconds in all and find nothing, because JSON has no cycles and is freed without the collector.
"""

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Two collections within this many seconds of processor time show that a huge value is being built.
BURST_INTERVAL = 0.02
# How often, in seconds, a paused collector looks whether the value has been freed.
CHECK_INTERVAL = 0.25
# Real garbage piles up during a pause, so none lasts more seconds than this.
MAX_PAUSE = 10.0


@contextmanager
def pausing_in_bursts() -> Iterator[None]:
    loop = asyncio.get_running_loop()
    last_collection = 0.0

    def on_collection(phase: str, info: dict[str, int]) -> None:
        nonlocal last_collection
        if phase == "stop":
            last_collection = time.process_time()
        elif gc.isenabled() and time.process_time() - last_collection < BURST_INTERVAL:
            gc.disable()
            # Any thread may set off a collection.
            loop.call_soon_threadsafe(loop.call_later, CHECK_INTERVAL, resume, time.monotonic() + MAX_PAUSE)

    def resume(deadline: float) -> None:
        # The count is of objects made since the last collection, less those that were freed.
        if gc.get_count()[0] > gc.get_threshold()[0] and time.monotonic() < deadline:
            loop.call_later(CHECK_INTERVAL, resume, deadline)
        else:
            gc.enable()

    gc.callbacks.append(on_collection)
    try:
        yield
    finally:
        gc.callbacks.remove(on_collection)
        gc.enable()
