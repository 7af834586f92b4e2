"""Makes a tool of each method."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.descriptor import Descriptor, MethodDescriptor

from plugbridge.adapters.grpc import kinds, methods, schemas
from plugbridge.adapters.grpc.connection import Connection
from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.requests import InvalidArguments, Parser
from plugbridge.adapters.grpc.responses import Printer, tool_error
from plugbridge.adapters.grpc.settings import Settings
from plugbridge.adapters.settings import MAX_RESPONSE_BYTES, Unusable, credentials_in, filled_headers
from plugbridge.adapters.tracing import trace_headers
from plugbridge_kit import Context, CredentialRefused, Plugin, Result, ToolError

# A parser's complaint may quote a value that is megabytes long.
MAX_PROBLEM_CHARACTERS = 500
# A collected stream is cut this long before the call's deadline, so that its result arrives in time.
DEADLINE_MARGIN_SECONDS = 0.25


def publish(
    plugin: Plugin, chosen: dict[str, MethodDescriptor], descriptors: Descriptors, settings: Settings
) -> None:
    requests = {method.input_type for method in chosen.values()}
    text = kinds.TextFields(settings.text_fields)
    text.check(requests | {method.output_type for method in chosen.values()})
    parser, printer = Parser(descriptors, text), Printer(descriptors, text)
    style = schemas.Style(descriptors.comments, text, settings.schema_depth)
    fixed = asyncio.run(_fixed_values(settings.fixed, requests, parser))
    for name, method in chosen.items():
        options: dict[str, Any] = dict(methods.hints(method))
        tool = _Tool(method, fixed[method.input_type], parser, printer, settings, harmless=bool(options))
        description = descriptors.comments.get(method.full_name) or f"Calls {methods.path_of(method)}."
        handler: Any = tool.call
        if method.server_streaming and settings.collect:
            handler = tool.collect
            limits = settings.collect
            description += f"\nReturns after {limits.messages} messages or {limits.duration:g} s at most."
        elif method.server_streaming:
            handler = tool.stream
        elif settings.output_schemas:
            options["output_schema"] = schemas.response_schema(method.output_type, style)
        plugin.add_tool(
            name,
            handler,
            description=description,
            input_schema=schemas.request_schema(method.input_type, style, tool.fixed),
            credentials=credentials_in(settings.metadata),
            **options,
        )


async def _fixed_values(
    fixed: dict[str, Any], requests: set[Descriptor], parser: Parser
) -> dict[Descriptor, dict[str, Any]]:
    """For each request, the fields that the operator sets and the model never sees."""
    values: dict[Descriptor, dict[str, Any]] = {request: {} for request in requests}
    for name, value in fixed.items():
        having = [each for each in requests if name in each.fields_by_name and not kinds.has_own_form(each)]
        # A misspelt name would leave the real field to the model.
        if not having:
            raise Unusable(f"fixed.{name} is a field of no included request; name it as the proto does")
        for request in having:
            values[request][name] = await parser.fixed_value(name, value, request)
    return values


@dataclass
class _Exchange:
    """One RPC, and whether the service has said anything in it."""

    rpc: Any
    answered: bool = False

    async def read(self) -> bytes | None:
        """The stream's next message, or None at its end."""
        response = await self.rpc.read()
        self.answered = True
        return response if isinstance(response, bytes) else None


@dataclass
class _Tool:
    method: MethodDescriptor
    fixed: dict[str, Any]
    parser: Parser
    printer: Printer
    settings: Settings
    harmless: bool

    async def call(self, arguments: dict[str, Any], ctx: Context) -> Any:
        async with self._exchange(arguments, ctx) as exchange:
            response = await exchange.rpc
            exchange.answered = True
        return await self._show(response)

    async def stream(self, arguments: dict[str, Any], ctx: Context) -> AsyncIterator[Any]:
        empty = True
        async with self._exchange(arguments, ctx) as exchange:
            while (response := await exchange.read()) is not None:
                empty = False
                yield await self._show(response)
        if empty:
            yield Result({"chunks": []})

    async def collect(self, arguments: dict[str, Any], ctx: Context) -> AsyncIterator[Any]:
        """Streams until a limit is reached. The result's `cut` then names that limit."""
        limits = self.settings.collect
        assert limits is not None
        result: dict[str, Any] = {"chunks": []}
        size = 0
        async with self._exchange(arguments, ctx) as exchange:
            seconds = limits.duration
            if ctx.time_remaining is not None:
                # With a short deadline, the whole margin would leave no time to hear from the service.
                margin = min(DEADLINE_MARGIN_SECONDS, ctx.time_remaining / 2)
                seconds = min(seconds, ctx.time_remaining - margin)
            end = asyncio.get_running_loop().time() + seconds
            while len(result["chunks"]) < limits.messages:
                try:
                    async with asyncio.timeout_at(end):
                        response = await exchange.read()
                except TimeoutError:
                    result["cut"] = "duration"
                    break
                if response is None:
                    break
                size += len(response)
                if size > MAX_RESPONSE_BYTES:
                    raise ToolError(
                        "The stream is too large to collect; ask for less.", code="invalid_response"
                    )
                chunk = await self._show(response)
                result["chunks"].append(chunk)
                yield chunk
            else:
                result["cut"] = "messages"
        yield Result(result)

    @asynccontextmanager
    async def _exchange(self, arguments: dict[str, Any], ctx: Context) -> AsyncIterator[_Exchange]:
        try:
            request = await self.parser.parse(arguments | self.fixed, self.method.input_type)
        except InvalidArguments as error:
            problem = str(error)[:MAX_PROBLEM_CHARACTERS]
            raise ToolError(
                f"Invalid arguments: {problem}", code="invalid_argument", may_have_run=False
            ) from None
        trace = trace_headers()
        connection: Connection = ctx.state
        async with connection.channel() as channel:
            # On the wire, a stream of one request is the same as a single request.
            stub: Any = channel.unary_stream if self.method.server_streaming else channel.unary_unary
            rpc = stub(f"/{methods.path_of(self.method)}")(
                request.SerializeToString(),
                timeout=ctx.time_remaining,
                metadata=(
                    *filled_headers(self.settings.metadata, ctx.tenant_id, ctx.user_id, ctx.credentials),
                    *trace.items(),
                ),
            )
            exchange = _Exchange(rpc)
            try:
                yield exchange
            except grpc.aio.AioRpcError as error:
                has_streamed = exchange.answered
                if error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
                    exchange.answered = True
                names = credentials_in(self.settings.metadata)
                if error.code() is grpc.StatusCode.UNAUTHENTICATED and names:
                    # The contract has room for one name. The bridge knows which others were sent with it.
                    raise CredentialRefused(names[0], safe_to_repeat=not has_streamed) from None
                raise await tool_error(error, self.printer, harmless=self.harmless) from None
            finally:
                rpc.cancel()
                if not exchange.answered:
                    connection.retire(channel)

    async def _show(self, response: bytes) -> Any:
        kind = self.method.output_type
        try:
            return await self.printer.show(response, kind)
        except ValueError as error:
            message = f"The service's answer cannot be shown as a {kind.full_name}: {error}"
            raise ToolError(message[:MAX_PROBLEM_CHARACTERS], code="invalid_response") from None
