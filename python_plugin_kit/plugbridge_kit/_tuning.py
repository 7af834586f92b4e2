"""What a serving process, plugin or bridge, changes in its runtime to be quick."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

# New objects between collections: more than busy calls and a batch of spans hold at once.
# With Python's own few hundred, each call in flight would be scanned many times.
GC_THRESHOLD = 20_000
# Once glibc has freed a block of some size, it reuses the memory of smaller ones. Until then it gives
# each back to the kernel, and getting it again is half the cost of a call with a large payload.
REUSED_BYTES = 8 * 1024 * 1024
# HTTP/2 would cut a megabyte into 64 frames.
FRAME_BYTES = 256 * 1024


def settle_heap(*, collect_seldom: bool) -> None:
    """What start-up made lives for ever, so it is left out of collections."""
    gc.freeze()
    if collect_seldom:
        # Older garbage, such as a closed session's, must not wait for a hundred such collections.
        gc.set_threshold(GC_THRESHOLD, 0, 0)
    bytes(REUSED_BYTES)


@contextmanager
def patient_threads() -> Iterator[None]:
    """Threads that start in this block take an idle core, or wait their turn for a busy one.

    By default Linux runs a thread the moment that it is woken, so gRPC's would stop the loop for every
    message, and write each alone. The calling thread, and the processes that it starts later, stay as
    they were; so does a policy that the operator has chosen.
    """
    with ExitStack() as restore:
        if sys.platform == "linux":
            with suppress(OSError):  # A sandbox may forbid it.
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                    restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
