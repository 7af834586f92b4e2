"""The shortcuts in logging and polling behave as the plain ways would."""

import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugbridge.plugin_edge.wire import polling
from plugbridge_kit._common import logfmt


@settings(derandomize=True, max_examples=300)
@given(
    st.dictionaries(
        st.text('a ="', min_size=1, max_size=2), st.text('aя ="\\\n\u00a0', max_size=3), max_size=3
    )
)
def test_the_quick_way_to_a_log_line_gives_the_same_line(values):
    careful = " ".join(f"{logfmt._key(key)}={logfmt._value(value)}" for key, value in values.items())
    assert logfmt.fields(**values) == careful


@pytest.mark.anyio
async def test_polling_follows_only_a_quick_call_and_ends_by_itself(monkeypatch):
    now, polls = [0.0], []
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(polling, "_CORES", 2)
    poller, poll = polling.Poller(), polling.Poller._poll
    monkeypatch.setattr(polling.Poller, "_poll", lambda *arguments: (polls.append(1), poll(*arguments)))

    async def polls_in_call(seconds):
        polls.clear()
        poller.watch(answer := asyncio.get_running_loop().create_future())
        now[0] += seconds
        for _ in range(10):
            await asyncio.sleep(0)
        answer.set_result(None)
        await asyncio.sleep(0)
        return len(polls)

    first, quick, slow, after_slow = [await polls_in_call(seconds) for seconds in (0, 0, 1, 0)]
    assert (first, slow, after_slow) == (0, 2, 0)
    assert quick > 10
