"""Between JSON and messages. It refuses what protobuf's own parser would silently change."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import jsonschema_rs
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, EncodeError, Message
from google.protobuf.wrappers_pb2 import BytesValue

from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.schemas import has_own_form, is_map, is_wrapper, request_schema

# Where protobuf's parsers stop, and so most services.
MAX_DEPTH = 100
# Past this, a double skips integers.
MAX_EXACT_INTEGER = 2**53

_ANY = "google.protobuf.Any"
_LONG = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)
_UNTYPED = ("google.protobuf.Struct", "google.protobuf.ListValue", "google.protobuf.Value")


class Codec:
    def __init__(self, descriptors: Descriptors) -> None:
        self._descriptors = descriptors

    async def parse(self, arguments: dict[str, Any], kind: Descriptor) -> Message:
        """Takes arguments that fit `request_schema`, and may yet raise ValueError."""
        message = message_factory.GetMessageClass(kind)()
        try:
            value = await self._prepared(
                arguments["value"] if has_own_form(kind) else arguments, kind, "arguments"
            )
            json_format.ParseDict(value, message, descriptor_pool=self._pool, max_recursion_depth=MAX_DEPTH)
        except (json_format.ParseError, EncodeError, OverflowError) as error:
            raise ValueError(str(error)) from None
        return message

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

    async def _prepared(self, value: Any, kind: Descriptor, path: str) -> Any:
        """The value as json_format wants it. On the way, it looks where a schema cannot."""
        if kind.full_name in _UNTYPED:
            if any(abs(number) > MAX_EXACT_INTEGER for number in _integers(value)):
                raise ValueError(f"{path} holds numbers as doubles, which would round an integer this large")
        elif kind.full_name == _ANY:
            return value and await self._prepared_any(value, path)
        elif kind.full_name == "google.protobuf.FieldMask":
            return re.sub("_([a-z])", lambda letter: letter[1].upper(), value)
        elif is_wrapper(kind):
            return await self._prepared_item(value, kind.fields_by_name["value"], path)
        elif not has_own_form(kind):
            fields = ((kind.fields_by_name[name], item) for name, item in value.items())
            return {_key(f): await self._prepared_field(item, f, f"{path}.{f.name}") for f, item in fields}
        return value

    async def _prepared_any(self, value: dict[str, Any], path: str) -> dict[str, Any]:
        if (held := await self._descriptors.find(value["@type"].rpartition("/")[2])) is None:
            raise ValueError(f"{path} has a @type that the service does not know")
        fields = {key: item for key, item in value.items() if key != "@type"}
        for where, problem in fit_problems(fields, held):
            raise ValueError(f"{'.'.join([path, *where])}: {problem}")
        if has_own_form(held):
            return value | {"value": await self._prepared(fields["value"], held, path)}
        return {"@type": value["@type"], **await self._prepared(fields, held, path)}

    async def _prepared_field(self, value: Any, field: FieldDescriptor, path: str) -> Any:
        if field.message_type and is_map(field):
            inner = field.message_type.fields_by_name["value"]
            return {key: await self._prepared_item(item, inner, path) for key, item in value.items()}
        if field.is_repeated:
            return [await self._prepared_item(item, field, path) for item in value]
        return await self._prepared_item(value, field, path)

    async def _prepared_item(self, value: Any, field: FieldDescriptor, path: str) -> Any:
        if field.message_type:
            return await self._prepared(value, field.message_type, path)
        if field.cpp_type in _LONG and isinstance(value, float) and abs(value) >= MAX_EXACT_INTEGER:
            raise ValueError(
                f"{path} may have been rounded; write it as a string, or with no point or exponent"
            )
        return value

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


@functools.cache
def _key(field: FieldDescriptor) -> str:
    """The parser looks among JSON names first, where a field's own name may stand for another."""
    assert field.containing_type is not None
    others = (each for each in field.containing_type.fields if each.number != field.number)
    return field.json_name if any(each.json_name == field.name for each in others) else field.name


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
