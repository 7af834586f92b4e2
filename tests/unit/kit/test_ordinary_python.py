"""Callables, docstrings, types, values and prompts, as authors write them."""

import asyncio
import functools
import importlib
import json
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pydantic
import pytest
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, field_serializer

from harness import ROOT
from harness.programs import missing
from plugbridge_kit import Context, Message, Plugin, ToolError
from plugbridge_kit.testing import Harness

pytestmark = pytest.mark.anyio


def plugin_of(function):
    plugin = Plugin("test", lifespan=lambda: (yield "state"))
    plugin.add_tool("it", function)
    return plugin


def described(function):
    tool = plugin_of(function)._catalog.describe().tools[0]
    return tool.description, json.loads(tool.input_schema_json)["properties"]


async def call(function, **arguments):
    async with Harness(plugin_of(function)) as harness:
        return await harness.call("it", arguments)


async def returned(value, hint=Any):
    def tool() -> hint:
        return value

    return (await call(tool)).value


def library(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        missing(f"{name} is not installed")


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def forecast(key: "OnlyForTypeCheckers", unit: str, days: "int"):  # noqa: F821
    """Forecast."""
    return [key, unit, days]


class Weather:
    """Forecast."""

    async def __call__(self, key: str, days: int):
        return [key, "C", days]

    @decorated
    def method(self, days: int, key: str):
        """Forecast."""
        return [key, "C", days]

    keyed = functools.partialmethod(method, key="sk-1")


@pytest.mark.parametrize(
    "handler",
    [
        partial(forecast, key="sk-1", unit="C"),
        partial(partial(forecast, "sk-1"), unit="C"),
        partial(decorated(partial(forecast, key="sk-1")), unit="C"),
        functools.update_wrapper(partial(forecast, "sk-1", "C"), forecast),
        partial(functools.cache(forecast), "sk-1", "C"),
        partial(Weather(), key="sk-1"),
        partial(Weather().method, key="sk-1"),
        Weather().keyed,
    ],
)
async def test_whatever_is_bound_is_hidden(handler):
    assert described(handler) == ("Forecast.", {"days": {"type": "integer"}})
    assert (await call(handler, days=2)).value == ["sk-1", "C", 2]
    with pytest.raises(ToolError, match="key"):
        await call(handler, days=2, key="mine")


@pytest.mark.parametrize("wrap", [lambda method: method, decorated, classmethod])
@pytest.mark.parametrize("kind", ["tool", "prompt"])
def test_a_method_in_a_class_body_is_refused_with_the_right_way(wrap, kind):
    with pytest.raises(TypeError, match=rf"plugin\.{kind}\(instance\.search\)"):

        class Shop:
            @getattr(Plugin("test"), kind)
            @wrap
            def search(self, word: str): ...


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    path (str): The file,\n        in full.",
        "Parameters\n----------\npath : str\n    The file,\n    in full.",
        ":param path: The file,\n    in full.\n:type path: str",
    ],
)
@pytest.mark.parametrize(
    "rest",
    ["Warning: This cannot be undone.", "Ask first.", "Notes\n-----\nSlow.", ":raises OSError: Gone."],
)
def test_only_the_parameters_leave_the_description(section, rest):
    def delete(path: str): ...

    delete.__doc__ = f"Delete.\n\nNote: For good.\n\n{section}\n\n{rest}"
    description, properties = described(delete)
    assert description == f"Delete.\n\nNote: For good.\n\n{rest}"
    assert properties["path"]["description"] == "The file,\nin full."


@pytest.mark.parametrize(
    ("section", "kept"),
    [
        (
            "Args:\n    x: A.\n    Warning: For good,\n        really.\n    N: B.",
            "Warning: For good,\n    really.",
        ),
        ("Args:\nx: A.\nN: B.\nwarning: For good.", "warning: For good."),
        (
            "Parameters\n---\nx: int\n    A.\nN: int\n    B.\n\nwarning: For\ngood, really.",
            "warning: For\ngood, really.",
        ),
        (":param x: A.\n:param int N: B.\n:param gone: C.", ":param gone: C."),
        ("Args:\n    x: A.\n    N: B.\n    key: Bound.\n    ctx: Filled in.", ""),
    ],
)
def test_an_entry_that_names_no_parameter_stays_in_the_description(section, kept):
    def delete(key: str, x: int, N: int, ctx: Context): ...

    delete.__doc__ = f"Delete.\n\n{section}"
    description, properties = described(partial(delete, "sk-1"))
    assert description == f"Delete.\n\n{kept}".strip()
    assert [each["description"] for each in properties.values()] == ["A.", "B."]


