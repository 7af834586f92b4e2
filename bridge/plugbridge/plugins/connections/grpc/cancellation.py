"""Tells a replica to stop a call, and keeps asking until it says that the work has stopped."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

import grpc

from plugbridge.core.call import Call
from plugbridge.core.concurrency import spawn
from plugbridge.core.fair_table import User
from plugbridge_proto.v1 import plugin_pb2 as pb

# How long a plugin has to hear of a cancel, and why, before its RPC is dropped.
CANCEL_WAIT = 0.1
# The wait before asking again doubles from the first figure to the second.
FIRST_RECHECK = 0.05
MAX_RECHECK = 1.0

# Sends Cancel, with a timeout.
SendCancel = Callable[[pb.CancelRequest, float], Awaitable[pb.CancelResponse | None]]


class Cancelled(NamedTuple):
    """Work that was told to stop, and is not known to have."""

    user: User
    in_background: bool
    deadline: float
    """Its call's deadline, as it was before its client shortened it."""


class Cancellations:
    def __init__(self, plugin: str, send: SendCancel) -> None:
        self.running: dict[str, Cancelled] = {}
        """By call id."""
        self.on_stopped: Callable[[], None] = lambda: None
        self._plugin = plugin
        self._send = send
        self._closed = False
        self._first_asks: set[asyncio.Task[None]] = set()
        self._rechecks: set[asyncio.Task[None]] = set()

    def cancel(
        self,
        call_id: str,
        call: Call,
        reason: pb.CancelReason.ValueType,
        deadline: float,
        drop_rpc: Callable[[], object],
    ) -> None:
        """Returns at once. The plugin is told why first, and the RPC is dropped second."""
        caller = call.caller
        self.running[call_id] = Cancelled(
            (caller.tenant, caller.user), bool(call.target.background), deadline
        )
        cancel = pb.CancelRequest(call_id=call_id, reason=reason, correlation_id=caller.correlation_id)
        self._start(self._ask_first(cancel, drop_rpc), self._first_asks)

    async def close(self) -> None:
        """Lets the cancels that are on their way arrive."""
        self._closed = True
        for task in self._rechecks:
            task.cancel()
        if self._first_asks:
            await asyncio.wait(self._first_asks, timeout=2 * CANCEL_WAIT)

    def _start(self, work: Coroutine[Any, Any, None], group: set[asyncio.Task[None]]) -> None:
        task = spawn(work, f"cancelling a call of plugin {self._plugin}")
        group.add(task)
        task.add_done_callback(group.discard)

    async def _ask_first(self, cancel: pb.CancelRequest, drop_rpc: Callable[[], object]) -> None:
        try:
            still_running = await self._ask(cancel, CANCEL_WAIT)
        finally:
            drop_rpc()
        if still_running is False or self._closed:
            self._stopped(cancel.call_id)
        else:
            self._start(self._recheck(cancel), self._rechecks)

    async def _recheck(self, cancel: pb.CancelRequest) -> None:
        delay = FIRST_RECHECK
        try:
            while True:
                await asyncio.sleep(delay)
                delay = min(2 * delay, MAX_RECHECK)
                still_running = await self._ask(cancel, MAX_RECHECK)
                if still_running is None:
                    # A plugin too busy to answer may well be busy with this, until the call's deadline.
                    work = self.running.get(cancel.call_id)
                    still_running = work is not None and time.monotonic() < work.deadline
                if not still_running:
                    return
        finally:
            self._stopped(cancel.call_id)

    async def _ask(self, cancel: pb.CancelRequest, timeout: float) -> bool | None:
        """Whether the work goes on; None if the plugin did not answer in time."""
        try:
            response = await self._send(cancel, timeout)
        except grpc.aio.AioRpcError as error:
            # Cancel is optional, so any other failure says nothing against the plugin.
            return None if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED else False
        except grpc.aio.UsageError:  # The channel has closed.
            return False
        return bool(response and response.still_running)

    def _stopped(self, call_id: str) -> None:
        self.running.pop(call_id, None)
        self.on_stopped()
