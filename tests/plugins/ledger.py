"""A plugin that a team shares. Its errors quote its arguments, and its tools can be renamed."""

import os
import threading
import time
from pathlib import Path

from plugbridge_kit import Plugin, ToolError

plugin = Plugin("ledger", instructions="Look up first.")
running = set()
guard = threading.Lock()


@plugin.tool
def balance(account: str, note: str = ""):
    return {"ok": 1}[account]


@plugin.tool(read_only=True)
def lookup():
    return "found"


@plugin.tool(name=os.environ.get("DELETE_AS", "delete"))
def delete():
    return "deleted"


@plugin.tool
def refuse(code: str):
    raise ToolError("No.", code=code)


@plugin.tool
def grind(gate: str):
    """Ignores cancellation until the file exists."""
    with guard:
        running.add(threading.get_ident())
        print(f"grinding with {len(running)} at once")
    while not Path(gate).exists():
        time.sleep(0.01)
    with guard:
        running.remove(threading.get_ident())
    return "ground"


@plugin.tool
def rename(old: str, new: str):
    plugin.remove_tool(old)
    plugin.add_tool(new, delete)
    return "renamed"


@plugin.prompt
def audit():
    return "Audit it."


@plugin.resource("total")
def total():
    return 1


if __name__ == "__main__":
    plugin.run()
