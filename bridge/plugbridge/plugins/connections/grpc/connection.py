"""Describe, Invoke and InvokeStream, on one channel to one replica."""

import asyncio
import itertools
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import grpc
from grpc import StatusCode
from opentelemetry import trace

from plugbridge.core import pauses
from plugbridge.core.call import Call, Caller
from plugbridge.core.errors import CallError, invalid_response, too_large
from plugbridge.core.manifest import Manifest
from plugbridge.core.outcome import Outcome
from plugbridge.plugins.connections import Connection, DescribeFailed, Lost, Setup, unavailable
from plugbridge.plugins.connections.grpc import codec
from plugbridge.plugins.connections.grpc.channel import is_listening, open_channel
from plugbridge.plugins.connections.grpc.codec import ResponseReader, charge
from plugbridge.plugins.connections.grpc.manifests import read_manifest
from plugbridge.plugins.connections.reader import emit
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.runners.process import Process
from plugbridge.telemetry import tracing
from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub

T = TypeVar("T")
Metadata = tuple[tuple[str, str], ...]
Stream = grpc.aio.UnaryStreamCall[bytes, pb.InvokeStreamResponse]
# A unary call, or the task that reads a stream.
Rpc = grpc.aio.UnaryUnaryCall[Any, pb.InvokeResponse] | asyncio.Task[pb.InvokeResponse]

SERVICE = "plugbridge.v1.PluginService"
# OpenTelemetry's conventions have renamed `rpc.system`, and dashboards may use either name.
_RPC_ATTRIBUTES = {"rpc.system": "grpc", "rpc.system.name": "grpc", "rpc.service": SERVICE}
# How long a stream may stay open after `done`.
FINISH_WAIT = 0.1
# How often a starting plugin is tried. It adds half of this to the start, on average.
START_POLL = 0.01
# How long a plugin has to hear of a cancel, and why, before its RPC is dropped.
CANCEL_WAIT = 0.1
# The wait before asking again whether cancelled work has stopped. It doubles from one figure to the other.
FIRST_RECHECK = 0.05
MAX_RECHECK = 1.0
# How long a plugin has to take a running call's new credentials, which is as long as the old ones last.
RENEWAL_WAIT = 30.0

_HINTS = {
    StatusCode.UNIMPLEMENTED: (
        "; it is a gRPC server, but does not serve plugbridge.v1.PluginService; to serve its own methods as "
        'tools, write grpc = "host:port" and include = ["package.Service/*"] in place of address'
    ),
    StatusCode.UNAUTHENTICATED: (
        "; it wants a secret that the bridge does not have, or a token from [identity]"
    ),
}


class _Refused(DescribeFailed):
    def __init__(self, status: StatusCode, detail: str = "", quoted: str = "") -> None:
        reason = f"Describe failed with {status.name}" + (f": {detail}" if detail else "")
        super().__init__(reason, quoted, unreachable=status is StatusCode.UNAVAILABLE)
        self.status = status