async def test_a_plain_decorator_object_around_an_async_function_runs_off_the_loop():
    class Blocking:
        def __init__(self, function):
            functools.update_wrapper(self, function)

        def __call__(self, **arguments):
            return asyncio.run(self.__wrapped__(**arguments))

    @Blocking
    async def double(n: int) -> int:
        return 2 * n

    assert (await call(double, n=2)).value == (await call(partial(double, n=2))).value == 4


async def test_a_static_method_may_have_a_parameter_named_cls():
    class School:
        @staticmethod
        def size(cls: str) -> int:
            return len(cls)

    for handler in (School.size, vars(School)["size"]):
        assert (await call(handler, cls="4b")).value == 2


class Tree(TypedDict):
    size: int
    children: NotRequired[list["Tree"]]


@dataclass
class Garden:
    trees: list[Tree]


async def test_typed_dicts_work_at_any_depth():
    def first(garden: Garden) -> Tree:
        return garden.trees[0]

    tree = {"size": 1, "children": [{"size": 2}]}
    assert (await call(first, garden={"trees": [tree]})).value == tree
    with pytest.raises(ToolError, match="size"):
        await call(first, garden={"trees": [{"size": 1, "children": [{}]}]})


@pytest.mark.parametrize("hint", [Context, Context[str], Context[str] | None, "Context[str] | None"])
async def test_a_context_is_filled_in_however_it_is_hinted(hint):
    def tool(context: hint):
        return context.state

    assert described(tool)[1] == {}
    assert (await call(tool)).text == "state"


@dataclass(frozen=True)
class Box:
    item: Any


class Blob(BaseModel):
    item: bytes


class Encoded(BaseModel):
    item: Base64Bytes


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        ({"item": b"\xfb\xffPNG"}, dict[str, bytes]),
        (Box(b"\xfb\xffPNG"), Box),
        (Blob(item=b"\xfb\xffPNG"), Blob),
        (Encoded(item=b"+/9QTkc="), Encoded),
    ],
)
async def test_nested_bytes_are_base64(value, hint):
    for each in (hint, Any):
        assert (await returned(value, each))["item"].strip() == "+/9QTkc="


class Counted(BaseModel):
    item: bytes

    @pydantic.computed_field
    def size(self) -> int:
        return len(self.item)


class Measured(BaseModel):
    item: bytes

    @pydantic.model_serializer
    def size(self) -> int:
        return len(self.item)


class Mixed(BaseModel):
    counted: Counted
    measured: Measured
    item: bytes


async def test_a_class_that_writes_itself_leaves_its_neighbours_bytes_base64():
    fields = {"counted": Counted(item=b"a"), "measured": Measured(item=b"a"), "item": b"a"}
    expected = {"counted": {"item": "a", "size": 1}, "measured": 1, "item": "YQ=="}
    assert await returned(Mixed(**fields)) == await returned(Mixed(**fields), Mixed) == expected
    assert await returned(tuple(fields.values()), tuple[Counted, Measured, bytes]) == list(expected.values())


async def test_a_serializer_in_the_hint_gets_the_original_value():
    assert await returned([b"a"], list[Annotated[bytes, pydantic.PlainSerializer(lambda b: b.hex())]]) == [
        "61"
    ]
    sized = Annotated[Blob, pydantic.PlainSerializer(lambda blob: len(blob.item), return_type=int)]
    assert await returned([Blob(item=b"a")], list[sized]) == [1]


class Node(BaseModel):
    item: bytes
    children: list["Node"]
    parent: "Node | None" = Field(None, exclude=True)


@pydantic.dataclasses.dataclass
class DataNode:
    item: bytes
    children: list["DataNode"]
    parent: "DataNode | None" = Field(None, exclude=True)


@pytest.mark.parametrize("kind", [Node, DataNode])
async def test_an_excluded_field_may_point_back(kind):
    root = kind(item=b"a", children=[kind(item=b"b", children=[])])
    root.children[0].parent = root
    expected = {"item": "YQ==", "children": [{"item": "Yg==", "children": []}]}
    assert await returned(root) == await returned(root, kind) == expected


@dataclass
class Loop:
    size: int
    itself: Annotated[Any, Field(exclude=True)] = None


async def test_a_field_that_only_the_hint_excludes_may_point_back():
    loop = Loop(1)
    loop.itself = loop
    assert await returned(loop, Loop) == {"size": 1}


@pytest.mark.parametrize("hint", [Any, dict[str, list[Box]]])
@pytest.mark.parametrize("bad", [object(), math.nan])
async def test_what_cannot_be_written_is_named_by_its_path(bad, hint):
    with pytest.raises(ToolError, match=re.escape("$.rows[1].item")):
        await returned({"rows": [Box(1), Box(bad)]}, hint)


