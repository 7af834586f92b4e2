"""Turns entries into settings, led by type annotations alone. It knows no key by name."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from msgspec import Struct, structs

from .entry import Entry
from .errors import ConfigError, KeyRuleError, unknown_key
from .fields import Check, Choose, Hint, Parse, resolve_path
from .variables import expand

S = TypeVar("S", bound=Struct)

_KINDS: dict[type, str] = {
    dict: "a table",
    list: "a list",
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
}
_FIXES: dict[type, str] = {
    dict: "write { key = value } or a [section]",
    list: "put it in [brackets]",
    str: "put it in quotes",
}
_BOOLEANS = {"true": True, "false": False}
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def read_table(struct: type[S], entry: Entry, *, hidden: Collection[str] = ()) -> S:
    """Build `struct` from a table. The `hidden` fields are not keys."""
    _require(dict, entry)
    fields = {key: field for key, field in _fields(struct).items() if key not in hidden}
    for key, item in entry.table.items():
        if key not in fields:
            raise item.error(unknown_key(key, fields))
    for key, (field, _) in fields.items():
        if field.required and key not in entry.table:
            raise entry.error(f"the key {key} is missing; add it")
    values = {fields[key][0].name: read(fields[key][1], item) for key, item in entry.table.items()}
    with _blaming(entry):
        return struct(**values)


@contextmanager
def _blaming(entry: Entry) -> Iterator[None]:
    """Turns a broken rule into an error that names the table's file and key."""
    try:
        yield
    except KeyRuleError as error:
        raise entry.table.get(error.key, entry).error(str(error)) from None
    except ValueError as error:
        raise entry.error(str(error)) from None


def read(annotation: Any, entry: Entry, hint: str | None = None) -> Any:
    """Return the value of `entry` as the annotated type, or raise ConfigError."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        if isinstance(entry.value, dict | list):
            return read(dict[str, Any] if isinstance(entry.value, dict) else tuple[Any, ...], entry)
        return _expanded(entry)
    if origin is Annotated:
        return _read_annotated(arguments[0], arguments[1:], entry)
    if origin in (Union, UnionType):
        # TOML has no null, so None is only ever a default. The value's shape picks among the rest.
        options = [option for option in arguments if option is not NoneType]
        shape = type(entry.value) if isinstance(entry.value, dict | list) else None
        return read(next((each for each in options if _shape(each) is shape), options[0]), entry, hint)
    if origin is tuple:
        _require(list, entry, hint)
        return tuple(read(arguments[0], item) for item in entry.value)
    if origin is dict:
        _require(dict, entry, hint)
        return {
            _name(arguments[0], name, item): read(arguments[1], item) for name, item in entry.table.items()
        }
    if origin is Literal:
        if (value := _expanded(entry)) not in arguments:
            raise entry.error("must be " + " or ".join(f'"{each}"' for each in arguments), quote=True)
        return value
    if issubclass(annotation, Struct):
        return read_table(annotation, entry)
    if annotation is Path:
        return _read_annotated(str, (Check(resolve_path),), entry)
    return _read_scalar(annotation, entry, hint)


def _read_annotated(base: Any, marks: tuple[object, ...], entry: Entry) -> Any:
    for mark in marks:
        if isinstance(mark, Choose):
            _require(dict, entry)
            with _blaming(entry):
                base = mark.function(entry.table)
    parse = next((mark.function for mark in marks if isinstance(mark, Parse)), None)
    hint = next((mark.text for mark in marks if isinstance(mark, Hint)), None)
    try:
        value = parse(_expanded(entry)) if parse else read(base, entry, hint)
        return _checked(value, marks, entry)
    except ValueError as error:
        raise entry.error(str(error), quote=True) from None


def _name(annotation: Any, name: str, entry: Entry) -> Any:
    """Check a key that the operator chose. Variables do not expand in keys."""
    try:
        return _checked(name, get_args(annotation)[1:], entry)
    except ValueError as error:
        raise entry.error(str(error)) from None


def _checked(value: object, marks: tuple[object, ...], entry: Entry) -> object:
    for mark in marks:
        if isinstance(mark, Check):
            value = mark.function(value, entry.file.parent)
    return value


def _read_scalar(kind: type, entry: Entry, hint: str | None) -> object:
    value = _expanded(entry)
    # Variables expand only in strings, so a string may stand for a boolean or a number.
    if isinstance(value, str) and kind is bool:
        value = _BOOLEANS.get(value.lower(), value)
    elif isinstance(value, str) and kind in (int, float) and (number := _NUMBER.fullmatch(value)):
        value = float(value) if number[1] else int(value)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        raise _wrong_type(kind, entry, hint)
    if isinstance(value, float) and not math.isfinite(value):
        raise entry.error("must be a finite number")
    return value


def _expanded(entry: Entry) -> object:
    if not isinstance(entry.value, str):
        return entry.value
    if "\0" in entry.value:
        raise entry.error("holds a NUL character; remove it")
    try:
        return expand(entry.value)
    except ValueError as error:
        raise entry.error(str(error)) from None


def _require(kind: type, entry: Entry, hint: str | None = None) -> None:
    if not isinstance(entry.value, kind):
        raise _wrong_type(kind, entry, hint)


def _wrong_type(kind: type, entry: Entry, hint: str | None) -> ConfigError:
    found = "a boolean" if isinstance(entry.value, bool) else _KINDS.get(type(entry.value), "a date or time")
    fix = hint or (None if isinstance(entry.value, dict | list) and kind is str else _FIXES.get(kind))
    return entry.error(f"must be {_KINDS[kind]}, not {found}" + (f"; {fix}" if fix else ""))


def _shape(annotation: Any) -> type | None:
    """The TOML container that holds this type; None for a scalar."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _shape(get_args(annotation)[0])
    if origin is dict or (isinstance(annotation, type) and issubclass(annotation, Struct)):
        return dict
    return list if origin is tuple else None


@cache
def _fields(struct: type[Struct]) -> dict[str, tuple[structs.FieldInfo, Any]]:
    annotations = get_type_hints(struct, include_extras=True)
    return {field.encode_name: (field, annotations[field.name]) for field in structs.fields(struct)}
