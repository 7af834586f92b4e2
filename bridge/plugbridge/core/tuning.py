"""Settings of the garbage collector, the allocator and the scheduler for a serving bridge."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

# New objects between collections. It exceeds what running calls and a batch of spans hold at once.
# With Python's much lower default, each running call would be scanned many times.
GC_THRESHOLD = 20_000
# Once glibc has freed a block of some size, it reuses the memory of smaller ones. Until then it gives
# each back to the kernel, and getting it again is half the cost of a call with a large payload.
REUSED_BYTES = 8 * 1024 * 1024


def settle_heap() -> None:
    """Call after start-up. Objects made until now last as long as the process, so collections skip them."""
    gc.freeze()
    # The zeros collect older generations promptly, so that a closed session's garbage is freed soon.
    gc.set_threshold(GC_THRESHOLD, 0, 0)
    bytes(REUSED_BYTES)  # Allocated and freed at once, which makes glibc reuse smaller blocks.


@contextmanager
def batch_scheduled_threads() -> Iterator[None]:
    """Threads that start in this block get Linux's SCHED_BATCH policy, so they do not preempt others.

    By default a woken thread runs at once, so gRPC's threads would interrupt the event loop for every
    message and write each one separately. The calling thread gets its own policy back afterwards.
    A policy that the operator has chosen is left alone.
    """
    with ExitStack() as restore:
        if sys.platform == "linux":
            with suppress(OSError):  # A sandbox may forbid it.
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                    restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
