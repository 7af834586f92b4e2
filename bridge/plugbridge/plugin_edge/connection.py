"""The four RPCs, on one channel to one replica."""

import asyncio
import itertools
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import grpc
from opentelemetry import trace

from plugbridge import tracing
from plugbridge.calls import Call, Caller, Outcome, discard
from plugbridge.config import Limits
from plugbridge.errors import CallError, invalid_response
from plugbridge.offers import Offer
from plugbridge.plugin_edge import statuses, wire
from plugbridge.plugin_edge.answers import Reader, charge
from plugbridge.plugin_edge.batching import Batcher
from plugbridge.plugin_edge.polling import Poller
from plugbridge.tasks import spawn
from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub

T = TypeVar("T")
# Gives the bridge's token for a plugin and a caller, or nothing if it has no identity.
Sign = Callable[[str, Caller | None], str]
# A unary call, or the task that reads a stream.
Rpc = grpc.aio.UnaryUnaryCall[Any, pb.InvokeResponse] | asyncio.Task[pb.InvokeResponse]

SERVICE = "plugbridge.v1.PluginService"
# A call's span and its attributes, by whether it streams.
_SPANS = [
    (f"{SERVICE}/{method}", {"rpc.system": "grpc", "rpc.service": SERVICE, "rpc.method": method})
    for method in ("Invoke", "InvokeStream")
]
# How long a plugin has to hear of a cancel, and why, before its RPC is dropped.
CANCEL_WAIT = 0.1
# Work that goes on after a cancel keeps its place, so the plugin is asked again until it has stopped.
# The wait doubles from the first figure to the second.
FIRST_RECHECK = 0.05
MAX_RECHECK = 1.0


class DescribeFailed(Exception):
    def __init__(self, status: grpc.StatusCode, detail: str = "", *, plugin_said: str = "") -> None:
        super().__init__(f"Describe failed with {status.name}" + (f": {detail}" if detail else ""))
        self.status = status
        self.quoted = f"; it said: {plugin_said}" if plugin_said else ""
        """The plugin's own words, to follow this error's. They are for the operator alone."""


