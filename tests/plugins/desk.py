"""A plugin for the tests of the console's forms."""

import asyncio
from typing import Annotated, Literal

from pydantic import BaseModel, Field, SecretStr

from plugbridge_kit import Context, Link, Message, Plugin, ToolError

plugin = Plugin("desk")


@plugin.tool
def echo(
    text: str,
    price: float = 0,
    rows: list[int] | None = None,
    size: Literal["s", "m"] = "s",
    extra: dict | None = None,
) -> str:
    """Gives its text back."""
    return f"got {text!r}"


@plugin.tool
def log_in(user: str, password: str, apiKey: str, word: SecretStr, max_tokens: int, options: dict) -> None:
    """Takes secrets."""


plugin.add_tool(
    "long",
    lambda arguments: "done",
    description="Has more fields than fit in a window.",
    input_schema={
        "type": "object",
        "properties": {
            "place": {"type": "object", "properties": {"zip": {"type": "string", "pattern": "^[0-9]+$"}}},
            "seats": {"type": "integer", "minimum": 1, "maximum": 9},
            **{str(number): {"type": "number"} for number in range(15, 0, -1)},
        },
    },
)


class Pizza(BaseModel):
    slices: Annotated[int, Field(ge=1, le=8)]
    code: Annotated[str, Field(pattern="^[A-Z]*$")] = "A"
    cheese: bool = True
    toppings: list[Literal["ham", "olives"]] = ["ham"]


@plugin.tool
async def order(ctx: Context) -> dict:
    """Asks for a form."""
    pizza = await ctx.elicit(Pizza, "Which pizza?")
    return pizza.model_dump() if pizza else {}


@plugin.tool
async def wipe(ctx: Context) -> list[str]:
    """Asks twice, and says how each question was answered."""
    actions = []
    for message in ("Wipe the copy?", "Wipe the original?"):
        params = {"message": message, "requestedSchema": {"type": "object", "properties": {}}}
        actions.append((await ctx.ask({message: ("elicitation/create", params)}))[message]["action"])
    return actions


@plugin.tool(background=True)
async def slow(ctx: Context) -> str:
    """Outlasts the wait for a task, and then asks."""
    await asyncio.sleep(0.3)
    return "agreed" if await ctx.confirm("Go on?") else "refused"


@plugin.tool
def find():
    """Links to a resource."""
    return Link("notes/tea", name="Tea")


@plugin.resource("menu", name="Menu")
def menu() -> str:
    """What there is today."""
    return "Soup"


@plugin.resource("notes/{name}{?lang}")
def note(name: str, lang: str = "en") -> str:
    """One note."""
    if name == "missing":
        raise ToolError("No such note.", code="not_found")
    return f"Note {name} in {lang}"


@plugin.resource("files/{+path}{?tag*}")
def file(path: str, tag: tuple[str, ...] = ()) -> str:
    """One file."""
    return f"File {path} with {' and '.join(tag)}"


@plugin.prompt
def review(text: str, tone: str = "kind"):
    """Review a text."""
    return [f"Review {text}.", Message(f"I will be {tone}.", "assistant")]


if __name__ == "__main__":
    plugin.run()
