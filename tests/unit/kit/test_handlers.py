"""Schemas, arguments, results and errors, through the test harness."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import math
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, ConfigDict, Field

from plugbridge_kit import (
    Annotations,
    Audio,
    Context,
    File,
    Icon,
    Image,
    Link,
    Plugin,
    Result,
    Text,
    ToolError,
)
from plugbridge_kit.testing import Caller, Harness, Progress

pytestmark = pytest.mark.anyio


class Loose(BaseModel):
    anything: Any


@dataclass
class Point:
    x: float
    y: float = 0


class Event(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    score: float = 0


def plugin_of(function, **options):
    plugin = Plugin("test")
    plugin.add_tool("it", function, **options)
    return plugin


def described(function):
    return plugin_of(function)._catalog.describe().tools[0]


def returning(value, hint=Any):
    def tool():
        return value

    tool.__annotations__["return"] = hint
    return tool


async def call(function, arguments=None, **options):
    async with Harness(plugin_of(function, **options)) as harness:
        return await harness.call("it", arguments)


async def failure(function, arguments=None, **options):
    with pytest.raises(ToolError) as raised:
        await call(function, arguments, **options)
    return raised.value


def test_schema_comes_from_hints_and_docstring():
    def find(word: str, limit: Annotated[int, Field(ge=1)] = 5, below: float = math.inf, *, ctx: Context):
        """Find things.

        Args:
            word: What to find.

        Returns:
            The things.
        """

    tool = described(find)
    assert tool.description == "Find things.\n\nReturns:\n    The things."
    assert json.loads(tool.input_schema_json) == {
        "type": "object",
        "properties": {
            "word": {"type": "string", "description": "What to find."},
            "limit": {"type": "integer", "minimum": 1, "default": 5},
            "below": {"type": "number"},
        },
        "required": ["word"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize("hint", [str, str | None, None, Any, Image, list[str | File], bytes, Result])
def test_text_and_content_have_no_output_schema(hint):
    assert not described(returning(None, hint)).output_schema_json


def test_a_generator_has_the_output_schema_of_its_final_result():
    def chunks() -> Iterator[Point]:
        yield Point(1)

    def final() -> Iterator[str | Result[Point]]:
        yield Result(Point(1))

    assert not described(chunks).output_schema_json
    assert json.loads(described(final).output_schema_json)["required"] == ["x"]


async def test_arguments_arrive_as_their_types():
    def move(point: Point, /, events: list[Event], to: Annotated[int, Field(alias="from")]) -> Point:
        assert (events, to) == ([Event(day=date(2020, 1, 2))], 3)
        return point

    reply = await call(move, {"point": {"x": 1}, "events": [{"day": "2020-01-02"}], "from": 3})
    assert reply.value == {"x": 1, "y": 0}
    error = await failure(move, {"point": {"x": "NaN"}, "events": [{}], "from": 3, "typo": 1})
    assert error.code == "invalid_argument"
    assert all(path in error.message for path in ("point.x:", "events.0.day:", "typo:"))


async def test_a_parameter_may_have_any_name():
    def odd(schema: int, json: int, model_config: int, _x: int, title: int, self: int) -> int:
        return schema + json + model_config + _x + title + self

    names = ["schema", "json", "model_config", "_x", "title", "self"]
    assert list(json.loads(described(odd).input_schema_json)["properties"]) == names
    assert (await call(odd, dict.fromkeys(names, 1))).value == 6


async def test_an_explicit_schema_is_checked_and_gives_a_dict():
    def raw(arguments, ctx: Context):
        return arguments

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    assert (await call(raw, {"n": 10**30}, input_schema=schema)).value == {"n": 10**30}
    assert "n: " in (await failure(raw, {"n": "x"}, input_schema=schema)).message


async def test_wrapped_functions_and_callable_objects_work():
    async def add(a: int, b: int) -> int:
        return a + b

    @functools.wraps(add)
    def wrapper(*args, **kwargs):
        return add(*args, **kwargs)

    class Adder:
        async def __call__(self, a: int, b: int) -> int:
            return a + b

    for handler in (wrapper, Adder(), Adder().__call__, functools.partial(add)):
        assert (await call(handler, {"a": 1, "b": "2"})).value == 3
    assert Plugin("test").tool(add) is add


def unresolved(x: Missing): ...  # noqa: F821


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: plugin_of(lambda: None).add_tool("it", lambda: None), "defined twice"),
        (lambda: plugin_of(lambda *args: None), r"\*args has no schema"),
        (lambda: plugin_of(lambda ctx: None), "ctx: Context"),
        (lambda: plugin_of(unresolved), "cannot resolve.*Missing"),
        (lambda: plugin_of(lambda: None, readonly=True), "unknown option readonly"),
        (lambda: plugin_of(lambda: None, timeout="10s"), "number of seconds"),
        (lambda: plugin_of(lambda: None, background="no"), "True or False"),
        (lambda: plugin_of(lambda a, b: None, input_schema={}), "argument dict"),
        (lambda: plugin_of(lambda: None).tool("name"), "name='name'"),
        (lambda: plugin_of(lambda: None).resource(lambda: None), "needs a URI"),
        (lambda: plugin_of(lambda: None).resource("a/{x}")(lambda: None), "no parameter for {x}"),
        (lambda: plugin_of(lambda: None).resource("a")(lambda x: None), "nothing fills"),
        (lambda: plugin_of(lambda: None).resource("{x}{y}")(lambda x, y: None), "some text before"),
        (lambda: plugin_of(lambda: None).resource("a{?q}")(lambda q: None), "give that parameter a default"),
    ],
)
def test_a_mistake_is_reported_at_definition(define, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        define()


async def test_content_arrives_as_returned():
    blocks = ["", Image(b"i"), Audio(b"a"), File(b"f", uri="f", mime_type="a/b"), Link("stats", name="Stats")]
    assert (await call(returning(blocks))).content == blocks
    reply = await call(returning(Result({"n": 1}, content=File("1", uri="n.csv"))))
    assert (reply.value, reply.content) == ({"n": 1}, [File("1", uri="n.csv", mime_type="text/csv")])


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (math.nan, Any),
        (math.inf, float),
        ({"a": [math.nan]}, dict[str, Any]),
        (Point(math.nan), Point),
        (Loose(anything=math.nan), Loose),
        ([Loose(anything={"a": math.inf})], Any),
        (Event(day=date.min, score=math.inf), Event),
        (Event(day=date.min, score=math.inf), Any),
    ],
)
async def test_nan_and_infinity_are_refused(value, hint):
    assert "no NaN" in (await failure(returning(value, hint))).message


async def test_lone_surrogates_are_replaced():
    def fail():
        raise ToolError("a\ud800", details=["\ud800"])

    assert (await call(returning("a\ud800"))).text == "a\ufffd"
    assert (await call(returning(["NaN", "\ud800"], list[str]))).value == ["NaN", "\ufffd"]
    for hint in (dict[str, str], Any):
        [(key, value)] = (await call(returning({"\udcff": "\ud800"}, hint))).value.items()
        assert set(key) == set(value) == {"\ufffd"}
    assert (await failure(fail)).message == "a\ufffd"


async def test_a_tool_error_keeps_every_field_even_from_a_task_group():
    error = ToolError("m", code="c", retryable=True, suggestion="s", retry_after=1.5, details={"a": 1})

    async def fail():
        raise ExceptionGroup("tasks", [error])

    assert vars(await failure(fail)) == vars(error)


async def test_stop_iteration_in_a_thread_is_an_internal_error():
    assert (await failure(lambda: next(iter(())))).code == "internal"


async def test_chunks_are_the_result_unless_one_is_yielded():
    async def mixed(final: bool, ctx: Context):
        yield "a"
        ctx.progress(1, 2, "half")
        yield {"delta": "b"}
        yield Point(1)
        if final:
            yield Result("end")
            yield "never sent"

    reply = await call(mixed, {"final": False})
    assert (reply.text, reply.value) == ("ab", {"chunks": [{"x": 1, "y": 0}]})
    reply = await call(mixed, {"final": True})
    assert (reply.text, reply.chunks) == ("end", ["a", "b", {"x": 1, "y": 0}])
    assert reply.progress == [Progress(1, 2, "half")]


async def test_a_flood_of_progress_is_bounded_and_keeps_the_latest():
    async def busy(ctx: Context):
        for done in range(1001):
            ctx.progress(done)

    progress = (await call(busy)).progress
    assert len(progress) < 100
    assert progress[-1].completed == 1000


async def test_cancel_closes_a_generator_on_the_thread_that_ran_it():
    threads = []

    def endless():
        try:
            while True:
                yield threading.get_ident()
        finally:
            threads.append(threading.get_ident())

    async with Harness(plugin_of(endless)) as harness:
        running = harness.start("it")
        await anext(running)
        assert await running.cancel()
        with pytest.raises(ToolError, match="cancelled"):
            await running.result()
    assert set(running.chunks) == set(threads)


async def test_a_call_cancelled_at_once_never_runs():
    ran = []
    async with Harness(plugin_of(lambda: ran.append(True))) as harness:
        assert await harness.start("it").cancel()
    assert not ran


async def test_the_harness_applies_the_tools_timeout():
    async def forever():
        await asyncio.Event().wait()

    assert (await failure(forever, timeout=0.01)).code == "deadline_exceeded"


@pytest.mark.parametrize(("timeout", "expected"), [(None, 60), (300, 5)])
async def test_a_background_tool_has_an_hour_unless_it_has_a_timeout(timeout, expected):
    def minutes(ctx: Context):
        return math.ceil(ctx.time_remaining / 60)

    async with Harness(plugin_of(minutes, background=True, timeout=timeout)) as harness:
        assert (await harness.call("it")).value == expected


async def test_context_has_the_arguments_as_json_text():
    def echo(price: float, ctx: Context):
        return ctx.arguments_json

    async with Harness(plugin_of(echo)) as harness:
        assert json.loads((await harness.call("it", {"price": 1.5})).text) == {"price": 1.5}


async def test_context_has_the_caller_and_the_state_of_any_lifespan():
    ended = []

    def plain():
        yield "state"
        ended.append(True)

    async def awaited() -> AsyncIterator[str]:
        yield "state"
        ended.append(True)

    def who(ctx: Context):
        assert 0 < ctx.time_remaining <= 60 and ctx.correlation_id and not ctx.cancelled
        return [ctx.tenant_id, ctx.user_id, *ctx.scopes, ctx.session_id, ctx.state]

    caller = Caller(tenant_id="t", user_id="u", scopes=["read"], session_id="s")
    for lifespan in (
        plain,
        awaited,
        contextlib.contextmanager(plain),
        contextlib.asynccontextmanager(awaited),
    ):
        plugin = Plugin("test", lifespan=lifespan)
        plugin.tool(who)
        async with Harness(plugin, caller=caller) as harness:
            assert (await harness.call("who")).value == ["t", "u", "read", "s", "state"]
    assert len(ended) == 4


async def test_resources_and_templates():
    def page(number: int, path: str):
        return [number, path]

    plugin = Plugin("test")
    plugin.resource("text")(lambda: '"as is"')
    plugin.resource("logo", mime_type="image/png")(lambda: b"png")
    plugin.resource("pages/{number}/{+path}")(page)
    async with Harness(plugin) as harness:
        assert (await harness.read("text")).content == ['"as is"']
        assert (await harness.read("logo")).content == [Image(b"png")]
        assert (await harness.read("pages/7/a/b%20c")).value == [7, "a/b c"]
        with pytest.raises(LookupError):
            await harness.read("pages/7")


async def test_the_harness_refuses_a_variable_that_is_unsafe_as_a_path():
    plugin = Plugin("test")
    plugin.resource("files/{name}{?q}", unchecked_variables=["q"])(lambda name, q="": [name, q])
    async with Harness(plugin) as harness:
        assert (await harness.read("files/a?q=../b")).value == ["a", "../b"]
        with pytest.raises(ToolError, match=r'name has a "\.\." segment') as refused:
            await harness.read("files/..%2Fsecret.txt")
    assert refused.value.code == "invalid_argument"


def test_a_mistyped_exemption_is_a_mistake_in_the_definition():
    with pytest.raises(ValueError, match="names nmae, which is not in the URI"):
        Plugin("test").resource("files/{name}", unchecked_variables=["nmae"])(lambda name: name)


async def test_a_reply_shows_annotations_and_meta_as_they_were_returned():
    content = [
        Text("a", annotations=Annotations(audience=["user"], priority=0)),
        Link("b", size=0, icons=[Icon("data:,", sizes=["any"])], meta={"c": 1}),
    ]
    plugin = Plugin("test")
    plugin.resource("search{?q,tag*}", listed=False)(lambda q="", tag=(): [q, tag])
    plugin.add_tool("rich", lambda: Result(content=content, meta={"d": 2}))
    async with Harness(plugin) as harness:
        reply = await harness.call("rich")
        assert (reply.content, reply.meta, reply.text) == (content, {"d": 2}, "a")
        assert (await harness.read("search?tag=a&tag=b")).value == ["", ["a", "b"]]


def test_the_revision_changes_with_the_catalog():
    plugin = plugin_of(lambda: None)
    before = plugin._catalog.describe().revision
    plugin.add_tool("late", lambda: None)
    assert len(plugin._catalog.describe(before).tools) == 2


def test_a_function_that_takes_the_context_can_do_without_streaming():
    plugin = Plugin("p")

    def whoami(ctx: Context) -> str:
        return ctx.user_id

    def count():
        yield "1"

    plugin.add_tool("default", whoami)
    plugin.add_tool("plain", whoami, streaming=False)
    plugin.add_tool("generator", count, streaming=False)
    assert [tool.streaming for tool in plugin._catalog.describe().tools] == [True, False, True]
