"""Writes down each run of a call, in a file that all of its processes share."""

import asyncio
import os
from pathlib import Path

from plugbridge_kit import Context, Plugin

plugin = Plugin("tally")


@plugin.tool
async def note(tag: str):
    with Path(os.environ["TALLY"]).open("a") as tally:
        print(tag, file=tally)
    await asyncio.sleep(0.02)
    return tag


@plugin.tool
async def confirm_and_note(tag: str, ctx: Context):
    return await note(tag) if await ctx.confirm("Note it?") else "declined"


if __name__ == "__main__":
    plugin.run()
