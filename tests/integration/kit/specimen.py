"""A real plugin with many ways to behave and misbehave."""

import asyncio
import logging
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator

from plugbridge_kit import Context, Plugin

CROWD = 64

crowd = threading.Barrier(CROWD + 1)
released = threading.Event()
produced = 0


async def lifespan() -> AsyncIterator[str]:
    await asyncio.sleep(0)
    print("lifespan started")
    yield "state"
    print("lifespan ended")


plugin = Plugin("specimen", version="1.2", lifespan=lifespan, max_request_bytes=8 * 1024 * 1024)


@plugin.tool
async def echo(text: str) -> str:
    return text


@plugin.tool
def anything(value):
    return value


@plugin.tool
async def sleep(ctx: Context) -> None:
    ctx.progress(0)
    print("sleeping", ctx.correlation_id)
    await asyncio.Event().wait()


@plugin.tool
def poll(ctx: Context) -> str:
    ctx.progress(0)
    print("sleeping", ctx.correlation_id)
    while not ctx.cancelled:
        time.sleep(0.002)
    return "half a result"


@plugin.tool
def stuck(ctx: Context) -> None:
    ctx.progress(0)
    released.wait()


@plugin.tool
def release() -> None:
    released.set()


@plugin.tool
def gather(ctx: Context) -> None:
    ctx.progress(0)
    crowd.wait(10)


@plugin.tool
def count(to: int) -> Iterator[str]:
    yield from map(str, range(to))


@plugin.tool
def flood() -> Iterator[str]:
    global produced
    while True:
        produced += 1
        yield "x" * 100_000


@plugin.tool
async def flood_async() -> AsyncIterator[str]:
    global produced
    while True:
        produced += 1
        yield "x" * 100_000


@plugin.tool
async def how_many() -> int:
    return produced


@plugin.tool
async def fail(how: str) -> None:
    async def leave() -> None:
        sys.exit(3)

    if how == "exit":
        await leave()
    if how == "exit in a task":
        await asyncio.create_task(leave())
    if how == "cancel":
        raise asyncio.CancelledError
    raise ValueError(how)


@plugin.tool
def chatter(text: str, ctx: Context) -> None:
    ctx.logger.info(text, said=text)
    logging.getLogger("library").warning(text)


@plugin.tool
def traced() -> None:
    from opentelemetry import trace

    trace.get_tracer("specimen").start_span("inside").end()


@plugin.tool
def modules() -> list[str]:
    return list(sys.modules)


if __name__ == "__main__":
    plugin.run()
