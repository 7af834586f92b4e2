"""What a bridge stores again when the shared store has forgotten it."""

import asyncio
from contextlib import aclosing

import pytest
from msgspec import Raw

from harness import WAIT
from harness.books import state_at
from harness.valkey import Valkey
from plugbridge.state.epochs import POLL_INTERVAL
from plugbridge.state.sessions import UNUSABLE, Record, Stored

ID, OWNER, HOUR = "0" * 32, ("default", "ada"), 3600
SESSION = Stored(Record(*OWNER, "2025-11-25", Raw(b"{}")), [])


@pytest.mark.anyio
async def test_an_ended_session_is_ended_again_after_a_restart_and_costs_nothing_until_then(tmp_path):
    with Valkey(tmp_path, "--rename-command", "INFO", "") as valkey:
        async with aclosing(state_at(valkey.url)) as state, aclosing(state_at(valkey.url)) as other:
            state.start()
            await state.peers.settled()
            await state.sessions.save(ID, SESSION, HOUR, 10)
            valkey.snapshot()
            await state.sessions.end(ID, OWNER, HOUR)
            await asyncio.sleep(2 * POLL_INTERVAL)
            assert not valkey.command("KEYS", "plugbridge:records:*"), "a poll would have left its mark"

            valkey.restart_from_snapshot()
            async with asyncio.timeout(WAIT):
                while await other.sessions.use(ID, OWNER, HOUR) is not UNUSABLE:
                    await asyncio.sleep(0.02)
