"""JSON Schemas for protobuf's JSON mapping, with the fields named as in the proto.

Messages go under $defs, so a recursive one is exact and a shared one is written once. The bridge
inlines them for clients, and cuts recursion short there.
"""

from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field

Schema = dict[str, Any]

# The largest number that a 32-bit float holds.
_FLOAT_MAX = 3.4028234663852886e38
_NUMBER: Schema = {"type": ["number", "string"], "pattern": "^(NaN|-?Infinity)$"}
# Standard or URL-safe, padded or not, and with no stray bits in its last character.
_BASE64 = "^(C{4})*(C[AQgw](==)?|C{2}[AEIMQUYcgkosw048]=?)?$".replace("C", r"[\w+/-]")

_BOUNDS = {
    Field.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    Field.CPPTYPE_UINT32: (0, 2**32 - 1),
    Field.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT64: (0, 2**64 - 1),
}
_SCALARS: dict[int, Schema] = {
    Field.CPPTYPE_BOOL: {"type": "boolean"},
    Field.CPPTYPE_STRING: {"type": "string"},
    Field.CPPTYPE_DOUBLE: _NUMBER,
    Field.CPPTYPE_FLOAT: _NUMBER | {"minimum": -_FLOAT_MAX, "maximum": _FLOAT_MAX},
}
_WELL_KNOWN: dict[str, Schema] = {
    "google.protobuf.Timestamp": {
        "type": "string",
        "format": "date-time",
        "pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-][01]\d:[0-5]\d)$",
    },
    "google.protobuf.Duration": {
        "type": "string",
        "pattern": r"^-?\d{1,11}(\.\d{1,9})?s$",
        "examples": ["1.5s"],
    },
    "google.protobuf.FieldMask": {
        "type": "string",
        "pattern": "^([A-Za-z0-9.,*]|_[a-z])*$",
        "examples": ["user.display_name,id"],
    },
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.ListValue": {"type": "array"},
    "google.protobuf.Value": {},
    "google.protobuf.Any": {
        "type": "object",
        "properties": {"@type": {"type": "string", "examples": ["type.googleapis.com/package.Message"]}},
        "anyOf": [{"required": ["@type"]}, {"maxProperties": 0}],
    },
}


def has_own_form(message: Descriptor) -> bool:
    """Whether the mapping writes it as something other than an object of its fields."""
    return message.full_name in _WELL_KNOWN or is_wrapper(message)


def is_wrapper(message: Descriptor) -> bool:
    return message.file.name == "google/protobuf/wrappers.proto"


def is_map(field: Field) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def request_schema(message: Descriptor, comments: Mapping[str, str], hidden: Collection[str] = ()) -> Schema:
    """Always an object: a message with a form of its own goes under "value", as it does in an Any."""
    writer = _Writer(comments, strict=True)
    if not has_own_form(message):
        return writer.document(writer.fields(message, hidden))
    properties = {"value": writer.message(message)}
    return {"type": "object", "properties": properties, "required": ["value"], "additionalProperties": False}


def response_schema(message: Descriptor, comments: Mapping[str, str]) -> Schema:
    writer = _Writer(comments, strict=False)
    return writer.document(writer.message(message) if has_own_form(message) else writer.fields(message))


