"""A plugin with something of each kind to put in a toolset, or to keep out of one."""

import asyncio
from typing import Any

from plugbridge_kit import Context, Plugin

plugin = Plugin("crm", instructions="Customers are private.")


@plugin.tool(read_only=True, open_world=False)
def get_customer(id: int) -> dict[str, Any]:
    """Look up one customer by id."""
    return {"id": id}


@plugin.tool(read_only=True, open_world=False)
def get_invoices(rows: list[Any]) -> int:
    """List the unpaid invoices of a customer."""
    return len(rows)


@plugin.tool(read_only=True)
def get_salary() -> str:
    """What an employee is paid."""
    return "a lot"


@plugin.tool(destructive=True)
def delete_customer() -> str:
    """Remove a customer for good."""
    return "deleted"


@plugin.tool(meta={"ui": {"visibility": ["app"]}})
def refresh_customer_view() -> str:
    return "refreshed"


@plugin.tool(destructive=False)
async def merge(ctx: Context) -> str:
    ctx.progress(1, 2, "asking")
    return "merged" if await ctx.confirm("Merge?") else "kept"


@plugin.tool(timeout=0.3)
async def fail() -> None:
    await asyncio.Event().wait()


@plugin.tool
def add_tool(name: str) -> str:
    plugin.add_tool(name, lambda: name, description="Added later.")
    return name


@plugin.tool
def touch(uris: list[str], ctx: Context) -> str:
    for uri in uris:
        ctx.resource_updated(uri)
    return "touched"


@plugin.resource("files/{+path}")
def file(path: str) -> str:
    return path


@plugin.resource("payroll")
def payroll() -> str:
    return "secret"


@plugin.prompt
def get_started(topic: str) -> str:
    return topic


@plugin.prompt
def fire(name: str) -> str:
    return name


if __name__ == "__main__":
    plugin.run()
