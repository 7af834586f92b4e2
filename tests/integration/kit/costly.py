"""A plugin whose small arguments and results can take for ever to check."""

import sys
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Json, PlainSerializer
from typing_extensions import TypedDict

from plugbridge_kit import Context, Plugin


class Add(BaseModel):
    model_config = ConfigDict(strict=True)
    op: Literal["add"]
    of: "Add | Negate | list[Add | Negate] | tuple[date, int] | int"


class Negate(BaseModel):
    op: Literal["negate"]
    of: "Add | Negate | int"


class Left(TypedDict):
    of: "Left | Right | int"
    left: int


class Right(TypedDict):
    of: "Left | Right | int"
    right: int


class Form(BaseModel):
    tree: Json[Add | Negate]


def announce(value):
    print(f"working on {value}", file=sys.stderr, flush=True)
    return value


# Comes before the costly value, and so tells a test that the work has begun.
Tag = Annotated[str, BeforeValidator(announce), PlainSerializer(announce)]

plugin = Plugin("costly")


@plugin.tool
async def ping() -> str:
    return "pong"


@plugin.tool
def evaluate(tag: Tag, tree: Add | Negate) -> Add | Negate:
    return tree


@plugin.tool
def grow(tag: str, depth: int) -> tuple[Tag, Left | Right]:
    tree = 1
    for _ in range(depth):
        tree = {"of": tree, "right": 1}
    return tag, tree


@plugin.tool
async def fill(ctx: Context) -> str:
    return (await ctx.elicit(Form, "Which tree?")).tree.op


@plugin.prompt
def explain(tag: Tag, tree: Json[Add | Negate]):
    return tree.op


@plugin.resource("trees/{tag}/{tree}")
def read(tag: Tag, tree: Json[Add | Negate]):
    return tree.op


NODE = {"$ref": "#/$defs/node"}
BRANCHES = [
    {"type": "object", "properties": {"of": NODE, "op": {"const": op}}} for op in ("add", "halve", "negate")
]
plugin.add_tool(
    "raw",
    lambda arguments: "fits",
    input_schema={
        "type": "object",
        "properties": {"ids": {"uniqueItems": True}, "tree": NODE},
        "$defs": {"node": {"anyOf": [{"type": "integer"}, *BRANCHES]}},
    },
)
# The lookahead needs the backtracking engine, which takes milliseconds to give up on each such word.
plugin.add_tool(
    "match",
    lambda arguments: "fits",
    input_schema={
        "type": "object",
        "properties": {"words": {"items": {"not": {"pattern": "^((?=a)a|a)*$"}}}},
    },
)

if __name__ == "__main__":
    plugin.run()
