"""A well-behaved plugin on the kit."""

import asyncio
import os
import time
from typing import Any

from plugbridge_kit import Audio, Context, File, Image, Link, Plugin, ToolError

print("good.py is being imported")

plugin = Plugin("good", version="1.2")


@plugin.tool(read_only=True)
def echo(value: Any):
    """Give the value back."""
    return {"value": value}


@plugin.tool
def add(numbers: list[int], label: str = "") -> int:
    return sum(numbers)


@plugin.tool
def text(size: int):
    return "x" * size


@plugin.tool
def same(text: str):
    return text


@plugin.tool
def whoami(ctx: Context):
    names = ("tenant_id", "user_id", "session_id", "correlation_id", "time_remaining")
    return {name: getattr(ctx, name) for name in names} | {"scopes": sorted(ctx.scopes), "pid": os.getpid()}


@plugin.tool
def environment():
    return {"env": dict(os.environ), "cwd": os.getcwd(), "stdin": os.readlink("/proc/self/fd/0")}  # noqa: PTH109, PTH115


@plugin.tool
async def wait(tag: str, seconds: float = 60):
    print(f"{tag} started")
    try:
        await asyncio.sleep(seconds)
    finally:
        print(f"{tag} stopped")
    return tag


@plugin.tool
def wait_streaming(tag: str, ctx: Context):
    print(f"{tag} started")
    try:
        yield "first"
        while not ctx.cancelled:
            time.sleep(0.01)
    finally:
        print(f"{tag} stopped")


@plugin.tool
async def stream(pieces: list[Any], repeat: int = 1, fail: bool = False):
    for _ in range(repeat):
        for piece in pieces:
            yield piece
    print(f"streamed {repeat} times")
    if fail:
        raise ToolError("It broke off.", code="broke_off")


@plugin.tool
def steps(ctx: Context):
    for step in (1, 1, 0, 3):
        ctx.progress(step, 3, f"step {step}")
    return "done"


@plugin.tool
def refuse(message: str = "No learner with that id."):
    raise ToolError(
        message, code="no_learner", retryable=True, suggestion="Search.", retry_after=2, details=[1]
    )


@plugin.tool
def bug():
    return 1 / 0


@plugin.tool
def media():
    return ["Here:", Image(b"png"), Audio(b"wav"), File("a,b", uri="a.csv"), Link("stats", name="Stats")]


@plugin.tool
def toggle(name: str, on: bool):
    plugin.add_tool(name, lambda: name) if on else plugin.remove_tool(name)
    return name


@plugin.resource("stats", name="Statistics")
def stats():
    return {"count": 2**53 + 1}


@plugin.resource("notes/{name}")
def note(name: str):
    if name == "missing":
        raise ToolError("No such note.", code="not_found")
    return Link("stats") if name == "link" else f"note {name}"


@plugin.resource("files/{+path}", mime_type="application/zip")
def file(path: str):
    return path.encode()


if __name__ == "__main__":
    plugin.run()
