"""What a service answers: its messages as JSON, and its statuses as a tool's errors."""

import base64
import re
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf import json_format, message_factory, wrappers_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from plugbridge.adapters.grpc import kinds
from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge_kit import ToolError

_DETAILS_KEY = "grpc-status-details-bin"
_RETRYABLE = (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.ABORTED)
# The service may have acted before these came, so they are worth repeating only where that is harmless.
_RETRYABLE_IF_HARMLESS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
# gRPC's libraries report a message over their size limit as RESOURCE_EXHAUSTED, as a service does a spent
# quota. Only the words tell them apart, and the same message would be refused again.
_TOO_LARGE = re.compile(
    r"larger than (configured )?max|message exceeds (the )?maximum|metadata size exceeds", re.IGNORECASE
)
_RETRY_INFO = f"/{error_details_pb2.RetryInfo.DESCRIPTOR.full_name}"


class Printer:
    """Protobuf's own printer loses a whole response to one odd mask or unknown Any."""

    def __init__(self, descriptors: Descriptors, text: kinds.TextFields) -> None:
        self._descriptors = descriptors
        self._text = text

    async def show(self, data: bytes, kind: Descriptor) -> Any:
        """Decodes a message as JSON, or raises ValueError."""
        try:
            return await self._message(message_factory.GetMessageClass(kind).FromString(data))
        except (json_format.Error, DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None

    async def _message(self, message: Any, *, text: bool = False) -> Any:
        kind = message.DESCRIPTOR
        if kind.full_name == kinds.ANY:
            return await self._any(message)
        if kind.full_name == kinds.FIELD_MASK:
            return ",".join(map(_string, message.paths))
        if kind.full_name in kinds.LIBRARY_TYPES:
            standard = kinds.LIBRARY_TYPES[kind.full_name].FromString(message.SerializeToString())
            return json_format.MessageToDict(standard)
        if kinds.is_wrapper(kind):
            return _scalar(message.value, kind.fields_by_name["value"], text=text)
        shown = {}
        for field, value in message.ListFields():
            name = f"[{field.full_name}]" if field.is_extension else field.name
            shown[name] = await self._field(value, field)
        # A model cannot be expected to know that a missing field means zero, false or empty.
        for field in kind.fields:
            if not field.has_presence and field.name not in shown:
                shown[field.name] = await self._field(getattr(message, field.name), field)
        return shown

    async def _any(self, message: Any) -> dict[str, Any]:
        if not message.ListFields():
            return {}
        url = _string(message.type_url)
        held = await self._descriptors.find(url.rpartition("/")[2])
        if held is None:
            return {"@type": url, "value": base64.b64encode(message.value).decode()}
        content = await self.show(message.value, held)
        if kinds.has_own_form(held):
            return {"@type": url, "value": content}
        return {"@type": url, **content}

    async def _field(self, value: Any, field: FieldDescriptor) -> Any:
        text = field in self._text
        if kinds.is_map(field):
            item_field = kinds.item_field(field)
            return {_map_key(key): await self._item(value[key], item_field, text=text) for key in value}
        if field.is_repeated:
            return [await self._item(item, field, text=text) for item in value]
        return await self._item(value, field, text=text)

    async def _item(self, value: Any, field: FieldDescriptor, *, text: bool) -> Any:
        if field.message_type:
            return await self._message(value, text=text)
        return _scalar(value, field, text=text)


def _scalar(value: Any, field: FieldDescriptor, *, text: bool) -> Any:
    if field.enum_type:
        if field.enum_type.full_name == kinds.NULL_VALUE:
            return None
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else value
    if field.type == FieldDescriptor.TYPE_BYTES and not text:
        return base64.b64encode(value).decode()
    if field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        return _string(value)
    if field.cpp_type in kinds.LONG:
        return str(value)
    # The library spells NaN and the infinities, and finds a float's fewest digits.
    if field.cpp_type == FieldDescriptor.CPPTYPE_FLOAT:
        return json_format.MessageToDict(wrappers_pb2.FloatValue(value=value))
    if field.cpp_type == FieldDescriptor.CPPTYPE_DOUBLE:
        return json_format.MessageToDict(wrappers_pb2.DoubleValue(value=value))
    return value


def _string(value: str | bytes) -> str:
    """Proto2 does not check that a string is UTF-8, and the library gives one that is not as bytes."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value


def _map_key(key: str | bytes | int) -> str:
    if isinstance(key, int):
        return str(key).lower()  # A bool is "true" or "false".
    return _string(key)


async def tool_error(error: grpc.aio.AioRpcError, printer: Printer, *, harmless: bool) -> ToolError:
    status, details = error.code(), []
    trailers: Any = error.trailing_metadata() or {}
    # Details that cannot be read must not cost the error its code.
    with suppress(ValueError):
        shown = await printer.show(trailers.get(_DETAILS_KEY) or b"", status_pb2.Status.DESCRIPTOR)
        details = shown["details"]
    delays = [
        float(each["retry_delay"].removesuffix("s"))
        for each in details
        if each.get("@type", "").endswith(_RETRY_INFO) and "retry_delay" in each
    ]
    passing = status in _RETRYABLE or (harmless and status in _RETRYABLE_IF_HARMLESS)
    if status is grpc.StatusCode.RESOURCE_EXHAUSTED and _TOO_LARGE.search(error.details() or ""):
        passing = False
    return ToolError(
        error.details() or f"The service answered {status.name}.",
        code=status.name.lower(),
        retryable=bool(delays) or passing,
        retry_after=max(0, *delays) if delays else None,
        details=details or None,
    )
