"""The tools. Schemas come from the type hints, and descriptions from the docstrings."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from pydantic import BaseModel, Field

from plugbridge_kit import Context, Plugin, ToolError

plugin = Plugin("my-plugin", version="0.1.0")

Int64 = Annotated[int, Field(ge=-(2**63), le=2**63 - 1)]


class Sum(BaseModel):
    sum: int


@plugin.tool(read_only=True)
def add(a: Int64, b: Int64) -> Sum:
    """Add two 64-bit integers."""
    if not -(2**63) <= a + b < 2**63:
        raise ToolError(
            "The sum does not fit in 64 bits.", code="overflow", suggestion="Use smaller numbers."
        )
    return Sum(sum=a + b)


@plugin.tool(read_only=True)
async def count(
    to: Annotated[int, Field(ge=1, le=1000)],
    delay_ms: Annotated[int, Field(ge=0, le=60000)] = 100,
    *,
    ctx: Context,
) -> AsyncIterator[str]:
    """Count from 1, streaming one number a line."""
    for number in range(1, to + 1):
        ctx.progress(number, to)
        yield f"{number}\n"
        await asyncio.sleep(delay_ms / 1000)  # A cancel or the deadline interrupts this.


@plugin.resource("about", name="About", mime_type="text/plain")
def about() -> str:
    """What this plugin is."""
    return "my-plugin is a plugbridge plugin."


if __name__ == "__main__":
    plugin.run()
