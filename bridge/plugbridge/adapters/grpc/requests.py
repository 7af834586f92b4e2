"""From JSON to messages. It refuses what protobuf's own parser would silently change."""

import base64
import functools
import json
import math
import re
from contextlib import suppress
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, EnumDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from plugbridge.adapters.grpc import kinds
from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.settings import Unusable

# Where protobuf's parsers stop, and so most services.
MAX_DEPTH = 100
# Past this, a double skips integers.
MAX_EXACT_INTEGER = 2**53
# The largest number that a 32-bit float holds.
MAX_FLOAT = 3.4028234663852886e38

# With one spelling for each number, two keys of a map cannot be the same one.
_WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,19}")
# The library would read more than these patterns allow, and guess at its meaning.
_SPELLINGS = {
    "google.protobuf.Timestamp": (
        r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-][01]\d:[0-5]\d)",
        'must be a time with its zone, such as "2030-01-31T12:00:00Z"',
    ),
    "google.protobuf.Duration": (r"-?\d{1,11}(\.\d{1,9})?s", 'must be a number of seconds, such as "1.5s"'),
    kinds.FIELD_MASK: (r"[\w.,*]*", 'must be paths with commas between them, such as "user.display_name,id"'),
}
_CONTAINERS = {"google.protobuf.Struct": dict, "google.protobuf.ListValue": list}
# What the checks here and protobuf raise for a value. Whoever knows the value's path catches them.
_REFUSALS = (ValueError, OverflowError, json_format.ParseError)
_TYPE_NAMES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}

# The names and indexes that lead to a value, from the root of the arguments.
Path = tuple[str | int, ...]


class InvalidArguments(Exception):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, path)) or '(root)'}: {problem}")


class Parser:
    def __init__(self, descriptors: Descriptors, text: kinds.TextFields) -> None:
        self._descriptors = descriptors
        self._text = text

    async def parse(self, arguments: dict[str, Any], kind: Descriptor) -> Message:
        """Takes any JSON object, and raises InvalidArguments unless it is such a message."""
        return await self._build(arguments, kind, (), 1)

    async def fixed_value(self, name: str, value: Any, request: Descriptor) -> Any:
        """Variables expand only in strings, so an operator's string may stand for a number or a boolean."""
        readings = [value]
        with suppress(TypeError, ValueError):
            # A null would leave the field unset.
            if (parsed := json.loads(value)) is not None:
                readings.append(parsed)
        for reading in readings:
            with suppress(InvalidArguments):
                message = message_factory.GetMessageClass(request)()
                await self._fill_field(message, request.fields_by_name[name], reading, (name,), 1)
                return reading
        raise Unusable(f"fixed.{name} does not fit that field of {request.full_name}; write it as JSON would")

    async def _build(self, value: Any, kind: Descriptor, path: Path, depth: int) -> Message:
        if kinds.has_own_form(kind):
            if value.keys() != {"value"}:
                raise InvalidArguments(path, f'must have the {kind.name} under "value", and nothing else')
            value, path = value["value"], (*path, "value")
        message = message_factory.GetMessageClass(kind)()
        try:
            await self._fill(message, value, path, depth, text=False)
        except _REFUSALS as error:
            raise InvalidArguments(path, str(error)) from None
        return message

    async def _fill(self, message: Any, value: Any, path: Path, depth: int, *, text: bool) -> None:
        if depth > MAX_DEPTH:
            raise InvalidArguments(path[:1], f"is nested too deeply; messages nest up to {MAX_DEPTH} deep")
        kind = message.DESCRIPTOR
        message.SetInParent()
        if kind.full_name in _SPELLINGS:
            pattern, problem = _SPELLINGS[kind.full_name]
            if not (isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII)):
                raise ValueError(problem)
        if kind.full_name == kinds.ANY:
            await self._fill_any(message, value, path, depth)
        elif kind.full_name == kinds.FIELD_MASK:
            message.paths.extend(map(_mask_path, filter(None, value.split(","))))
        elif kind.full_name in kinds.LIBRARY_TYPES:
            message.MergeFromString(_by_library(value, kind, depth))
        elif kinds.is_wrapper(kind):
            message.value = _scalar(value, kind.fields_by_name["value"], text=text)
        else:
            for field, item in _given_fields(_of_type(dict, value), kind, path).items():
                await self._fill_field(message, field, item, (*path, field.name), depth)

    async def _fill_any(self, message: Any, value: Any, path: Path, depth: int) -> None:
        if value == {}:
            return
        if not isinstance(value, dict) or not isinstance(value.get("@type"), str):
            raise ValueError("must be an object with a @type")
        held = await self._descriptors.find(value["@type"].rpartition("/")[2])
        if held is None:
            raise ValueError("has a @type that the service does not know")
        fields = {key: item for key, item in value.items() if key != "@type"}
        content = await self._build(fields, held, path, depth + 1)
        message.type_url = value["@type"]
        message.value = content.SerializeToString()

    async def _fill_field(self, message: Any, field: Field, value: Any, path: Path, depth: int) -> None:
        item_field, text = kinds.item_field(field), field in self._text
        target = getattr(message, field.name)
        where = path
        try:
            if kinds.is_map(field):
                keys = {name: _map_key(name, kinds.key_field(field)) for name in _of_type(dict, value)}
                for name, key in keys.items():
                    where = (*path, name)
                    if item_field.message_type:
                        await self._fill(target[key], value[name], where, depth + 1, text=text)
                    else:
                        target[key] = _scalar(value[name], item_field, text=text)
            elif field.is_repeated:
                for index, item in enumerate(_of_type(list, value)):
                    where = (*path, index)
                    if field.message_type:
                        await self._fill(target.add(), item, where, depth + 1, text=text)
                    else:
                        target.append(_scalar(item, field, text=text))
            elif field.message_type:
                await self._fill(target, value, path, depth + 1, text=text)
            else:
                setattr(message, field.name, _scalar(value, field, text=text))
        except _REFUSALS as error:
            raise InvalidArguments(where, str(error)) from None


