"""Makes a tool of each operation."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2
import msgspec

from plugbridge.adapters.openapi import errors, methods
from plugbridge.adapters.openapi.arguments import Arguments
from plugbridge.adapters.openapi.client import Client, Exchange
from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.headers import accepted_by, request_headers
from plugbridge.adapters.openapi.hiding import Hider
from plugbridge.adapters.openapi.operation import Operation, Unservable
from plugbridge.adapters.openapi.reserved import api_keys
from plugbridge.adapters.openapi.responses import Results, result_schema
from plugbridge.adapters.openapi.routes import Routes
from plugbridge.adapters.openapi.schemas import Schemas
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.openapi.values import exact_arguments
from plugbridge.adapters.settings import Unusable, credentials_in
from plugbridge_kit import Context, Plugin

# Some model APIs refuse a longer description, and a model pays for it on every turn.
MAX_DESCRIPTION_CHARACTERS = 1024
# A reason may quote the document.
MAX_REASON_CHARACTERS = 500
# The bridge takes a Describe of 64 MiB, or none of it. The rest is for names and for what is left out.
MAX_TOOLS_BYTES = 48 * 1024 * 1024

_NO_ROOM = f"the plugin's tools are past {MAX_TOOLS_BYTES // 2**20} MiB in all; narrow `include`"


def lifespan(settings: Settings) -> Callable[[], AsyncIterator[Client]]:
    """Raises Unusable at once, if no request could be sent."""
    client = Client(settings.base_url, settings.tls)

    async def connect() -> AsyncIterator[Client]:
        try:
            yield client
        finally:
            await client.close()

    return connect


def publish(
    plugin: Plugin, named: dict[str, Operation], document: Document, routes: Routes, settings: Settings
) -> None:
    """The plugin must have been made with `lifespan(settings)`. Raises Unusable."""
    bodies = sum(each.body is not None for each in named.values())
    schemas = Schemas(document, settings.schema_depth, len(named), bodies)
    keys, hider = api_keys(document.root), Hider(settings)
    credentials = credentials_in(settings.headers)
    used: set[str] = set()
    size = 0
    left_out: dict[str, str] = {}
    for name, operation in named.items():
        try:
            if operation.method == "TRACE":
                raise Unservable("the answer to a TRACE would show the model the request's credentials")
            if size > MAX_TOOLS_BYTES:
                raise Unservable(_NO_ROOM)
            schemas.check_room()
            arguments = Arguments(operation, schemas, settings, keys, routes)
            results = Results(operation.response_headers, settings, hider)
            tool = _Tool(operation.method, accepted_by(operation), arguments, results, settings, hider)
            options: dict[str, Any] = methods.hints(operation.method)
            if settings.output_schemas:
                options["output_schema"] = result_schema(operation, schemas)
            options |= {"description": description_of(operation), "input_schema": arguments.schema}
            size += len(msgspec.json.encode(options))
            if size > MAX_TOOLS_BYTES:
                raise Unservable(_NO_ROOM)
            # Streaming would add about 14% to the CPU of a call, in the bridge and here together.
            plugin.add_tool(name, tool.call, credentials=credentials, streaming=False, **options)
            used.update(arguments.fixed_names)
        except Unusable:
            raise
        except Unservable as reason:
            left_out[name] = str(reason)
        except Exception as error:  # A document can be wrong in ways that nobody foresaw.
            left_out[name] = f"its definition cannot be read ({type(error).__name__}: {error})"
    for name, why in left_out.items():
        plugin.leave_out_tool(name, why[:MAX_REASON_CHARACTERS])
    _check_fixed(settings, used, left_out)


def _check_fixed(settings: Settings, used: set[str], left_out: dict[str, str]) -> None:
    """A misspelt name would leave the real parameter to the model."""
    if unused := [name for name in settings.fixed if name not in used]:
        problem = f"fixed.{unused[0]} is a parameter or a body's field of no operation that is served"
        if example := next(iter(left_out), None):
            problem += f" ({example} is left out: {left_out[example][:MAX_REASON_CHARACTERS]})"
        raise Unusable(f"{problem}; name it as the document does")


def description_of(operation: Operation) -> str:
    summary, rest = operation.summary.strip(), operation.description.strip()
    parts = [rest] if rest.startswith(summary.rstrip(".")) else [summary, rest]
    text = "\n\n".join(filter(None, parts)) or f"{operation.method} {operation.path}"
    if operation.deprecated:
        text = f"Deprecated. {text}"
    if len(text) <= MAX_DESCRIPTION_CHARACTERS:
        return text
    return text[: MAX_DESCRIPTION_CHARACTERS - 3].rsplit(" ", 1)[0] + "..."


@dataclass
class _Tool:
    method: str
    accept: str
    arguments: Arguments
    results: Results
    settings: Settings
    hider: Hider

    async def call(self, arguments: dict[str, Any], ctx: Context) -> Any:
        request = self.arguments.request(exact_arguments(ctx.arguments_json))
        headers = request_headers(request, self.accept, self.settings, ctx)
        exchange = Exchange(self.method, self.settings.base_path + request.target, headers, request.body)
        client: Client = ctx.state
        try:
            async with client.open(exchange) as response:
                if not errors.is_failure(response, exchange):
                    return await self.results.of(response, exchange, ctx)
                hide = partial(self.hider.in_words, credentials=ctx.credentials.values())
                credentials = credentials_in(self.settings.headers)
                raise await errors.status_error(response, exchange, credentials, hide)
        except httpx2.RequestError as error:
            raise errors.connection_error(error, exchange) from None
