"""The kinds of message and field that are treated apart in JSON."""

import functools
from collections.abc import Iterable
from fnmatch import fnmatchcase

from google.protobuf import duration_pb2, struct_pb2, timestamp_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from plugbridge.adapters.settings import MAX_SHOWN, Unusable

ANY = "google.protobuf.Any"
FIELD_MASK = "google.protobuf.FieldMask"
NULL_VALUE = "google.protobuf.NullValue"
# The library converts these. It needs its own classes, since Node's reflection renames their fields.
LIBRARY_TYPES: dict[str, type[Message]] = {
    "google.protobuf.Timestamp": timestamp_pb2.Timestamp,
    "google.protobuf.Duration": duration_pb2.Duration,
    "google.protobuf.Struct": struct_pb2.Struct,
    "google.protobuf.ListValue": struct_pb2.ListValue,
    "google.protobuf.Value": struct_pb2.Value,
}
BOUNDS = {
    FieldDescriptor.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_UINT32: (0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 2**64 - 1),
}
NON_FINITE = ["NaN", "Infinity", "-Infinity"]
LONG = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)

_WRAPPERS = {
    f"google.protobuf.{name}Value"
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}


def has_own_form(message: Descriptor) -> bool:
    """Whether the mapping writes it as something other than an object of its fields."""
    name = message.full_name
    return name in (ANY, FIELD_MASK) or name in LIBRARY_TYPES or name in _WRAPPERS


def is_wrapper(message: Descriptor) -> bool:
    return message.full_name in _WRAPPERS


def is_map(field: FieldDescriptor) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def key_field(field: FieldDescriptor) -> FieldDescriptor:
    assert field.message_type is not None
    return field.message_type.fields_by_name["key"]


def item_field(field: FieldDescriptor) -> FieldDescriptor:
    """The field that gives the type of each value: a map's `value`, or else the field itself."""
    if field.message_type and is_map(field):
        return field.message_type.fields_by_name["value"]
    return field


def holds_null(field: FieldDescriptor) -> bool:
    """Whether null is a value of this field. For any other field, null means that it is not set."""
    kind = field.message_type or field.enum_type
    return (
        not field.is_repeated and kind is not None and kind.full_name in ("google.protobuf.Value", NULL_VALUE)
    )


@functools.cache
def aliases(message: Descriptor) -> dict[str, FieldDescriptor]:
    """Fields by their JSON names, which are usually camelCase. A field's own name always means that field."""
    return {
        field.json_name: field for field in message.fields if field.json_name not in message.fields_by_name
    }


class TextFields:
    """The `bytes` fields that the operator says hold UTF-8 text."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._patterns = list(patterns)
        self._answers: dict[FieldDescriptor, bool] = {}

    def __contains__(self, field: FieldDescriptor) -> bool:
        if field not in self._answers:
            named = any(fnmatchcase(field.full_name, pattern) for pattern in self._patterns)
            self._answers[field] = named and _holds_bytes(field)
        return self._answers[field]

    def check(self, messages: Iterable[Descriptor]) -> None:
        """With a misspelt pattern, words that happen to be base64 would be stored as other bytes."""
        if not self._patterns:
            return
        names = sorted(_bytes_fields(messages))
        for pattern in self._patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise Unusable(
                    f'"{pattern}" in `text_fields` matches no bytes field of an included method; remove it, '
                    f'or write it like "package.Message.field". '
                    f"The bytes fields include: {', '.join(names[:MAX_SHOWN]) or 'none'}"
                )


def _holds_bytes(field: FieldDescriptor) -> bool:
    """Alone, or as the items of a list or a map, or in a BytesValue."""
    item = item_field(field)
    if item.message_type and is_wrapper(item.message_type):
        item = item.message_type.fields_by_name["value"]
    return item.type == FieldDescriptor.TYPE_BYTES


def _bytes_fields(messages: Iterable[Descriptor]) -> list[str]:
    names = []
    seen = set(messages)
    waiting = list(seen)
    while waiting:
        message = waiting.pop()
        if has_own_form(message):
            continue
        for field in message.fields:
            if _holds_bytes(field):
                names.append(field.full_name)
            inner = item_field(field).message_type
            if inner and inner not in seen:
                seen.add(inner)
                waiting.append(inner)
    return names
