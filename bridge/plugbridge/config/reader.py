"""Turns entries into settings, led by type annotations alone. It knows no key by name."""

import difflib
import json
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from msgspec import Struct, structs

from . import file_text, placeholders
from .entry import ConfigError, Entry, LackError
from .fields import (
    Check,
    Choose,
    Hint,
    KeyRuleError,
    Parse,
    Placeholders,
    UnavailableError,
    Whole,
    resolve_path,
)
from .reading import Reading, stand_ins

S = TypeVar("S", bound=Struct)
K = TypeVar("K")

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
_REFERENCE = re.compile(
    r"(?P<literal>\$\$\{)"
    r"|\$\{(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\}"
    r"|\$\{file:(?P<file>(?:(?!\$\{)[^}])*)\}"
    rf"|\$\{{(?P<placeholder>{'|'.join(placeholders.PLACES)})(?P<credential>(?<=:)[^}}]*)?\}}"
    r"|\$\{"
)


class _FormError(ConfigError):
    """A mistake in how a value is written, which no variable's value could mend."""


def read_table(
    struct: type[S], entry: Entry, *, hidden: Collection[str] = (), reading: Reading | None = None
) -> S:
    """Build `struct` from a table. The `hidden` fields are not keys."""
    _require(dict, entry)
    fields = {key: field for key, field in fields_of(struct).items() if key not in hidden}
    unknown = [key for key in entry.table if key not in fields]
    for key in unknown:
        _refuse(entry.table[key], entry.table[key].error(unknown_key(key, fields)), reading)
    required = [key for key, field in fields.items() if field.required]
    for key in required:
        if key not in entry.table and not unknown:  # Or it may be there, misspelt.
            _refuse(entry, entry.error(f"the key {key} is missing; add it"), reading)
    items = {key: (fields[key].type, item) for key, item in entry.table.items() if key in fields}
    values = _read_each(items, reading)
    if not values.keys() >= set(required):
        raise entry.error("needs a key that was left out")
    with _blaming(entry):
        return struct(**values)


def _refuse(entry: Entry, error: ConfigError, reading: Reading | None) -> None:
    if reading is None:
        raise error
    reading.refuse(entry, error)


def _read_each(
    items: Mapping[K, tuple[Any, Entry]], reading: Reading | None, allowed: Collection[str] = ()
) -> dict[K, Any]:
    """With a `reading`, an item that cannot be read is noted there, and left out."""
    values = {}
    for name, (annotation, entry) in items.items():
        if reading is None:
            values[name] = read(annotation, entry, allowed)
            continue
        left_out = len(reading.left_out)
        try:
            values[name] = _read_with_stand_in(annotation, entry, allowed, reading)
        except ConfigError as error:
            if len(reading.left_out) > left_out:  # The rule may be broken only for want of those keys.
                reading.unchecked.append(entry.key)
            elif entry.stand_in is None or isinstance(error, _FormError):
                reading.mistakes.append(error)
            reading.left_out.append(entry.key)
    return values


def _read_with_stand_in(annotation: Any, entry: Entry, allowed: Collection[str], reading: Reading) -> Any:
    for stand_in in stand_ins(entry) if entry.stand_in else ():
        entry.stand_in = stand_in
        with suppress(ConfigError):
            return read(annotation, entry, allowed, reading)
    return read(annotation, entry, allowed, reading)


def unknown_key(key: str, known: Collection[str]) -> str:
    if nearest := difflib.get_close_matches(key.lower(), known, n=1):
        return f"unknown key; did you mean {nearest[0]}?"
    return "unknown key; the keys here are " + ", ".join(known)


@contextmanager
def _blaming(entry: Entry, *, quote: bool = False) -> Iterator[None]:
    """Turns a broken rule into an error that names the file and the key."""
    try:
        yield
    except KeyRuleError as error:
        raise entry.table.get(error.key, entry).error(str(error)) from None
    except ValueError as error:
        raise entry.error(str(error), quote=quote) from None


