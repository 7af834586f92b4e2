"""A plugin for the tests of how the console shows results."""

import asyncio

from plugbridge_kit import Context, File, Plugin

plugin = Plugin("reports")
# Several times what the console reads at once, in characters that a piece's end may split.
LONG_TEXT = "".join(f"línea {number} €\n" for number in range(200_000))


@plugin.tool
def divide(by: int) -> float:
    """Raises an exception for 0."""
    return 1 / by


@plugin.tool
def files():
    """Gives files that have names."""
    return [File(b"%PDF", uri="report.pdf"), File("a,b", uri="file:///out/Q1%20sales.csv?v=2")]


@plugin.tool
def long() -> str:
    """Gives megabytes of text."""
    return LONG_TEXT


@plugin.tool
def orders(count: int) -> list[dict]:
    """Gives like objects."""
    note = "<b class=injected>Leave it at the door.</b> " * 9
    first = {"id": 2**64 + 1, "customer": "Ada", "items": ["tea"], "paid": True, "note": note}
    return [
        first,
        *({"id": n, "customer": f"Customer {n}", "items": [], "paid": None} for n in range(1, count)),
    ]


@plugin.tool
def unlike() -> list[dict]:
    """Gives objects that share no key."""
    return [{"a": 1}, {"b": 2}, {"c": 3}]


@plugin.tool
async def crawl(ctx: Context) -> None:
    """Counts with no total, and never ends."""
    while True:
        ctx.progress(1234, message="pages")
        await asyncio.sleep(0.2)


plugin.tool(name="job", background=True)(crawl)

if __name__ == "__main__":
    plugin.run()
