"""The garbage collector pauses for a huge value, and only while it lives."""

import asyncio
import gc

import pytest

from harness import WAIT
from plugbridge import jsontext
from plugbridge.collector import pausing_in_bursts


@pytest.mark.anyio
async def test_the_collector_pauses_until_a_huge_value_is_freed():
    with pausing_in_bursts():
        value = jsontext.decode("[" + "[]," * 200_000 + "1]")
        assert not gc.isenabled()
        del value
        async with asyncio.timeout(WAIT):
            while not gc.isenabled():
                await asyncio.sleep(0.02)
