"""Settings of the garbage collector and the allocator for a serving bridge."""

import gc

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