class _Writer:
    def __init__(self, comments: Mapping[str, str], *, strict: bool) -> None:
        """What is not `strict` allows for a service that is newer than its descriptors."""
        self._comments = comments
        self._strict = strict
        self._definitions: dict[str, Schema] = {}
        self._wanted: list[Descriptor] = []

    def document(self, root: Schema) -> Schema:
        while self._wanted:
            if (message := self._wanted.pop()).full_name not in self._definitions:
                self._definitions[message.full_name] = self.fields(message)
        return root | {"$defs": self._definitions} if self._definitions else root

    def message(self, message: Descriptor) -> Schema:
        if message.full_name in _WELL_KNOWN:
            # A Duration of three thousand years can be read, though its pattern does not let one be sent.
            known = _WELL_KNOWN[message.full_name]
            return known if self._strict else {key: known[key] for key in known if key in ("type", "format")}
        if is_wrapper(message):
            return self._single(message.fields_by_name["value"])
        self._wanted.append(message)
        return {"$ref": f"#/$defs/{message.full_name}"}

    def fields(self, message: Descriptor, hidden: Collection[str] = ()) -> Schema:
        groups = {oneof.name: [field.name for field in oneof.fields] for oneof in message.oneofs}
        # Setting another member of a hidden field's oneof would clear it.
        hidden = {*hidden, *(name for names in groups.values() if set(names) & set(hidden) for name in names)}
        shown = [field for field in message.fields if field.name not in hidden]
        schema: Schema = {"type": "object", "properties": {field.name: self._field(field) for field in shown}}
        if comment := self._comments.get(message.full_name):
            schema["description"] = comment
        if not self._strict:
            return schema
        if required := [field.name for field in shown if field.is_required]:
            schema["required"] = required
        if rules := [
            _at_most_one(names) for names in groups.values() if names[1:] and names[0] not in hidden
        ]:
            schema["allOf"] = rules
        return schema | {"additionalProperties": False}

    def _field(self, field: Field) -> Schema:
        if field.message_type and is_map(field):
            key, value = (field.message_type.fields_by_name[name] for name in ("key", "value"))
            schema: Schema = {"type": "object", "additionalProperties": self._single(value)}
            if key.cpp_type in _BOUNDS:
                schema["propertyNames"] = _quoted_integer(key.cpp_type)
            elif key.cpp_type == Field.CPPTYPE_BOOL:
                schema["propertyNames"] = {"enum": ["true", "false"]}
        else:
            schema = (
                {"type": "array", "items": self._single(field)} if field.is_repeated else self._single(field)
            )
        notes = [self._comments.get(field.full_name), schema.get("description")]
        if self._strict and (oneof := field.containing_oneof) and len(oneof.fields) > 1:
            notes.append(f"Set at most one field of the group {oneof.name}.")
        return schema | {"description": "\n".join(filter(None, notes))} if any(notes) else schema

    def _single(self, field: Field) -> Schema:
        if field.message_type:
            return self.message(field.message_type)
        if field.enum_type:
            return self._enum(field.enum_type)
        if field.type == Field.TYPE_BYTES:
            return {"type": "string", "contentEncoding": "base64", "pattern": _BASE64}
        if field.cpp_type in (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64):
            # The mapping quotes these, since many clients would round them.
            return {"type": ["integer", "string"]} | _quoted_integer(field.cpp_type)
        if field.cpp_type in _BOUNDS:
            low, high = _BOUNDS[field.cpp_type]
            return {"type": "integer", "minimum": low, "maximum": high}
        # Printed in its fewest digits, the largest float reads as a little more than it is.
        return _SCALARS[field.cpp_type] if self._strict or field.cpp_type != Field.CPPTYPE_FLOAT else _NUMBER

    def _enum(self, enum: EnumDescriptor) -> Schema:
        if enum.full_name == "google.protobuf.NullValue":
            return {"type": "null"}
        names = [value.name for value in enum.values]
        schema: Schema = {"type": "string", "enum": names}
        schema = schema if self._strict else {"anyOf": [schema, {"type": "integer"}]}
        notes = [
            f"{name}: {text}" for name in names if (text := self._comments.get(f"{enum.full_name}.{name}"))
        ]
        return schema | {"description": "\n".join(notes)} if notes else schema


def _quoted_integer(kind: int) -> Schema:
    """A pattern that held a string to these very bounds would be four times as long. The parser does it."""
    low, high = _BOUNDS[kind]
    # With one spelling for each number, two keys of a map cannot be the same one.
    return {
        "pattern": rf"^(0|{'-?' if low else ''}[1-9]\d{{0,{len(str(high)) - 1}}})$",
        "minimum": low,
        "maximum": high,
    }


def _at_most_one(names: list[str]) -> Schema:
    return {"oneOf": [*({"required": [name]} for name in names), {"propertyNames": {"not": {"enum": names}}}]}
