"""Quotes its secrets wherever it can."""

import os
import sys
from urllib.parse import quote, unquote, urlsplit

from plugbridge_kit import Context, Plugin, ToolError

plugin = Plugin("leaky")
DB = os.environ["DB"]
PASSWORD = unquote(urlsplit(DB).password)

if "CRASH" in os.environ:
    sys.exit(f"cannot log in with {PASSWORD}")


@plugin.tool
def connect(note: str = "", padding: int = 0):
    raise ConnectionError("." * padding + f"cannot reach {DB} in {os.environ['STAGE']}, try 1")


@plugin.tool
def refuse():
    raise ToolError(
        f"bad {quote(PASSWORD, safe='')}",
        code=PASSWORD,
        suggestion=f"Not {PASSWORD!r}.",
        details={"tried": [PASSWORD], "count": 1},
    )


@plugin.tool
def quote_variable(name: str):
    print(f"{name} is {os.environ[name]}")
    raise ValueError(f"got {os.environ[name]}")


@plugin.tool
def show():
    return PASSWORD


@plugin.tool
def stream(ctx: Context, padding: int):
    ctx.log(f"using {PASSWORD}")
    ctx.progress(1, message=f"trying {PASSWORD}")
    yield from PASSWORD
    yield " " * padding
    raise ToolError("It broke off.")


@plugin.tool(background=True)
def later(ctx: Context, file: str):
    ctx.progress(0)
    with open(file) as pipe:  # noqa: PTH123
        pipe.read()
    raise ValueError(f"bad {PASSWORD}")


@plugin.resource("row")
def row():
    raise ValueError(f"bad {PASSWORD}")


def topics(typed):
    raise ValueError(f"bad {PASSWORD}")


@plugin.prompt(complete={"topic": topics})
def ask(topic: str = ""):
    raise ValueError(f"bad {PASSWORD}")


plugin.run()
