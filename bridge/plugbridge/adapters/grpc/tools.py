"""Makes a tool of each method."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from opentelemetry import propagate

from plugbridge.adapters.grpc import methods, schemas
from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.fixed import fixed_values
from plugbridge.adapters.grpc.messages import Codec
from plugbridge.adapters.grpc.settings import Settings
from plugbridge.adapters.grpc.statuses import tool_error
from plugbridge_kit import Context, Plugin, Result, ToolError

# A parser's complaint may quote a value that is megabytes long.
MAX_PROBLEM_CHARACTERS = 500


def publish(
    plugin: Plugin, chosen: dict[str, MethodDescriptor], descriptors: Descriptors, settings: Settings
) -> None:
    codec, comments = Codec(descriptors), descriptors.comments
    fixed = asyncio.run(
        fixed_values(settings.fixed, {method.input_type for method in chosen.values()}, codec)
    )
    for name, method in chosen.items():
        options: dict[str, Any] = dict(methods.hints(method))
        tool = _Tool(method, fixed[method.input_type], codec, settings.headers, harmless=bool(options))
        if settings.output_schemas and not method.server_streaming:
            options["output_schema"] = schemas.response_schema(method.output_type, comments)
        plugin.add_tool(
            name,
            tool.stream if method.server_streaming else tool.call,
            description=comments.get(method.full_name) or f"Calls {methods.path_of(method)}.",
            input_schema=schemas.request_schema(method.input_type, comments, tool.fixed),
            **options,
        )


@dataclass
class _Tool:
    method: MethodDescriptor
    fixed: dict[str, Any]
    codec: Codec
    headers: list[tuple[str, str]]
    harmless: bool

    async def call(self, arguments: dict[str, Any], ctx: Context) -> Any:
        async with self._rpc(ctx.state.unary_unary, arguments, ctx) as rpc:
            return await self._show(await rpc)

    async def stream(self, arguments: dict[str, Any], ctx: Context) -> AsyncIterator[Any]:
        empty = True
        async with self._rpc(ctx.state.unary_stream, arguments, ctx) as rpc:
            async for response in rpc:
                empty = False
                yield await self._show(response)
        if empty:
            yield Result({"chunks": []})

    @asynccontextmanager
    async def _rpc(self, stub: Any, arguments: dict[str, Any], ctx: Context) -> AsyncIterator[Any]:
        try:
            request = await self.codec.parse(arguments | self.fixed, self.method.input_type)
        except ValueError as error:
            problem = str(error)[:MAX_PROBLEM_CHARACTERS]
            raise ToolError(f"Invalid arguments: {problem}", code="invalid_argument") from None
        await _until_connected(ctx.state)
        trace: dict[str, str] = {}
        propagate.inject(trace)
        rpc = stub(f"/{methods.path_of(self.method)}")(
            request.SerializeToString(), timeout=ctx.time_remaining, metadata=(*self.headers, *trace.items())
        )
        try:
            yield rpc
        except grpc.aio.AioRpcError as error:
            raise await tool_error(error, self.codec, harmless=self.harmless) from None
        finally:
            rpc.cancel()

    async def _show(self, response: bytes) -> Any:
        kind = self.method.output_type
        try:
            return await self.codec.show(response, kind)
        except ValueError as error:
            message = f"The service's answer cannot be shown as a {kind.full_name}: {error}"
            raise ToolError(message[:MAX_PROBLEM_CHARACTERS], code="invalid_response") from None


async def _until_connected(channel: grpc.aio.Channel) -> None:
    """A call that fails here was never sent, so it may be repeated whatever it does."""
    while (state := channel.get_state(try_to_connect=True)) is not grpc.ChannelConnectivity.READY:
        if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            raise ToolError(
                "The service cannot be reached; nothing was sent.", code="unavailable", retryable=True
            )
        await channel.wait_for_state_change(state)
