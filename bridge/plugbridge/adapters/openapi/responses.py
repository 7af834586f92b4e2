"""Makes a result of a response. Every result is one object, whatever the service sent."""

from collections.abc import Collection
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec

from plugbridge.adapters.openapi import contents, reading
from plugbridge.adapters.openapi.client import Exchange
from plugbridge.adapters.openapi.headers import shown_headers
from plugbridge.adapters.openapi.hiding import Hider
from plugbridge.adapters.openapi.operation import Operation, Schema
from plugbridge.adapters.openapi.schemas import Schemas
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.openapi.values import is_json
from plugbridge_kit import Audio, Context, File, Image, Result, ToolError

# A stream is cut this long before the call's deadline, so that its result arrives in time.
DEADLINE_MARGIN_SECONDS = 0.5

# With no Content-Length, these may never end, and a part of one is still of use.
_STREAM_TYPES = (
    "text/event-stream",
    "text/plain",
    "application/x-ndjson",
    "application/jsonl",
    "application/json-seq",
    "application/stream+json",
)


def result_schema(operation: Operation, schemas: Schemas) -> Schema:
    """It describes the body of the first success that has JSON, and accepts any body."""
    bodies = (each for by_type in operation.responses.values() for each in by_type.items())
    described = (schemas.output_schema(schema) for kind, schema in bodies if is_json(kind) or kind == "*/*")
    return {
        "type": "object",
        "properties": {
            "status": {"type": "integer"},
            "headers": {"type": "object"},
            "body": next(filter(None, described), {"description": "JSON, text or null."}),
        },
        "required": ["status", "body"],
    }


class Results:
    """For one operation."""

    def __init__(self, declared_headers: Collection[str], settings: Settings, hider: Hider) -> None:
        self._declared = {name.lower() for name in declared_headers}
        self._settings = settings
        self._hider = hider

    async def of(self, response: httpx2.Response, exchange: Exchange, ctx: Context) -> Result[Any]:
        """Raises ToolError or httpx2.RequestError."""
        received = await self._read(response, exchange, ctx)
        # These come before the body, so that they outlast a client that cuts a long result.
        result: dict[str, Any] = {"status": response.status_code}
        if headers := self._headers(response, exchange, ctx):
            result["headers"] = headers
        if exchange.redirects:
            path = exchange.target.partition("?")[0].removeprefix(self._settings.base_path)
            result["redirected_to"] = self._hider.in_words(path, ctx.credentials.values())
        if received.is_late:
            result["incomplete"] = True
        if not received.data:
            return Result(result | {"body": None})
        text = contents.as_text(received.data, response)
        if text is None:
            return _with_file(result, received.data, response)
        if name := contents.file_name(response):
            result["file"] = _described(name, contents.file_type(response, name), received.data)
        text = self._hider.in_body(text)
        body = contents.as_json(text, response)
        if body is None:
            return Result(result | {"body": text})
        return Result(msgspec.Raw(msgspec.json.encode(result | {"body": body})))

    async def _read(self, response: httpx2.Response, exchange: Exchange, ctx: Context) -> reading.Received:
        limit, size = self._settings.response_limit, reading.declared_size(response)
        # These give the size of a body that they do not have.
        is_bodiless = exchange.method == "HEAD" or response.status_code in (204, 304)
        if size and size > limit and not is_bodiless:
            raise _too_large(limit, response)
        seconds = None
        if size is None and contents.media_type(response) in _STREAM_TYPES and ctx.time_remaining:
            seconds = max(ctx.time_remaining - DEADLINE_MARGIN_SECONDS, ctx.time_remaining / 2)
        received = await reading.read(response, limit, seconds)
        if received.is_too_large:
            raise _too_large(limit, response)
        return received

    def _headers(self, response: httpx2.Response, exchange: Exchange, ctx: Context) -> dict[str, str]:
        shown = shown_headers(response, self._declared, self._settings)
        if exchange.method == "HEAD":  # They are all that it is asked for.
            described = "content-type", "content-length"
            shown |= {name: response.headers[name] for name in described if name in response.headers}
        return {name: self._hider.in_words(value, ctx.credentials.values()) for name, value in shown.items()}


def _with_file(result: dict[str, Any], data: bytes, response: httpx2.Response) -> Result[Any]:
    name = contents.file_name(response)
    image_type = contents.image_type(data)
    kind = image_type or contents.file_type(response, name)
    block: Image | Audio | File
    if image_type:
        block = Image(data, kind)
    elif kind.startswith("audio/"):
        block = Audio(data, kind)
    else:
        block = File(data, uri=f"files/{quote(name or 'response')}", mime_type=kind)
    result |= {"file": _described(name, kind, data), "body": None}
    # Blocks take the place of the value's text.
    return Result(result, content=[msgspec.json.encode(result).decode(), block])


def _described(name: str, kind: str, data: bytes) -> dict[str, Any]:
    return {"media_type": kind, "size": len(data)} | ({"name": name} if name else {})


def _too_large(limit: int, response: httpx2.Response) -> ToolError:
    return ToolError(
        f"The service answered HTTP {response.status_code} with more than the limit of {limit:,} bytes.",
        code="too_large",
        suggestion="Ask for less, such as a smaller page.",
        details={"http_status": response.status_code},
    )
