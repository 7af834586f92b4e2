"""The kit plugin. TOOLS pads its catalog, and START_SECONDS delays its start."""

import asyncio
import os

from plugbridge_kit import Plugin


async def start():
    await asyncio.sleep(float(os.environ.get("START_SECONDS", 0)))
    yield


plugin = Plugin("echo", lifespan=start)


@plugin.tool
async def echo(text: str) -> str:
    """Say it back."""
    return text


@plugin.tool
async def slow(text: str, wait: float) -> str:
    """Say it back, later."""
    await asyncio.sleep(wait)
    return text


async def padding(arguments):
    return arguments["text"]


for number in range(2, int(os.environ.get("TOOLS", 0))):
    schema = {"type": "object", "properties": {"text": {"type": "string", "maxLength": number}}}
    plugin.add_tool(f"tool{number}", padding, description="One of many.", input_schema=schema)

plugin.run()
