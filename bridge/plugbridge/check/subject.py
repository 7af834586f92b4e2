"""The plugin being checked, reached with none of the bridge's tolerance for its faults."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from grpc.aio import AioRpcError
from msgspec.structs import replace

from plugbridge.catalog import Catalog
from plugbridge.check.findings import Verdict
from plugbridge.check.leaks import Leaks, stand_in
from plugbridge.check.samples import CAPABILITIES, Sample
from plugbridge.config import Config, Limits, PluginConfig
from plugbridge.core import uris
from plugbridge.core.call import Call, Caller, Credentials
from plugbridge.core.errors import CallError
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Outcome
from plugbridge.plugins.connections.grpc.channel import open_channel
from plugbridge.plugins.replica import Blueprint, Replica
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.settings import NeedsSettings, Review
from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub

ID = "checked"
LIMITS = Limits()
CALLER = Caller(correlation_id="plugbridge-check", capabilities=CAPABILITIES, unrestricted=True)
# For an RPC that has no work to do. It is generous, since CI machines are slow and a JVM starts cold.
RPC_TIMEOUT = 10.0
# An RPC fails a moment before the exit that broke it is known.
EXIT_NOTICE = 0.05


@dataclass
class Exchange:
    """All that came back from one call. A unary response stands as a `done`."""

    events: list[pb.InvokeStreamResponse] = field(default_factory=list)
    failure: AioRpcError | None = None


@dataclass
class Run:
    """A sample's one run, which several cases judge."""

    sample: Sample
    outcome: Outcome | CallError
    streams: list[Exchange]


class Subject:
    def __init__(self, config: PluginConfig, replica: Replica, samples: Sequence[Sample]) -> None:
        self.process = replica.runner.process if replica.runner else None
        self.config = config
        self.manifest = replica.manifest
        self.leaks = Leaks()
        if self.process:
            self.process.output.mask = partial(self.leaks.search, "Its output")
        self.samples = samples
        self.runs: list[Run] = []
        self._replica = replica
        self._channel = open_channel(replica.address, LIMITS.result_size, tls=config.channel_tls)
        self.stub = PluginServiceStub(self._channel)
        self.secret = replica.runner.endpoint.secret if replica.runner else ""
        self.metadata = (("plugbridge-secret", self.secret),) if self.secret else ()
        granted = replace(config, credentials=self.manifest.credential_names)
        self._catalog = Catalog(Config(plugins={ID: granted}))
        self._catalog.publish(ID, self.manifest)

    @classmethod
    async def start(cls, config: PluginConfig, samples: Sequence[Sample]) -> Self:
        review = Review(config)
        replica = Replica(Blueprint(ID, config, LIMITS, review=review), *config.addresses[:1])
        try:
            await replica.start()
            return cls(config.with_settings(review.settings) if review.settings else config, replica, samples)
        except BaseException as error:
            output = replica.last_output()
            await replica.close()
            if isinstance(error, StartFailed) and not isinstance(error, NeedsSettings):
                error.quoted += output
            raise

    async def close(self) -> None:
        await self._channel.close()
        await self._replica.close()

    def printed(self, text: str) -> asyncio.Future[None] | None:
        """Done when the plugin next prints the text; None if its output cannot be seen."""
        if self.process is None:
            return None
        seen = asyncio.Future[None]()

        def watch(lines: list[str]) -> None:
            if not seen.done() and any(text in line for line in lines):
                seen.set_result(None)

        self.process.output.watchers.append(watch)
        return seen

    async def crash(self) -> str:
        """How the process ended, if it has."""
        if self.process and (await asyncio.wait([self.process.exited], timeout=EXIT_NOTICE))[0]:
            return f"{self.process.ending}{self._replica.last_output()}"
        return ""

    async def describe(self, known_revision: str = "", timeout: float = RPC_TIMEOUT) -> pb.DescribeResponse:
        request = pb.DescribeRequest(known_revision=known_revision)
        response = await self.stub.Describe(request, timeout=timeout, metadata=self.metadata)
        return response or pb.DescribeResponse()

    async def still_running(self, call_id: str) -> bool:
        request = pb.CancelRequest(
            call_id=call_id, reason=pb.CANCEL_REASON_CLIENT, correlation_id=CALLER.correlation_id
        )
        response = await self.stub.Cancel(request, timeout=RPC_TIMEOUT, metadata=self.metadata)
        return bool(response and response.still_running)

    async def exchange(
        self, request: pb.InvokeRequest, streaming: bool, timeout: float, metadata: Any = None
    ) -> Exchange:
        exchange = await self._exchange(request, streaming, timeout, metadata)
        said = [str(value) for event in exchange.events for _, value in event.done.error.ListFields()]
        if exchange.failure:
            said.append(exchange.failure.details() or "")
        if self.process:
            self.process.withheld.read(said)
        name = request.tool.name or request.resource.uri or request.prompt.name
        self.leaks.search(f"An error of {name}", "\n".join(said))
        return exchange

    async def _exchange(
        self, request: pb.InvokeRequest, streaming: bool, timeout: float, metadata: Any
    ) -> Exchange:
        options: Any = {"timeout": timeout, "metadata": self.metadata if metadata is None else metadata}
        exchange = Exchange()
        try:
            if not streaming:
                response = await self.stub.Invoke(request, **options)
                return Exchange([pb.InvokeStreamResponse(done=response or pb.InvokeResponse())])
            size = 0
            stream = self.stub.InvokeStream(pb.InvokeStreamRequest(call=request), **options)
            try:
                async for event in stream:
                    # An endless stream must not fill memory. Its `done` still counts.
                    if event and (size <= 2 * LIMITS.result_size or event.HasField("done")):
                        exchange.events.append(event)
                        size += event.ByteSize() + 1
            finally:
                stream.cancel()
        except AioRpcError as error:
            exchange.failure = error
        return exchange

    def call_for(self, sample: Sample, **changes: Any) -> Call:
        call = self._call_for(sample, changes)
        names = call.target.credentials
        for name in sample.credentials.keys() - set(names):
            problem = f"A sample gives the credential {name!r}, which {sample.name!r} does not declare"
            raise Verdict("fail", problem, "Declare it, or take it out of the sample.")
        values = {name: sample.credentials.get(name) or stand_in() for name in names}
        for name, value in values.items():
            self.leaks.watch(f"the credential {name!r}", value)
        return replace(call, credentials=Credentials(values)) if values else call

    def _call_for(self, sample: Sample, changes: dict[str, Any]) -> Call:
        if sample.resource:
            uri = uris.publish(ID, sample.resource)
            if found := self._catalog.find("resource", uri):
                return Call(found[0], Json(found[1]), CALLER, uri=uri)
        elif found := self._catalog.find("tool" if sample.tool else "prompt", sample.name):
            return Call(found[0], Json(sample.arguments | changes), CALLER)
        raise Verdict(
            "fail",
            f"A sample names {sample.name!r}, which the bridge would not publish",
            "Use the plugin's own name for it, and mend what the cases above report.",
        )
