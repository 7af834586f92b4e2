"""A call's payload is freed when the call ends, and does not wait for the cycle collector."""

import gc

import pytest

from plugbridge_kit import Plugin, ToolError
from plugbridge_kit._calls.call import Call
from plugbridge_kit.testing import Harness

pytestmark = pytest.mark.anyio


async def returns(text: str):
    return text


async def refuses(text: str):
    raise ToolError(text)


def refuses_in_a_thread(text: str):
    raise ToolError(text)


def refuses_in_a_stream(text: str):
    yield text
    raise ToolError(text)


async def wants_a_number(text: int):
    return text


@pytest.mark.parametrize(
    "handler", [returns, refuses, refuses_in_a_thread, refuses_in_a_stream, wants_a_number]
)
async def test_an_ended_call_is_not_left_in_a_cycle(handler):
    def calls():
        return sum(type(each) is Call for each in gc.get_objects())

    plugin = Plugin("garbage")
    plugin.add_tool("it", handler)
    gc.collect()
    gc.disable()
    try:
        async with Harness(plugin) as harness:
            before = calls()
            for _ in range(10):
                async for _ in harness.start("it", {"text": "payload"}):
                    pass
            # The last few may still be held by the loop or by an idle thread.
            assert calls() - before <= 3
    finally:
        gc.enable()