class Connection:
    def __init__(
        self, plugin: str, channel: grpc.aio.Channel, secret: str, sign: Sign | None, limits: Limits
    ) -> None:
        self._plugin = plugin
        self._channel = channel
        self._stub = PluginServiceStub(self._channel)
        self._secret = (("plugbridge-secret", secret),) if secret else ()
        self._sign = sign
        self._reader = Reader(plugin, limits)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._running: dict[Rpc, pb.InvokeRequest] = {}
        self._described: tuple[pb.DescribeResponse, Offer] | None = None
        self._describes = itertools.count(1)
        self._newest_describe = 0
        self._closed = False
        self._batcher = Batcher()
        self._poller = Poller()
        self._rechecks: set[asyncio.Task[None]] = set()
        self.abandoned: dict[str, float] = {}
        """By call id, the work that was told to stop and is not known to have.

        Each has its call's deadline, as it was before its client shortened it.
        """
        self.on_stopped: Callable[[], None] = lambda: None
        """Called when abandoned work has stopped."""
        self.answers = 0
        """How many calls the plugin has finished."""
        self.catalog_changed = False
        """Whether an answer has asked for a Describe that has not been sent yet."""

    async def describe(self, timeout: float) -> Offer:
        """Gives the very same Offer for as long as nothing changes."""
        known = self._described
        request = pb.DescribeRequest(known_revision=known[0].revision if known else "")
        self.catalog_changed = False
        number = next(self._describes)
        response = await self._apart(self._describe(request, timeout))
        if not known or not (response == known[0] or response.revision == known[0].revision != ""):
            known = response, wire.read_offer(response, known)
        if number > self._newest_describe:  # An answer that was overtaken would undo a change.
            self._newest_describe, self._described = number, known
        return (self._described or known)[1]

    async def _describe(self, request: pb.DescribeRequest, timeout: float) -> pb.DescribeResponse:
        try:
            response = await self._stub.Describe(request, timeout=timeout, metadata=self._credentials(None))
        except grpc.aio.AioRpcError as error:
            # With no connection, the details are gRPC's own account of why.
            if self._channel.get_state() is not grpc.ChannelConnectivity.READY:
                raise DescribeFailed(error.code(), error.details() or "") from None
            raise DescribeFailed(error.code(), plugin_said=error.details() or "") from None
        except grpc.aio.UsageError:
            raise DescribeFailed(grpc.StatusCode.UNAVAILABLE, "the channel is closed") from None
        if response is None:
            raise DescribeFailed(grpc.StatusCode.INTERNAL, "the answer is not a DescribeResponse")
        return response

    async def _apart(self, work: Coroutine[Any, Any, T]) -> T:
        """A call may wait for a Describe, so that too must not meet grpc's own CancelledError."""
        await _end_of(rpc := self._spawn(work))
        if rpc.cancelled():
            raise DescribeFailed(grpc.StatusCode.UNAVAILABLE, "the channel is closed")
        return rpc.result()

    async def invoke(self, call: Call, request: pb.InvokeRequest) -> Outcome:
        """Runs one attempt, under a span made by hand: the stock aio interceptor swallows a unary cancel."""
        if self._running:
            await self._batcher.join()
        if self._closed or self._channel.get_state() is not grpc.ChannelConnectivity.READY:
            await self._until_ready(call)
        name, attributes = _SPANS[call.target.streaming]
        span, within = tracing.start(name, call.trace, trace.SpanKind.CLIENT, attributes)
        metadata = (*self._credentials(call.caller), *tracing.metadata(within))
        try:
            outcome = await self._exchange(call, request, metadata)
        except BaseException as error:
            tracing.end(span, "deadline_exceeded" if call.expired else tracing.outcome_of(error))
            raise
        span.end()
        return outcome

    async def close(self) -> None:
        self._closed = True
        for rpc, request in self._running.items():
            self._abandon(rpc, request, pb.CANCEL_REASON_SHUTDOWN, 0)
        for task in self._rechecks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2 * CANCEL_WAIT)
        await self._channel.close()

    def _credentials(self, caller: Caller | None) -> tuple[tuple[str, str], ...]:
        token = self._sign and self._sign(self._plugin, caller)
        return (("authorization", f"Bearer {token}"),) if token else self._secret

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # How an abandoned RPC ended is of no interest.

    def _abandon(
        self, rpc: Rpc, request: pb.InvokeRequest, reason: pb.CancelReason.ValueType, deadline: float
    ) -> None:
        """The work counts as running from now until the plugin says that it has stopped."""
        self.abandoned[request.call_id] = deadline
        cancel = pb.CancelRequest(
            call_id=request.call_id, reason=reason, correlation_id=request.caller.correlation_id
        )
        self._spawn(self._cancel(rpc, cancel))

    async def _cancel(self, rpc: Rpc, cancel: pb.CancelRequest) -> None:
        try:
            still_running = await self._ask_to_stop(cancel, CANCEL_WAIT)
        finally:
            rpc.cancel()
        if still_running is False or self._closed:
            self._stopped(cancel.call_id)
            return
        task = spawn(self._recheck(cancel), f"following a cancelled call of plugin {self._plugin}")
        self._rechecks.add(task)
        task.add_done_callback(self._rechecks.discard)

    async def _recheck(self, cancel: pb.CancelRequest) -> None:
        delay = FIRST_RECHECK
        try:
            while True:
                await asyncio.sleep(delay)
                delay = min(2 * delay, MAX_RECHECK)
                still_running = await self._ask_to_stop(cancel, MAX_RECHECK)
                if still_running is None:
                    # A plugin too busy to answer may well be busy with this, until the call's deadline.
                    still_running = time.monotonic() < self.abandoned[cancel.call_id]
                if not still_running:
                    return
        finally:
            self._stopped(cancel.call_id)

    async def _ask_to_stop(self, cancel: pb.CancelRequest, timeout: float) -> bool | None:
        """Whether the work goes on; None if the plugin did not answer in time."""
        try:
            response = await self._stub.Cancel(cancel, timeout=timeout, metadata=self._credentials(None))
        except grpc.aio.AioRpcError as error:
            # Cancel is optional, so any other failure says nothing against the plugin.
            return None if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED else False
        return bool(response and response.still_running)

    def _stopped(self, call_id: str) -> None:
        self.abandoned.pop(call_id, None)
        self.on_stopped()

    async def _until_ready(self, call: Call) -> None:
        """A call that fails here was never sent, so it is safe to repeat."""
        while not self._closed:
            state = self._channel.get_state(try_to_connect=True)
            if state is grpc.ChannelConnectivity.READY:
                return
            if state in (grpc.ChannelConnectivity.TRANSIENT_FAILURE, grpc.ChannelConnectivity.SHUTDOWN):
                raise statuses.unavailable(call, "is down: it refuses connections")
            change = self._spawn(self._channel.wait_for_state_change(state))
            try:
                await _end_of(change)
            finally:
                change.cancel()
        raise statuses.unavailable(call, "has just stopped")

    async def _exchange(
        self, call: Call, request: pb.InvokeRequest, metadata: tuple[tuple[str, str], ...]
    ) -> Outcome:
        """Cancelling this tells the plugin first and drops the RPC second."""
        rpc: Rpc = (
            self._spawn(self._stream(call, request, metadata))
            if call.target.streaming
            else self._stub.Invoke(request, timeout=call.time_remaining, metadata=metadata)
        )
        call.sent = True
        self._running[rpc] = request
        try:
            ended = _end_of(rpc)
            if len(self._running) == 1:
                self._poller.watch(ended)
            await ended
            if self._closed and rpc.cancelled():
                raise statuses.unavailable(call, "was stopped during the call")
            try:
                response = await rpc
            except grpc.aio.AioRpcError as error:
                # gRPC's timer and the plugin's race with the bridge's; either way, the answer is the same.
                raise (TimeoutError() if call.expired else statuses.from_status(call, error)) from None
        except (asyncio.CancelledError, TimeoutError):
            call.emit = discard
            reason = pb.CANCEL_REASON_DEADLINE if call.expired else pb.CANCEL_REASON_CLIENT
            self._abandon(rpc, request, reason, call.own_deadline)
            raise
        except CallError as error:
            # The bridge broke off a stream, as when a guardrail blocks a chunk, and the work may go on.
            if call.target.streaming and error.code != "unavailable":
                self._abandon(rpc, request, pb.CANCEL_REASON_CLIENT, call.own_deadline)
            raise
        finally:
            del self._running[rpc]
        if response is None:
            raise invalid_response(self._plugin, "sent an answer that is not an InvokeResponse.")
        return self._outcome(call, response)

    async def _stream(
        self, call: Call, request: pb.InvokeRequest, metadata: tuple[tuple[str, str], ...]
    ) -> pb.InvokeResponse:
        stream = self._stub.InvokeStream(
            pb.InvokeStreamRequest(call=request), timeout=call.time_remaining, metadata=metadata
        )
        try:
            while isinstance(message := await stream.read(), pb.InvokeStreamResponse):
                if message.HasField("done"):
                    break
                if message.HasField("usage"):
                    charge(call, message.usage)
                elif event := self._reader.event(message):
                    call.streamed = True
                    await call.emit(event)
        except BaseException:
            stream.cancel()
            raise
        self._spawn(self._let_finish(stream))
        if isinstance(message, pb.InvokeStreamResponse):
            return message.done
        if message is None:
            raise invalid_response(self._plugin, "sent an event that is not an InvokeStreamResponse.")
        raise invalid_response(self._plugin, "ended its stream without `done`.")

    def _outcome(self, call: Call, response: pb.InvokeResponse) -> Outcome:
        call.updated_uris = response.updated_resource_uris
        if response.HasField("usage"):
            charge(call, response.usage)
        self.answers += 1
        self.catalog_changed |= response.catalog_changed
        return self._reader.outcome(response)

    async def _let_finish(self, stream: grpc.aio.UnaryStreamCall[Any, Any]) -> None:
        """Dropping the RPC right after `done` would make the plugin record a success as cancelled."""
        try:
            async with asyncio.timeout(CANCEL_WAIT):
                await stream.read()
        finally:
            stream.cancel()


def _end_of(rpc: Rpc | asyncio.Task[Any]) -> asyncio.Future[None]:
    """Awaited directly, an RPC is dropped by a cancel, and raises a CancelledError of grpc's own making,
    which the MCP SDK would take for a crash.
    """
    ended = asyncio.get_running_loop().create_future()
    rpc.add_done_callback(lambda _: None if ended.done() else ended.set_result(None))
    return ended
