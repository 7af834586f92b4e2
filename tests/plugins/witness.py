"""Tools that leave proof in files: `journal` has a line for each start, and `stopped` for each job's end."""

import asyncio
import itertools
from pathlib import Path

from plugbridge_kit import Context, Plugin

plugin = Plugin("witness")


def note(file, tag):
    with Path(file).open("a") as lines:
        lines.write(f"{tag}\n")


@plugin.tool
async def quick(tag: str):
    note("journal", tag)
    return tag


@plugin.tool
async def pay(tag: str):
    note("journal", tag)
    return tag


@plugin.tool
async def stream(tag: str, megabytes: int = 0):
    note("journal", tag)
    yield tag
    for _ in range(10 * megabytes):
        yield "x" * 100_000


@plugin.tool(background=True)
async def job(tag: str, ctx: Context, seconds: float = 0, gate: str = "."):
    """Runs for `seconds`, and then until the file `gate` exists."""
    note("journal", tag)
    try:
        await asyncio.sleep(seconds)
        steps = itertools.count(1)
        while not Path(gate).exists():
            ctx.progress(next(steps))
            await asyncio.sleep(0.2)
        return tag
    finally:
        note("stopped", tag)


plugin.run()