async def test_numpy_values_are_their_json_values():
    np = library("numpy")
    for value, hint, expected in [
        (np.array([1, 2]).sum(), int, 3),
        (np.bool_(True), bool, True),
        (np.array([[1.5, np.nan]]), np.ndarray, [[1.5, None]]),
        (np.array([1]), library("numpy.typing").NDArray[np.int64], [1]),
        ({np.int64(1): np.float64("nan")}, dict[int, float | None], {"1": None}),
        (np.array(["2020-01-02", "NaT"], "M8[ns]"), list, ["2020-01-02T00:00:00", None]),
        (Box(np.longdouble(0.5)), Box, {"item": 0.5}),
        (Decimal("1.10"), Decimal, "1.10"),
    ]:
        assert await returned(value) == await returned(value, hint) == expected


async def test_a_models_own_serializer_gets_the_original_value():
    np = library("numpy")

    class Sample(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        data: np.ndarray

        @field_serializer("data")
        def total(self, data) -> int:
            return int(data.sum())

    sample = Sample(data=np.array([1, 2]))
    assert await returned(sample) == await returned(sample, Sample) == {"data": 3}


async def test_pandas_values_are_their_json_values():
    pd = library("pandas")
    frame = pd.DataFrame({"k": ["a", "b"], "n": [1.5, None], "at": pd.to_datetime(["2020-01-02", None])})
    rows = [{"k": "a", "n": 1.5, "at": "2020-01-02T00:00:00"}, {"k": "b", "n": None, "at": None}]
    for value, hint, expected in [
        (frame, pd.DataFrame, rows),
        (frame.set_index("k"), list[dict[str, Any]], rows),
        (frame.set_index("k", drop=False), list[dict], rows),
        (frame["n"], pd.Series, [1.5, None]),
        (frame[:1].groupby("k").agg({"n": ["sum"]}), list[dict], [{"k": "a", "n,sum": 1.5}]),
        (pd.Series([5, 5, 7]).value_counts(), dict[int, int], {"5": 2, "7": 1}),
        (pd.Series([0, 0, 1]).value_counts(), dict[int, int], {"0": 2, "1": 1}),
        (pd.DataFrame({"n": [1, 2]}).query("n > 1"), list[dict], [{"n": 2}]),
        (frame.groupby("k").size(), dict[str, int], {"a": 1, "b": 1}),
        (pd.Series([1, 2], ["a", "a"]), list, [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
        ([pd.NA, pd.NaT, pd.Timedelta(days=1), pd.Period("2020-01")], list, [None, None, "P1D", "2020-01"]),
        ([pd.Timestamp("2020-01-02", tz="UTC")], list[pd.Timestamp], ["2020-01-02T00:00:00Z"]),
    ]:
        assert await returned(value) == await returned(value, hint) == expected


@pytest.mark.parametrize(("name", "make"), [("polars", "DataFrame"), ("pyarrow", "table")])
async def test_other_tables_are_lists_of_rows(name, make):
    table = getattr(library(name), make)({"n": [1.5, math.nan]})
    assert await returned(table) == await returned(table, type(table)) == [{"n": 1.5}, {"n": None}]
    assert await returned([table["n"], table["n"][0]]) == [[1.5, None], 1.5]


async def test_a_prompt_parses_its_arguments_and_keeps_the_roles_of_dicts():
    plugin = Plugin("test")

    @plugin.prompt
    def add(numbers: list[int], base: Literal[2, 10] = 10, name: str = Field(description="Who.")):
        return [
            {"role": "assistant", "content": f"{name} {sum(numbers)} {base}"},
            {"role": "user", "content": {"type": "text", "text": "Thanks."}},
        ]

    arguments = plugin._catalog.describe().prompts[0].arguments
    assert [each.name for each in arguments if each.required] == ["numbers", "name"]
    async with Harness(plugin) as harness:
        reply = await harness.prompt("add", {"numbers": "[1,2]", "base": "2", "name": "[1]"})
        assert reply.messages == [Message("[1] 3 2", role="assistant"), Message("Thanks.")]
        with pytest.raises(ToolError, match="numbers"):
            await harness.prompt("add", {"numbers": "[1,", "name": "Ada"})


async def test_the_manuals_sqlite_recipe_serves_concurrent_calls():
    manual = (ROOT / "docs/authors/python.md").read_text()
    (recipe,) = (code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "sqlite3" in code)
    names = {"__name__": __name__, "dataclass": dataclass, "Plugin": Plugin, "Context": Context}
    exec(recipe, names)
    async with Harness(names["guestbook"]) as harness:
        replies = await asyncio.gather(*(harness.call("sign", {"name": "Ada"}) for _ in range(20)))
    assert sorted(reply.value for reply in replies) == list(range(1, 21))
