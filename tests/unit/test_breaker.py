"""What the breaker counts, and for whom."""

import asyncio

import pytest
from msgspec.structs import replace

from plugbridge.config import BreakerConfig
from plugbridge.core.call import Call, Caller, CallState
from plugbridge.core.errors import CallError
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Outcome
from plugbridge.core.target import Target
from plugbridge.layers.breaker import Breakers


class Rig:
    def __init__(self, failures=1, cooldown=60):
        breaker = BreakerConfig(failures=failures, cooldown=cooldown)
        self.target = Target(kind="tool", plugin="p", name="t", own_name="t", timeout=1, breaker=breaker)
        self.breakers = Breakers()

    async def call(
        self, ending=None, tenant="a", user="u", arguments=None, sent=False, queued=False, **fields
    ):
        """How the call ends. `ending` is what the plugin raises, or an event that it awaits."""

        async def deliver(call):
            if isinstance(ending, asyncio.Event):
                await ending.wait()
            elif ending:
                raise ending
            return Outcome()

        try:
            caller = Caller(correlation_id="c", tenant=tenant, user=user)
            call = Call(self.target, Json(arguments or {}), caller, state=CallState(sent, queued), **fields)
            await self.breakers.guard(call, deliver)
        except (CallError, TimeoutError) as error:
            return getattr(error, "code", "timeout")
        return "ok"


BUG = CallError("internal", "", source="plugin")
LATE = {"own_deadline": 0, "sent": True}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("ending", "fields", "counts"),
    [
        (BUG, {}, True),
        (CallError("invalid_response", ""), {}, True),
        (CallError("unavailable", "", incident=object()), {}, True),
        (TimeoutError(), LATE, True),
        (TimeoutError(), {**LATE, "client_deadline": -1}, False),
        (TimeoutError(), {**LATE, "queued": True}, False),
        (TimeoutError(), {**LATE, "sent": False}, False),
        (CallError("unavailable", ""), {}, False),
        (CallError("invalid_response", "", source="plugin"), {}, False),
        (CallError("resource_exhausted", ""), {}, False),
        (CallError("too_large", ""), {}, False),
        (CallError("overloaded", ""), {}, False),
    ],
)
async def test_what_counts_and_for_whom(ending, fields, counts):
    rig = Rig()
    await rig.call(ending, **fields)
    assert await rig.call(tenant="b") == "ok"
    assert await rig.call() == ("circuit_open" if counts else "ok")
    assert await rig.call(user="colleague") == "ok"


@pytest.mark.anyio
async def test_a_tenant_is_shown_once_and_only_while_one_of_its_users_is_shut_out(monkeypatch):
    rig, now = Rig(), [0]
    monkeypatch.setattr("plugbridge.layers.breaker.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    await rig.call(BUG, tenant="b")
    for user in ("ada", "bob"):
        await rig.call(CallError("invalid_response", ""), user=user)
    fault = "invalid_response: the plugin's answer broke the contract."
    assert rig.breakers.open("p") == [{"kind": "tool", "name": "t", "tenant": "a", "fault": fault}]
    now[0] += 61
    assert rig.breakers.open("p") == []


@pytest.mark.anyio
async def test_one_crash_is_one_fault():
    rig, crash = Rig(failures=2), CallError("unavailable", "", incident=object())
    assert [await rig.call(crash) for _ in range(3)] == ["unavailable"] * 3
    await rig.call(CallError("unavailable", "", incident=object()))
    assert await rig.call() == "circuit_open"


@pytest.mark.anyio
async def test_only_faults_in_a_row_count():
    rig = Rig(failures=2)
    assert [await rig.call(each) for each in (BUG, None, BUG, None)] == ["internal", "ok"] * 2


@pytest.mark.anyio
async def test_five_different_mistakes_leave_the_corrected_call_free():
    rig = Rig(failures=5)
    for number in range(5):
        assert await rig.call(BUG, arguments={"path": number}) == "internal"
    assert [await rig.call(arguments={"path": each}) for each in (0, 4, "right")] == [
        *["circuit_open"] * 2,
        "ok",
    ]


@pytest.mark.anyio
async def test_what_is_remembered_for_a_user_is_bounded_and_pushes_out_nobody_elses(monkeypatch):
    monkeypatch.setattr("plugbridge.layers.breaker.MAX_BREAKERS", 16)
    rig = Rig()
    first = rig.target
    await rig.call(BUG, user="colleague")
    for number in range(100):
        await rig.call(BUG, arguments={"n": number})
    assert [await rig.call(BUG, arguments={"n": number}) for number in (99, 0)] == [
        "circuit_open",
        "internal",
    ]
    for number in range(100):
        rig.target = replace(first, name=f"t{number}")
        await rig.call(BUG)
    rig.target = first
    assert await rig.call(arguments={"n": 0}) == "ok"
    assert await rig.call(user="colleague") == "circuit_open"


@pytest.mark.anyio
@pytest.mark.parametrize("fault", [BUG, CallError("invalid_response", "")])
async def test_one_trial_decides(monkeypatch, fault):
    rig, now = Rig(), [0]
    monkeypatch.setattr("plugbridge.layers.breaker.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    await rig.call(fault)
    now[0] += 61
    assert [await rig.call(fault), await rig.call()] == [fault.code, "circuit_open"]
    now[0] += 61
    trial = asyncio.create_task(rig.call(asyncio.Event()))
    await asyncio.sleep(0)
    assert await rig.call() == "circuit_open"
    trial.cancel()
    await asyncio.wait([trial])
    assert [await rig.call(), await rig.call()] == ["ok", "ok"]


@pytest.mark.anyio
async def test_a_background_trial_holds_up_other_calls_for_only_a_minute(monkeypatch):
    rig, now = Rig(), [0]
    rig.target = replace(rig.target, background=True)
    for module in ("layers.breaker", "core.call"):
        monkeypatch.setattr(f"plugbridge.{module}.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    await rig.call(CallError("invalid_response", ""))
    now[0] += 61
    finish = asyncio.Event()
    trial = asyncio.create_task(rig.call(finish, own_deadline=3600))
    await asyncio.sleep(0)
    now[0] += 59
    assert await rig.call() == "circuit_open"
    now[0] += 2
    assert await rig.call() == "ok"
    finish.set()
    assert await trial == "ok"


@pytest.mark.anyio
async def test_the_old_versions_calls_do_not_open_the_new_ones_breaker():
    rig = Rig()
    late = asyncio.create_task(rig.call(asyncio.Event(), **LATE))
    await asyncio.sleep(0)
    rig.breakers.forget("p")
    late.cancel()
    await asyncio.wait([late])
    assert await rig.call() == "ok"
