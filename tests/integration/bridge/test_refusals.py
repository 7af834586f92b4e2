"""A refusal frees its request at once, without waiting for the cycle collector."""

import asyncio
import signal

from harness import ERAS, refusals
from harness.startup import run_at_startup

# With the collector off, a request that is part of a cycle stays for ever.
COUNTER = """
import gc, os, signal, tracemalloc
gc.disable()
def report(*_):
    if not tracemalloc.is_tracing():
        tracemalloc.start()
    held = sum(trace.size > %d for trace in tracemalloc.take_snapshot().traces)
    os.write(2, f"holding {held}\\n".encode())  # One write, so that no line of the log lands inside it.
signal.signal(signal.SIGUSR1, report)
"""
SIZE = 100_000
CALLS = 8


def test_no_kind_of_refusal_keeps_its_request(serve, tmp_path):
    bridge = serve(refusals.CONFIG, env=run_at_startup(tmp_path, COUNTER % (SIZE // 2), only_in="serve"))
    bridge.line_with("is ready", count=refusals.PLUGINS_READY)

    def held():
        """How many large blocks of memory the bridge holds."""
        count = len(bridge.lines_with("holding"))
        bridge.process.send_signal(signal.SIGUSR1)
        return int(bridge.line_with("holding", count=count + 1).split()[-1])

    async def storm():
        growth = {}
        async with refusals.Storm(bridge) as storm:
            held()
            # A session holds on to its latest request, so each has one before the counting begins.
            for era in ERAS:
                await storm.refuse("unknown tool", era, 1, SIZE)
            before = held()
            for kind in refusals.KINDS:
                for era in ERAS:
                    await storm.refuse(kind, era, CALLS, SIZE)
                growth[kind], before = (now := held()) - before, now
        return growth

    assert {kind: blocks for kind, blocks in asyncio.run(storm()).items() if blocks >= CALLS} == {}