def _of_type(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f'the value is not of type "{_TYPE_NAMES[kind]}"')
    return value


def _given_fields(value: dict[str, Any], kind: Descriptor, path: Path) -> dict[Field, Any]:
    """The fields that are set, under either of their names. A null usually means "not set"."""
    given = {}
    for name, item in value.items():
        field = kind.fields_by_name.get(name) or kinds.aliases(kind).get(name)
        if field is None:
            known = ", ".join(kind.fields_by_name) or "none"
            raise InvalidArguments((*path, name), f"is not a field of {kind.name}, whose fields are: {known}")
        if item is None and not kinds.holds_null(field):
            continue
        if field in given:
            raise InvalidArguments((*path, field.name), f"is also given as {field.json_name}; give it once")
        oneof = field.containing_oneof
        if oneof and any(other in given for other in oneof.fields):
            raise ValueError(f"may have only one of {', '.join(each.name for each in oneof.fields)}")
        given[field] = item
    for field in _required(kind):
        if field not in given:
            raise ValueError(f'"{field.name}" is a required property')
    return given


@functools.cache
def _required(kind: Descriptor) -> list[Field]:
    return [field for field in kind.fields if field.is_required]


def _scalar(value: Any, field: Field, *, text: bool) -> Any:
    if field.enum_type:
        return _enum(value, field.enum_type)
    if field.type == Field.TYPE_BYTES:
        return _of_type(str, value).encode() if text else _base64(value)
    if field.cpp_type == Field.CPPTYPE_STRING:
        return _of_type(str, value)
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return _of_type(bool, value)
    if field.cpp_type in kinds.BOUNDS:
        return _integer(value, field.cpp_type, may_be_quoted=field.cpp_type in kinds.LONG)
    if value in kinds.NON_FINITE:
        return float(value)
    is_number = type(value) in (int, float)
    if field.cpp_type == Field.CPPTYPE_FLOAT and not (is_number and abs(value) <= MAX_FLOAT):
        raise ValueError("must be a number that a 32-bit float can hold")
    if not (is_number and math.isfinite(value)):
        raise ValueError("must be a number")
    return float(value)


def _enum(value: Any, enum: EnumDescriptor) -> int:
    if enum.full_name == kinds.NULL_VALUE:
        _of_type(type(None), value)
        return 0
    if isinstance(value, str) and value in enum.values_by_name:
        return enum.values_by_name[value].number
    with suppress(ValueError):
        number = _integer(value, Field.CPPTYPE_INT32, may_be_quoted=False)
        if not enum.is_closed or number in enum.values_by_number:
            return number
    raise ValueError(f"must be one of {', '.join(each.name for each in enum.values)}, or its number")


def _base64(value: Any) -> bytes:
    """Standard or URL-safe, padded or not. The decoder skips stray characters and bits, so encode again."""
    if isinstance(value, str):
        standard = value.replace("-", "+").replace("_", "/")
        with suppress(ValueError):
            data = base64.b64decode(standard + "==")
            padded = base64.b64encode(data).decode()
            if standard in (padded, padded.rstrip("=")):
                return data
    raise ValueError("must be base64")


def _integer(value: Any, kind: int, *, may_be_quoted: bool) -> int:
    if may_be_quoted and isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value):
        value = int(value)
    low, high = kinds.BOUNDS[kind]
    if type(value) not in (int, float) or not low <= value <= high or value != int(value):
        raise ValueError(f"must be a whole number from {low} to {high}")
    if isinstance(value, float) and abs(value) >= MAX_EXACT_INTEGER:
        raise ValueError("may have been rounded; write it as a string, or with no point or exponent")
    return int(value)


def _map_key(name: str, field: Field) -> str | bool | int:
    if field.cpp_type == Field.CPPTYPE_STRING:
        return name
    if field.cpp_type == Field.CPPTYPE_BOOL:
        if name not in ("true", "false"):
            raise ValueError('must have "true" or "false" as its keys')
        return name == "true"
    if not _WHOLE_NUMBER.fullmatch(name):
        raise ValueError("must have whole numbers as its keys")
    return int(name)


def _mask_path(path: str) -> str:
    """The mapping's camelCase becomes snake_case. A path with an underscore is left as it is."""
    if "_" in path:
        return path
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", path)


def _by_library(value: Any, kind: Descriptor, depth: int) -> bytes:
    if kind.full_name in _CONTAINERS:
        _of_type(_CONTAINERS[kind.full_name], value)
    if _would_round(value):
        raise ValueError("holds numbers as doubles, which would round an integer this large")
    message = kinds.LIBRARY_TYPES[kind.full_name]()
    json_format.ParseDict(value, message, max_recursion_depth=MAX_DEPTH - depth + 1)
    return message.SerializeToString()


def _would_round(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_would_round, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > MAX_EXACT_INTEGER
