"""Runs a call's blocking work off the loop."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ._call import Call

# Far above the bridge's 64 calls a replica, because a cancelled call keeps its thread until
# it returns. Threads start only when needed.
MAX_THREADS = 1024

_threads = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="handler")


async def in_thread(call: Call, start: Callable[[], object]) -> object:
    """Never cancelled: the call's task lasts as long as its thread, so Cancel can tell the truth."""

    # An exception travels apart, since a future cannot hold StopIteration. It is taken out again
    # before it is raised, or it and these frames would keep each other, and the payload, alive.
    raised: list[BaseException] = []

    def work() -> object:
        try:
            return None if call.stopped else start()
        except BaseException as error:
            raised.append(error)
            return None

    value = await asyncio.get_running_loop().run_in_executor(_threads, contextvars.copy_context().run, work)
    if raised:
        raise raised.pop()
    return value
