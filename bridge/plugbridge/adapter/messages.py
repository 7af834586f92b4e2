"""Between JSON and messages. It refuses what protobuf's own parser would silently change."""

import functools
from collections.abc import Iterator
from typing import Any

import jsonschema_rs
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, EncodeError
from google.protobuf.wrappers_pb2 import BytesValue

from plugbridge.adapter.descriptors import Descriptors
from plugbridge.adapter.schemas import has_own_form, is_map, request_schema

# Where protobuf's parsers stop, and so most services.
MAX_DEPTH = 100
# Past this, a double skips integers.
MAX_EXACT_INTEGER = 2**53

_ANY = "google.protobuf.Any"
_UNTYPED = ("google.protobuf.Struct", "google.protobuf.ListValue", "google.protobuf.Value")


class Codec:
    def __init__(self, descriptors: Descriptors) -> None:
        self._descriptors = descriptors

    async def parse(self, arguments: dict[str, Any], kind: Descriptor) -> bytes:
        """Encodes arguments that fit `request_schema`, or raises ValueError."""
        value = arguments["value"] if has_own_form(kind) else arguments
        message = message_factory.GetMessageClass(kind)()
        try:
            await self._check(value, kind, "arguments")
            json_format.ParseDict(value, message, descriptor_pool=self._pool, max_recursion_depth=MAX_DEPTH)
            return message.SerializeToString()
        except (json_format.ParseError, EncodeError, OverflowError) as error:
            raise ValueError(str(error)) from None

    async def show(self, data: bytes, kind: Descriptor) -> Any:
        """Decodes a message as JSON, or raises ValueError."""
        try:
            message = message_factory.GetMessageClass(kind).FromString(data)
            if _may_hold_any(kind):
                await self._resolve(message)
            return json_format.MessageToDict(
                message,
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
            )
        except (json_format.Error, DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None

    @property
    def _pool(self) -> Any:
        return self

    def FindMessageTypeByName(self, name: str) -> Descriptor:
        """All that json_format asks of a pool. What `_resolve` could not find, it has wrapped as bytes."""
        return self._descriptors.known(name) or BytesValue.DESCRIPTOR

    async def _check(self, value: Any, kind: Descriptor, path: str) -> None:
        """Looks where a schema cannot: into an Any, and at the numbers of a Struct."""
        if kind.full_name in _UNTYPED:
            if any(abs(number) > MAX_EXACT_INTEGER for number in _integers(value)):
                raise ValueError(f"{path} holds numbers as doubles, which would round an integer this large")
        elif kind.full_name == _ANY and value:
            name = value["@type"].rpartition("/")[2]
            if (held := await self._descriptors.find(name)) is None:
                raise ValueError(f"{path} has a @type that the service does not know")
            fields = {key: item for key, item in value.items() if key != "@type"}
            for where, problem in fit_problems(fields, held):
                raise ValueError(f"{'.'.join([path, *where])}: {problem}")
            await self._check(fields["value"] if has_own_form(held) else fields, held, path)
        elif not has_own_form(kind):
            for name, item in value.items():
                field = kind.fields_by_name[name]
                inner, items = field.message_type, item if field.is_repeated else [item]
                if inner and is_map(field):
                    inner, items = inner.fields_by_name["value"].message_type, item.values()
                if inner:
                    for each in items:
                        await self._check(each, inner, f"{path}.{name}")

    async def _resolve(self, message: Any) -> None:
        """Finds the type of every Any within, and wraps the bytes of one that nobody can describe."""
        if message.DESCRIPTOR.full_name == _ANY and message.ListFields():
            if (held := await self._descriptors.find(message.type_url.rpartition("/")[2])) is None:
                message.value = BytesValue(value=message.value).SerializeToString()
            elif _may_hold_any(held):
                await self._resolve(
                    content := message_factory.GetMessageClass(held).FromString(message.value)
                )
                message.value = content.SerializePartialToString()
            return
        for field, value in message.ListFields():
            if field.message_type and _may_hold_any(field.message_type):
                for each in value.values() if is_map(field) else value if field.is_repeated else [value]:
                    await self._resolve(each)


def fit_problems(fields: dict[str, Any], kind: Descriptor) -> Iterator[tuple[list[str], str]]:
    """The path and the words of each way in which they miss the message's schema. None quotes a value."""
    return (
        (list(map(str, each.instance_path)), each.message) for each in _validator(kind).iter_errors(fields)
    )


@functools.cache
def _validator(kind: Descriptor) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(request_schema(kind, {}), mask="the value")


@functools.cache
def _may_hold_any(kind: Descriptor) -> bool:
    seen, waiting = {kind}, [kind]
    while waiting:
        inner = {field.message_type for field in waiting.pop().fields if field.message_type} - seen
        seen |= inner
        waiting += inner
    return any(each.full_name == _ANY or each.extension_ranges for each in seen)


def _integers(value: Any) -> Iterator[int]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _integers(item)
    elif isinstance(value, int):
        yield value