class GrpcConnection(Connection):
    def __init__(self, setup: Setup) -> None:
        plugin, config, limits = setup.plugin, setup.config, setup.limits
        self._plugin = plugin
        self._config = config
        self._listener = setup.listener
        self._process = setup.runner.process if setup.runner else None
        self._address = setup.address
        self._span_attributes = _RPC_ATTRIBUTES | tracing.server_at(setup.authority or setup.address)
        secret = setup.runner.endpoint.secret if setup.runner else ""
        largest = max(limits.result_size, limits.stored_result if config.previews else 0)
        try:
            channel = open_channel(self._address, largest, setup.authority, config.channel_tls)
        except OSError as error:
            raise StartFailed(f"cannot use TLS: {error.filename}: {error.strerror}") from None
        self._channel = channel
        self._stub = PluginServiceStub(self._channel)
        # These two take a request that is already serialized.
        self._invoke: grpc.aio.UnaryUnaryMultiCallable[bytes, pb.InvokeResponse] = channel.unary_unary(
            f"/{SERVICE}/Invoke", response_deserializer=pb.InvokeResponse.FromString
        )
        self._invoke_stream: grpc.aio.UnaryStreamMultiCallable[bytes, pb.InvokeStreamResponse] = (
            channel.unary_stream(
                f"/{SERVICE}/InvokeStream", response_deserializer=pb.InvokeStreamResponse.FromString
            )
        )
        self._secret = (("plugbridge-secret", secret),) if secret else ()
        self._sign = None if setup.runner else setup.sign
        self._reader = ResponseReader(plugin, limits)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._running: dict[str, tuple[Rpc, Call]] = {}
        """By call id, the calls whose answers are still wanted."""
        self._finishing: dict[Stream, asyncio.TimerHandle] = {}
        """The streams that have sent `done` and not yet ended."""
        self._described: tuple[pb.DescribeResponse, Manifest] | None = None
        self._describes = itertools.count(1)
        self._newest_describe = 0
        self._closed = False

    async def open(self) -> Manifest:
        try:
            if (process := self._process) is None:
                return await self.describe(self._config.start_timeout)
            process.exited.add_done_callback(lambda _: self._listener.lost(process.ending))
            while True:
                began = time.monotonic()
                try:
                    return await self._first_describe(process)
                except StartFailed:
                    # The plugin gets its time again if the bridge was paused meanwhile.
                    if process.exited.done() or not pauses.since(began):
                        raise
        except _Refused as error:
            hint = _HINTS.get(error.status, "")
            raise StartFailed(f"is not serving at {self._address}: {error}{hint}", error.quoted) from None

    async def _first_describe(self, process: Process) -> Manifest:
        config = self._config
        problem = "it never listened at $PLUGBRIDGE_ADDRESS" + config.start_hint(None)
        with suppress(TimeoutError):
            async with asyncio.timeout(config.start_timeout):
                while not process.exited.done():
                    if is_listening(self._address):
                        problem = "it listens, but does not answer Describe"
                        try:
                            return await self.describe(config.start_timeout)
                        except _Refused as error:
                            if error.status not in (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED):
                                raise
                    await asyncio.wait([process.exited], timeout=START_POLL)
            raise StartFailed(f"{process.ending} before it was ready{config.start_hint(process.exit_code)}")
        raise StartFailed(f"was not ready within {config.start_timeout:g} s (start_timeout): {problem}")

    async def describe(self, timeout: float) -> Manifest:
        known = self._described
        request = pb.DescribeRequest(known_revision=known[0].revision if known else "")
        number = next(self._describes)
        response = await self._describe(request, timeout)
        if known and response.settings_problems:
            # Another process has taken its address. The next start reports what is wrong.
            self._listener.lost("came back with wrong settings")
            raise _Refused(StatusCode.UNAVAILABLE, "it needs settings")
        if not known or not (response == known[0] or response.revision == known[0].revision != ""):
            known = response, await read_manifest(response)
        if number > self._newest_describe:  # A late answer must not undo a later change.
            self._newest_describe, self._described = number, known
        return (self._described or known)[1]

    async def _describe(self, request: pb.DescribeRequest, timeout: float) -> pb.DescribeResponse:
        if self._closed:
            raise _Refused(StatusCode.UNAVAILABLE, "the channel is closed")
        rpc = self._stub.Describe(request, timeout=timeout, metadata=self._proof(None))
        await _end_of(rpc)
        if rpc.cancelled():
            raise _Refused(StatusCode.UNAVAILABLE, "the channel is closed")
        try:
            response = await rpc
        except grpc.aio.AioRpcError as error:
            details = error.details() or ""
            if self._process and (mask := self._process.output.mask):
                details = mask(details)
            # With no connection, the details are gRPC's own account of why.
            if self._closed or self._channel.get_state() is not grpc.ChannelConnectivity.READY:
                raise _Refused(error.code(), details) from None
            raise _Refused(error.code(), quoted=details and f"; it said: {details}") from None
        if response is None:
            raise _Refused(StatusCode.INTERNAL, "the answer is not a DescribeResponse")
        return response

    async def invoke(self, call: Call) -> Outcome:
        """Runs one attempt, under a span made by hand: the stock aio interceptor swallows a unary cancel."""
        call_id, request = codec.write_attempt(call)
        if self._described and len(request) > (limit := self._described[1].max_request_bytes):
            raise too_large("The request", len(request), limit, f"what plugin {self._plugin} accepts")
        if self._closed or self._channel.get_state() is not grpc.ChannelConnectivity.READY:
            await self._until_ready(call)
        method = f"{SERVICE}/InvokeStream" if call.target.streaming else f"{SERVICE}/Invoke"
        attributes = self._span_attributes | {"rpc.method": method}
        span, within = tracing.start(method, call.trace, trace.SpanKind.CLIENT, attributes)
        metadata = (*self._proof(call.caller), *tracing.metadata(within))
        try:
            outcome = await self._outcome(call, await self._exchange(call, call_id, request, metadata, span))
        except BaseException as error:
            if self._closed and isinstance(error, CallError) and error.code == "cancelled":
                # The plugin has obeyed the cancel that `close` sent, which its caller did not ask for.
                tracing.end(span, "unavailable")
                raise unavailable(call, "was stopped during the call") from None
            if isinstance(error, CallError) and error.refused and (sent := self._config.header_credentials):
                error.refused = error.refused._replace(names=sent)  # A service does not say which it refused.
            tracing.end(span, "deadline_exceeded" if call.expired else tracing.outcome_of(error))
            raise
        span.end()
        return outcome

    async def close(self) -> None:
        self._closed = True
        for call_id, (rpc, call) in self._running.items():
            self._spawn(self._cancel(call_id, call, pb.CANCEL_REASON_SHUTDOWN, rpc))
        if self._tasks or self._finishing:
            await asyncio.wait([*self._tasks, *map(_end_of, self._finishing)], timeout=2 * CANCEL_WAIT)
        for task in self._tasks:
            task.cancel()
        await self._channel.close()

    def _proof(self, caller: Caller | None) -> Metadata:
        """How the bridge proves itself to the plugin."""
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

    def _pass_on_credentials(self, call_id: str) -> None:
        if call_id in self._running and not self._closed:
            self._spawn(self._renew(call_id, self._running[call_id][1]))

    async def _renew(self, call_id: str, call: Call) -> None:
        """If the plugin does not take them, its call goes on with the old ones."""
        request = codec.write_renewal(call, call_id)
        with suppress(grpc.aio.AioRpcError):
            await self._stub.Invoke(request, timeout=RENEWAL_WAIT, metadata=self._proof(call.caller))

    def _abandon(self, call_id: str, call: Call, rpc: Rpc) -> None:
        reason = pb.CANCEL_REASON_DEADLINE if call.expired else pb.CANCEL_REASON_CLIENT
        stopped = self._listener.still_running(call)
        self._spawn(self._cancel(call_id, call, reason, rpc)).add_done_callback(lambda _: stopped())

    async def _cancel(self, call_id: str, call: Call, reason: pb.CancelReason.ValueType, rpc: Rpc) -> None:
        """Tells the plugin first, and drops the RPC second. It returns when the work has stopped."""
        request = pb.CancelRequest(call_id=call_id, reason=reason, correlation_id=call.caller.correlation_id)
        excused_until, delay = call.excused_until, FIRST_RECHECK
        try:
            still_running = await self._send_cancel(request, CANCEL_WAIT, if_silent=True)
        finally:
            rpc.cancel()
        while still_running and not self._closed:
            await asyncio.sleep(delay)
            delay = min(2 * delay, MAX_RECHECK)
            # A plugin too busy to answer may well be busy with this, until the call's deadline.
            is_excused = time.monotonic() + MAX_RECHECK < excused_until
            still_running = await self._send_cancel(request, MAX_RECHECK, if_silent=is_excused)

    async def _send_cancel(self, request: pb.CancelRequest, timeout: float, *, if_silent: bool) -> bool:
        """Whether the work goes on."""
        try:
            response = await self._stub.Cancel(request, timeout=timeout, metadata=self._proof(None))
        except grpc.aio.AioRpcError as error:
            # Cancel is optional, so any other failure says nothing against the plugin.
            return if_silent and error.code() is StatusCode.DEADLINE_EXCEEDED
        return bool(response and response.still_running)

    async def _until_ready(self, call: Call) -> None:
        """A call that fails here was never sent, so it is safe to repeat."""
        while not self._closed:
            state = self._channel.get_state(try_to_connect=True)
            if state is grpc.ChannelConnectivity.READY:
                return
            if state in (grpc.ChannelConnectivity.TRANSIENT_FAILURE, grpc.ChannelConnectivity.SHUTDOWN):
                raise unavailable(call, "is down: it refuses connections")
            change = self._spawn(self._channel.wait_for_state_change(state))
            try:
                await _end_of(change)
            finally:
                change.cancel()
        raise unavailable(call, "has just stopped")

    async def _exchange(
        self, call: Call, call_id: str, request: bytes, metadata: Metadata, span: trace.Span
    ) -> pb.InvokeResponse:
        """Cancelling this tells the plugin first and drops the RPC second."""
        rpc: Rpc = (
            self._spawn(self._stream(call, call_id, request, metadata))
            if call.target.streaming
            else self._invoke(request, timeout=call.time_remaining, metadata=metadata)
        )
        call.state.sent = True
        self._running[call_id] = rpc, call
        if call.credentials:
            call.credentials.on_change = partial(self._pass_on_credentials, call_id)
        try:
            await _end_of(rpc)
            if self._closed and rpc.cancelled():
                raise unavailable(call, "was stopped during the call")
            try:
                response = await rpc
            except grpc.aio.AioRpcError as error:
                span.set_attribute("rpc.status_code", error.code().name)
                # gRPC's timer and the plugin's race with the bridge's; either way, the answer is the same.
                raise (TimeoutError() if call.expired else codec.from_status(call, error)) from None
        except (asyncio.CancelledError, TimeoutError):
            span.set_attribute("rpc.status_code", "DEADLINE_EXCEEDED" if call.expired else "CANCELLED")
            self._abandon(call_id, call, rpc)
            raise
        except CallError as error:
            # The bridge broke off a stream, as when a guardrail blocks a chunk, and the work may go on.
            if call.target.streaming and not isinstance(error, Lost):
                self._abandon(call_id, call, rpc)
            raise
        finally:
            del self._running[call_id]
        if response is None:
            raise invalid_response(self._plugin, "sent an answer that is not an InvokeResponse.")
        span.set_attribute("rpc.status_code", "OK")
        return response

    async def _stream(
        self, call: Call, call_id: str, request: bytes, metadata: Metadata
    ) -> pb.InvokeResponse:
        stream = self._invoke_stream(request, timeout=call.time_remaining, metadata=metadata)
        waited = 0.0
        try:
            while isinstance(message := await stream.read(), pb.InvokeStreamResponse):
                if message.HasField("done"):
                    break
                if message.HasField("usage"):
                    charge(call, message.usage)
                elif call_id in self._running and (event := self._reader.event(message)):
                    waited = await emit(call, event, waited)
        except BaseException:
            stream.cancel()
            raise
        self._let_finish(stream)
        if isinstance(message, pb.InvokeStreamResponse):
            return message.done
        if message is None:
            raise invalid_response(self._plugin, "sent an event that is not an InvokeStreamResponse.")
        raise invalid_response(self._plugin, "ended its stream without `done`.")

    async def _outcome(self, call: Call, response: pb.InvokeResponse) -> Outcome:
        call.state.updated_uris = tuple(response.updated_resource_uris)
        if response.HasField("usage"):
            charge(call, response.usage)
        if response.catalog_changed:
            self._listener.catalog_changed()
        return await self._reader.outcome(call, response)

    def _let_finish(self, stream: Stream) -> None:
        """Dropping the RPC right after `done` would make the plugin record a success as cancelled."""
        if not stream.done():
            timer = asyncio.get_running_loop().call_later(FINISH_WAIT, stream.cancel)
            self._finishing[stream] = timer
            stream.add_done_callback(lambda _: self._finishing.pop(stream).cancel())


def _end_of(rpc: grpc.aio.Call | asyncio.Task[Any]) -> asyncio.Future[None]:
    """A future that is done when the RPC is, and that is safe to await.

    Cancelling a task that awaits an RPC directly would drop the RPC before the plugin had been told why.
    It would also raise grpc's own CancelledError, which the MCP SDK takes for a crash.
    """
    ended = asyncio.get_running_loop().create_future()
    rpc.add_done_callback(lambda _: None if ended.done() else ended.set_result(None))
    return ended
