"""What a bridge stores again when the shared store has forgotten it."""

import asyncio
from contextlib import aclosing

import pytest
from msgspec import Raw

from harness import WAIT
from harness.books import state_at
from harness.valkey import Valkey
from plugbridge.state.sessions import UNUSABLE, Record, Stored

ID, OWNER, HOUR = "0" * 32, ("default", "ada"), 3600
SESSION = Stored(Record(*OWNER, "2025-11-25", Raw(b"{}")), [])


@pytest.mark.anyio
@pytest.mark.parametrize("fault", ["emptied", "restarted, and will not say so"])
async def test_an_ended_session_is_ended_again(tmp_path, fault):
    with Valkey(tmp_path, "--rename-command", "INFO", "") as valkey:
        async with aclosing(state_at(valkey.url)) as state, aclosing(state_at(valkey.url)) as other:

            async def has_ended():
                async with asyncio.timeout(WAIT):
                    while await other.sessions.use(ID, OWNER, HOUR) is not UNUSABLE:
                        await asyncio.sleep(0.02)

            state.start()
            await state.peers.settled()
            await state.sessions.save(ID, SESSION, HOUR, 10)
            await state.epochs.current()
            valkey.snapshot()
            await state.sessions.end(ID, OWNER, HOUR)
            # Once the first pass has put it back, only the fault can cause another.
            valkey.command("DEL", f"plugbridge:session:{ID}")
            await has_ended()

            if fault == "emptied":
                valkey.command("FLUSHALL")
            else:
                valkey.restart_from_snapshot()
            await has_ended()
