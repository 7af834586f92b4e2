"""The cases about long calls, and about stopping them and the plugin."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from grpc import StatusCode
from grpc.aio import AioRpcError

from plugbridge.check.findings import Verdict, status_of
from plugbridge.check.subject import Exchange, Subject
from plugbridge.config.plugins import DEFAULT_MAX_CONCURRENCY
from plugbridge.plugins.connections.grpc import codec
from plugbridge.plugins.runners.process import STOP_GRACE

# Long enough for a call to have reached its handler.
UNDER_WAY = 0.5
# How long work may go on once it should have stopped, and how long Describe may take under load.
MAX_WAIT = 2.0
# The deadline of a slow call that the checker means to end itself.
FAR_OFF = 60.0
POLL = 0.05

# Done once the plugin has printed that a call's work ended; None if the sample does not say how it would.
Ended = asyncio.Future[Any] | None


async def deadline(subject: Subject) -> None:
    async with _slow_calls(subject, 1, timeout=2 * UNDER_WAY) as (calls, ended):
        await asyncio.wait(calls.values())
        await _stops_with_its_rpc(subject, next(iter(calls)), ended, "its deadline passed")


async def dropped_rpc(subject: Subject) -> None:
    async with _slow_calls(subject, 1) as (calls, ended):
        for rpc in calls.values():
            rpc.cancel()
        await _stops_with_its_rpc(subject, next(iter(calls)), ended, "its RPC was dropped")


async def _stops_with_its_rpc(subject: Subject, call_id: str, ended: Ended, event: str) -> None:
    if ended:
        going_on = not (await asyncio.wait([ended], timeout=MAX_WAIT))[0]
    else:
        # Cancel stops the work too, so it can be asked only once.
        await asyncio.sleep(MAX_WAIT)
        going_on = await _still_running(subject, call_id)
    if going_on:
        raise Verdict(
            "fail",
            f"The work went on {MAX_WAIT:g} s after {event}",
            "Stop the work when its RPC ends, whether it was dropped or ran out of time.",
        )


async def cancel(subject: Subject) -> None:
    async with _slow_calls(subject, min(2, _capacity(subject))) as (calls, ended):
        (call_id, rpc), *others = calls.items()
        try:
            async with asyncio.timeout(MAX_WAIT):
                while await _still_running(subject, call_id):
                    await asyncio.sleep(POLL)
        except TimeoutError:
            raise Verdict(
                "fail",
                f"The work was still running {MAX_WAIT:g} s after Cancel",
                "Keep running calls by call_id, signal the work on Cancel, and make its waits interruptible.",
            ) from None
        if (await asyncio.wait([rpc, ended or rpc], timeout=MAX_WAIT))[1]:
            raise Verdict(
                "fail",
                "Cancel said that the work had stopped, but it or its RPC went on",
                "Stop the work, end its RPC, and set still_running until the work has ended.",
            )
        if others and (await asyncio.wait([others[0][1]], timeout=POLL))[0]:
            raise Verdict(
                "fail",
                "Cancelling one call ended another",
                "Tell calls apart by call_id: several may share a correlation_id.",
            )


async def describe_under_load(subject: Subject) -> None:
    async with _slow_calls(subject, _capacity(subject)) as (calls, _):
        try:
            await subject.describe(timeout=MAX_WAIT)
        except AioRpcError as error:
            raise Verdict(
                "fail",
                f"With {len(calls)} calls running, Describe got {status_of(error)}",
                "Describe is the health probe. Run tools off the threads or the event loop that answer it, "
                "or set max_concurrency to what the plugin can take.",
            ) from None


async def exit_on_term(subject: Subject) -> None:
    if subject.process is None:
        raise Verdict("skip", "The checker did not launch the plugin")
    if not await subject.process.terminate():
        raise Verdict(
            "fail",
            f"The plugin was still running {STOP_GRACE:g} s after TERM",
            "Exit on TERM, without waiting for open connections: the bridge sends KILL next.",
        )


def _capacity(subject: Subject) -> int:
    return min(subject.manifest.max_concurrency or DEFAULT_MAX_CONCURRENCY, DEFAULT_MAX_CONCURRENCY)


async def _still_running(subject: Subject, call_id: str) -> bool:
    try:
        return await subject.still_running(call_id)
    except AioRpcError as error:
        if error.code() is not StatusCode.UNIMPLEMENTED:
            raise
        raise Verdict(
            "warn",
            "Without Cancel, nothing shows whether the work stopped",
            "Implement Cancel, so that the bridge can tell when a replica is stuck.",
        ) from None


@asynccontextmanager
async def _slow_calls(
    subject: Subject, count: int, timeout: float = FAR_OFF
) -> AsyncIterator[tuple[dict[str, asyncio.Task[Exchange]], Ended]]:
    """Yields calls that are under way, by id, and afterwards stops them as the bridge would."""
    sample = next((sample for sample in subject.samples if sample.slow), None)
    if sample is None:
        raise Verdict("skip", 'No sample is "slow"')
    call = subject.call_for(sample)
    calls = {
        request.call_id: asyncio.create_task(subject.exchange(request, call.target.streaming, timeout))
        for request in (codec.write_request(call) for _ in range(count))
    }
    try:
        if over := (await asyncio.wait(calls.values(), timeout=UNDER_WAY, return_when="FIRST_COMPLETED"))[0]:
            failure = over.pop().result().failure
            raise Verdict(
                "fail",
                f"With {count} running, the slow sample ended at once with {status_of(failure)}",
                "Give a sample that runs 10 s or more, and set max_concurrency to what the plugin can take.",
            )
        yield calls, subject.printed(sample.ended) if sample.ended else None
    finally:
        for rpc in calls.values():
            rpc.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(UNDER_WAY):
                await asyncio.gather(*map(subject.still_running, calls), return_exceptions=True)
