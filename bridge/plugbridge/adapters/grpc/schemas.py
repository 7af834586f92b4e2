"""JSON Schemas for protobuf's JSON mapping, with the fields named as in the proto.

A request's schema is short, because a model pays for it on every turn. It admits JSON names, nulls and
enums' numbers, and leaves the finer rules to the parser.

Messages go under $defs, so a recursive one is exact and a shared one is written once. The bridge
inlines them for clients, and cuts recursion short there.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field

from plugbridge.adapters.grpc import kinds

Schema = dict[str, Any]

_WELL_KNOWN: dict[str, Schema] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "description": "Seconds, as in 1.5s"},
    kinds.FIELD_MASK: {"type": "string", "description": "Paths, as in user.display_name,id"},
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.ListValue": {"type": "array", "items": {}},
    "google.protobuf.Value": {},
    kinds.ANY: {
        "type": "object",
        "properties": {"@type": {"type": "string", "description": "type.googleapis.com/package.Message"}},
    },
}


@dataclass
class Style:
    """What shapes the published schemas, besides the messages themselves."""

    comments: Mapping[str, str]
    text: kinds.TextFields
    depth: int | None = None


def request_schema(message: Descriptor, style: Style, hidden: Collection[str] = ()) -> Schema:
    """Always an object: a message with a form of its own goes under "value", as it does in an Any."""
    writer = _RequestWriter(style)
    if kinds.has_own_form(message):
        root = {"type": "object", "properties": {"value": writer.message(message, 1)}, "required": ["value"]}
    else:
        root = writer.fields(message, 1, hidden)
    return writer.document(root | {"additionalProperties": False})


def response_schema(message: Descriptor, style: Style) -> Schema:
    writer = _Writer(style)
    if kinds.has_own_form(message):
        return writer.document(writer.message(message, 1))
    return writer.document(writer.fields(message, 1))


class _Writer:
    """Writes the shape of a message. It allows for a service that is newer than its descriptors."""

    def __init__(self, style: Style) -> None:
        self._style = style
        self._definitions: dict[str, Schema] = {}
        self._wanted: list[tuple[str, Descriptor, int]] = []

    def document(self, root: Schema) -> Schema:
        while self._wanted:
            name, message, depth = self._wanted.pop()
            if name not in self._definitions:
                self._definitions[name] = self.fields(message, depth)
        return root | {"$defs": self._definitions} if self._definitions else root

    def message(self, message: Descriptor, depth: int, *, text: bool = False) -> Schema:
        name = message.full_name
        if name in _WELL_KNOWN:
            return _WELL_KNOWN[name]
        if kinds.is_wrapper(message):
            return self._scalar(message.fields_by_name["value"], text=text)
        if self._style.depth is not None:
            if depth > self._style.depth:
                return _described({"type": "object"}, self._style.comments.get(name))
            # How much of a message is shown depends on where it stands.
            name = f"{name}.{depth}"
        self._wanted.append((name, message, depth))
        return {"$ref": f"#/$defs/{name}"}

    def fields(self, message: Descriptor, depth: int, hidden: Collection[str] = ()) -> Schema:
        # Setting another member of a hidden field's oneof would clear it.
        left_out = set(hidden)
        for oneof in message.oneofs:
            if any(field.name in hidden for field in oneof.fields):
                left_out.update(field.name for field in oneof.fields)
        shown = [field for field in message.fields if field.name not in left_out]
        schema = {"type": "object", "properties": {field.name: self._field(field, depth) for field in shown}}
        comment = self._style.comments.get(message.full_name)
        return _described(schema, comment) | self._rules(message, shown, depth)

    def _rules(self, message: Descriptor, shown: list[Field], depth: int) -> Schema:
        return {}

    def _field(self, field: Field, depth: int) -> Schema:
        item = kinds.item_field(field)
        text = field in self._style.text
        if item.message_type:
            schema = self.message(item.message_type, depth + 1, text=text)
        else:
            schema = self._scalar(item, text=text)
        if kinds.is_map(field):
            schema = {"type": "object", "additionalProperties": schema}
        elif field.is_repeated:
            schema = {"type": "array", "items": schema}
        notes = self._notes(field)
        if not any(notes):
            return schema
        if "$ref" in schema and field.message_type:
            # A description beside a reference takes the place of the message's own.
            return _described(schema, *notes, self._style.comments.get(field.message_type.full_name))
        return _described(schema, *notes, schema.get("description"))

    def _notes(self, field: Field) -> list[str | None]:
        return [self._style.comments.get(field.full_name)]

    def _scalar(self, field: Field, *, text: bool) -> Schema:
        if field.enum_type:
            return self._enum(field.enum_type)
        if field.type == Field.TYPE_BYTES and not text:
            # Models are seldom shown `contentEncoding`, and many words are valid base64 by chance.
            return {"type": "string", "description": "Encoded as base64."}
        if field.cpp_type == Field.CPPTYPE_STRING:
            return {"type": "string"}
        if field.cpp_type == Field.CPPTYPE_BOOL:
            return {"type": "boolean"}
        if field.cpp_type in kinds.LONG:
            # The mapping quotes these, since many clients would round them.
            return {"anyOf": [{"type": "integer"}, {"type": "string"}]}
        if field.cpp_type in kinds.BOUNDS:
            return {"type": "integer"}
        return {"anyOf": [{"type": "number"}, {"type": "string", "enum": kinds.NON_FINITE}]}

    def _enum(self, enum: EnumDescriptor) -> Schema:
        if enum.full_name == kinds.NULL_VALUE:
            return {"type": "null"}
        names = [value.name for value in enum.values]
        comments = {name: self._style.comments.get(f"{enum.full_name}.{name}") for name in names}
        return _described(
            {"anyOf": [{"type": "string", "enum": names}, {"type": "integer"}]},
            self._style.comments.get(enum.full_name),
            *(f"{name}: {comment}" for name, comment in comments.items() if comment),
        )


class _RequestWriter(_Writer):
    def _rules(self, message: Descriptor, shown: list[Field], depth: int) -> Schema:
        rules: Schema = {}
        aliases = {field.name: alias for alias, field in kinds.aliases(message).items()}
        # A required field with two names could be given under either.
        required = [field.name for field in shown if field.is_required and field.name not in aliases]
        if required:
            rules["required"] = required
        # Only the root is closed, so only the root must list the other names of its fields.
        others = [re.escape(aliases[field.name]) for field in shown if field.name in aliases]
        if depth == 1 and others:
            rules["patternProperties"] = {f"^({'|'.join(others)})$": {}}
        return rules

    def _field(self, field: Field, depth: int) -> Schema:
        schema = super()._field(field, depth)
        # At the root, the bridge itself takes a null for an argument that was not given.
        if depth == 1 or field.is_required or kinds.holds_null(field):
            return schema
        bare = {keyword: value for keyword, value in schema.items() if keyword != "description"}
        nullable = {"anyOf": [*bare.get("anyOf", [bare]), {"type": "null"}]}
        if "$ref" in bare:
            # The message's own comment stays in view, within its branch.
            return _described(nullable, *self._notes(field))
        return _described(nullable, schema.get("description"))

    def _notes(self, field: Field) -> list[str | None]:
        notes = super()._notes(field)
        oneof = field.containing_oneof
        if oneof and len(oneof.fields) > 1:
            notes.append(f"Set at most one field of the group {oneof.name}.")
        return notes


def _described(schema: Schema, *notes: str | None) -> Schema:
    if not any(notes):
        return schema
    return schema | {"description": "\n".join(filter(None, notes))}