def read(annotation: Any, entry: Entry, allowed: Collection[str] = (), reading: Reading | None = None) -> Any:
    """Return the value of `entry` as the annotated type, or raise ConfigError.

    `allowed` names the placeholders that it may hold. With a `reading`, what is wrong inside a table or a
    list is noted there, and the rest is read.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        if isinstance(entry.value, dict | list):
            container = dict[str, Any] if isinstance(entry.value, dict) else tuple[Any, ...]
            return read(container, entry, reading=reading)
        return _expanded(entry)
    if origin is Annotated:
        return _read_annotated(arguments[0], arguments[1:], entry, reading)
    if origin in (Union, UnionType):
        # TOML has no null, so None is only ever a default. The value's shape picks among the rest.
        options = [option for option in arguments if option is not NoneType]
        shape = type(entry.value) if isinstance(entry.value, dict | list) else None
        option = next((each for each in options if _shape(each) is shape), options[0])
        return read(option, entry, reading=reading)
    if origin is tuple:
        _require(list, entry)
        items = {index: (arguments[0], item) for index, item in enumerate(entry.value)}
        return tuple(_read_each(items, reading, allowed).values())
    if origin is dict:
        _require(dict, entry)
        for name, item in entry.table.items():
            try:  # Variables do not expand in keys.
                _checked(name, get_args(arguments[0])[1:], item, quote=False)
            except ConfigError as error:
                _refuse(item, error, reading)
        return _read_each({name: (arguments[1], item) for name, item in entry.table.items()}, reading)
    if origin is Literal:
        # Compared as text, since a variable can give a boolean only as a string.
        choices = {str(choice).lower(): choice for choice in arguments}
        if (word := str(_expanded(entry)).lower()) not in choices:
            raise entry.error("must be " + " or ".join(map(json.dumps, arguments)), quote=True)
        return choices[word]
    if issubclass(annotation, Struct):
        return read_table(annotation, entry, reading=reading)
    if annotation is Path:
        return _read_annotated(str, (Check(resolve_path),), entry, reading)
    return _read_scalar(annotation, entry, allowed)


def _read_annotated(base: Any, marks: tuple[object, ...], entry: Entry, reading: Reading | None) -> Any:
    with _blaming(entry, quote=True):
        for mark in marks:
            if isinstance(mark, Whole):
                return mark.function(entry)
            if isinstance(mark, Parse):
                return _checked(mark.function(_expanded(entry)), marks, entry, quote=True)
            if isinstance(mark, Hint):
                _require(list, entry, mark.text)
            if isinstance(mark, Choose):
                _require(dict, entry)
                base, entry = _choose(mark, entry, reading)
    allowed = [name for mark in marks if isinstance(mark, Placeholders) for name in mark.names]
    return _checked(read(base, entry, allowed, reading), marks, entry, quote=True, reading=reading)


def _choose(mark: Choose, entry: Entry, reading: Reading | None) -> tuple[type, Entry]:
    """The type, and the table without the keys that it refused."""
    table = dict(entry.table)
    while True:
        try:
            return mark.function(table), Entry(table, entry.file, entry.key)
        except KeyRuleError as error:
            item = table.pop(error.key)
            _refuse(item, item.error(str(error)), reading)


def _checked(
    value: object, marks: tuple[object, ...], entry: Entry, *, quote: bool, reading: Reading | None = None
) -> object:
    for mark in marks:
        if isinstance(mark, Check):
            with _blaming(entry, quote=quote and not mark.secret):
                try:
                    value = mark.function(value, entry.file.parent)
                except UnavailableError as error:
                    if reading is None:
                        raise
                    if entry.stand_in is None:
                        reading.lacks.append(LackError(entry, str(error), quote=True))
                    break
    return value


def _read_scalar(kind: type, entry: Entry, allowed: Collection[str]) -> object:
    value = _expanded(entry, allowed)
    # Variables expand only in strings, so a string may stand for a boolean or a number.
    if isinstance(value, str) and kind is bool:
        value = _BOOLEANS.get(value.lower(), value)
    elif isinstance(value, str) and kind in (int, float) and (number := _NUMBER.fullmatch(value)):
        value = float(value) if number[1] else int(value)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        raise _wrong_type(kind, entry)
    if isinstance(value, float) and not math.isfinite(value):
        raise entry.error("must be a finite number")
    return value


def _expanded(entry: Entry, allowed: Collection[str] = ()) -> object:
    if not isinstance(entry.value, str):
        return entry.value
    if "\0" in entry.value:
        raise _FormError(f"{entry.place()}: holds a NUL character; remove it")

    def fill(match: re.Match[str]) -> str:
        try:
            return _variable(allowed, entry.file.parent, match)
        except UnavailableError as error:
            if entry.stand_in is None:
                raise entry.error(str(error)) from None
            return ""
        except ValueError as error:
            raise _FormError(f"{entry.place()}: {error}") from None

    # In one pass, so that a variable's value or a file's text is never expanded itself.
    text = _REFERENCE.sub(fill, entry.value)
    if entry.stand_in is None:
        return text
    return entry.stand_in + "".join(map(placeholders.mark, placeholders.named_in([text])))


def note_lacks(root: Entry, reading: Reading) -> None:
    """Notes each reference that cannot be filled in, and gives its entry a stand-in."""
    for entry, match in _references(root):
        if not (match["name"] or match["file"]):
            continue
        try:
            _variable((), entry.file.parent, match)
        except UnavailableError as error:
            what = f"the variable {match['name']}" if match["name"] else ""
            reading.lacks.append(LackError(entry, str(error), what))
            entry.stand_in = stand_ins(entry)[0]


def files_named_in(entry: Entry) -> Iterator[Path]:
    """Those of each `${file:PATH}`, at any depth."""
    for each, match in _references(entry):
        if match["file"]:
            yield file_text.path_of(match["file"], each.file.parent)


def variables_needed_by(entry: Entry) -> Iterator[tuple[str, str]]:
    """The name and the key of each `${NAME}` that has no default, at any depth."""
    for each, match in _references(entry):
        if match["name"] and match["default"] is None:
            yield match["name"], each.key


def _references(root: Entry) -> Iterator[tuple[Entry, re.Match[str]]]:
    for entry in root.walk():
        if isinstance(entry.value, str) and "\0" not in entry.value:
            for match in _REFERENCE.finditer(entry.value):
                yield entry, match


def _variable(allowed: Collection[str], folder: Path, match: re.Match[str]) -> str:
    if match["literal"]:
        return "${"
    if match["file"] is not None:
        return file_text.text_of(file_text.path_of(match["file"], folder))
    if placeholder := match["placeholder"]:
        whole = placeholder + (match["credential"] or "")
        if placeholder not in allowed:
            raise ValueError(f"${{{whole}}} works only in {placeholders.PLACES[placeholder]}")
        return placeholders.mark(whole)
    name, default = match["name"], match["default"]
    if name is None:
        raise ValueError(
            "write ${NAME} or ${NAME:-default}, not nested, or one of ${file:PATH}, ${caller:user}, "
            '${caller:tenant}, ${instance:dir} and ${credential:NAME}; "$${" is a literal "${"'
        )
    value = os.environ.get(name)
    if default is not None:
        return value or default
    if value is None:
        raise UnavailableError(
            f"the variable {name} is not set; set it, or give a default: ${{{name}:-default}}"
        )
    return value


def _require(kind: type, entry: Entry, hint: str | None = None) -> None:
    if not isinstance(entry.value, kind):
        raise _FormError(str(_wrong_type(kind, entry, hint)))


def _wrong_type(kind: type, entry: Entry, hint: str | None = None) -> ConfigError:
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
def fields_of(struct: type[Struct]) -> dict[str, structs.FieldInfo]:
    return {field.name: field for field in structs.fields(struct)}
