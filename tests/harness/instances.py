"""Seeded arguments for a protobuf message, with the values at every edge of what the adapter accepts."""

import random

from google.protobuf.descriptor import FieldDescriptor as Field

_SIGNED, _LONG = [0, 3.0, -(2**31), 2**31 - 1], [0, 3.0, -(2**63), 2**63 - 1, "0", str(-(2**63))]
_FLOATS = [0, 0.5, -1e38, 2**64, "NaN", "Infinity", "-Infinity"]
_SCALARS = {
    Field.CPPTYPE_INT32: _SIGNED,
    Field.CPPTYPE_UINT32: [0, 3.0, 2**32 - 1],
    Field.CPPTYPE_INT64: _LONG,
    Field.CPPTYPE_UINT64: [0, 3.0, 2**64 - 1, "1", str(2**64 - 1)],
    Field.CPPTYPE_FLOAT: _FLOATS,
    Field.CPPTYPE_DOUBLE: [*_FLOATS, -1e308],
    Field.CPPTYPE_BOOL: [True, False],
    Field.CPPTYPE_STRING: ["", "a", "чай ☕", "NaN", "007"],
}
_BYTES = ["", "AA==", "AA", "AAA=", "AAA", "-_8=", "/+8", "true"]
_WELL_KNOWN = {
    "Timestamp": ["2030-01-31T12:00:00Z", "2028-02-29T00:00:00.123456789-05:30"],
    "Duration": ["0s", "-0.5s", "1.000000001s", "99999999999s"],
    "FieldMask": ["", "a_b", "a.bC,d", "A,", "a_1", "*"],
    "Struct": [{}, {"a": {"b": []}}],
    "ListValue": [[], [1, [None]]],
    "Value": [None, True, 1, -2.5, "text", [1, [None]], {"a": {"b": []}}],
    "Any": [{}, {"@type": "type.googleapis.com/google.protobuf.Empty"}],
}
MAX_DEPTH = 4


def instances(message, count, seed):
    chance = random.Random(seed)

    def some(depth):
        return range(chance.randrange(3) if depth < MAX_DEPTH else 0)

    def fields(kind, depth):
        chosen = chance.sample(list(kind.fields), min(2 * len(some(depth)), len(kind.fields)))
        chosen += [field for field in kind.fields if field.is_required]
        one_of_each_group = {field.containing_oneof or field: field for field in chosen}
        return {field.name: whole(field, depth + 1) for field in one_of_each_group.values()}

    def whole(field, depth):
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            keys = [str(each).lower() for each in _SCALARS[key.cpp_type] if not isinstance(each, float)]
            return {chance.choice(keys): item(value, depth) for _ in some(depth)}
        return [item(field, depth) for _ in some(depth)] if field.is_repeated else item(field, depth)

    def item(field, depth):
        if enum := field.enum_type:
            value = chance.choice(enum.values)
            return None if enum.name == "NullValue" else chance.choice([value.name, value.number])
        if not (kind := field.message_type):
            return chance.choice(_BYTES if field.type == Field.TYPE_BYTES else _SCALARS[field.cpp_type])
        if kind.file.name == "google/protobuf/wrappers.proto":
            return item(kind.fields[0], depth)
        if kind.file.package == "google.protobuf" and kind.name in _WELL_KNOWN:
            return chance.choice(_WELL_KNOWN[kind.name])
        return fields(kind, depth)

    return [fields(message, 0) for _ in range(count)]
