"""Edits a TOML file's text one statement at a time, so that every other line stays as it is.

tomlkit changes a value in place. It is not given the whole file, since it moves tables that stand apart
from their parent, and takes the comment above a table for a part of the table before.
"""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import Array

from plugbridge.config.plugin_settings import KeyPath

_BOM = "\ufeff"
_KEY = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|[^="'])+""")


class _Statement(NamedTuple):
    text: str
    table: KeyPath
    """That of the header above it, or its own."""
    path: KeyPath = ()
    """Empty for a comment or a blank line."""

    @property
    def is_header(self) -> bool:
        return self.text.lstrip().startswith("[")

    @property
    def is_comment(self) -> bool:
        return self.text.lstrip().startswith("#")


class TomlText:
    def __init__(self, text: str) -> None:
        """The text must be valid."""
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._newline = "\r\n" if "\r\n" in text else "\n"
        body = text.removeprefix(_BOM)
        self._added_end = self._newline if body and not body.endswith("\n") else ""
        self._body = body + self._added_end

    def __str__(self) -> str:
        return self._bom + self._body.removesuffix(self._added_end)

    @property
    def tables(self) -> dict[str, Any]:
        return tomllib.loads(self._body)

    def get(self, path: KeyPath) -> Any:
        """None if it is missing."""
        return value_at(self.tables, path)

    def update(self, path: KeyPath, value: Any) -> None:
        """Changes only the keys that differ. None removes the key."""
        old = self.get(path)
        if isinstance(old, dict) and isinstance(value, dict):
            for key in [*value, *(key for key in old if key not in value)]:
                self.update((*path, key), value.get(key))
        elif repr(old) != repr(value):  # To Python, 1 equals true.
            has_headers = any(each.table == path for each in _statements(self._body))
            if value is None or isinstance(old, dict) or has_headers:
                self._remove(path)
            if value is not None:
                self._set(path, value)

    def add_table(self, path: KeyPath) -> None:
        """Gives a missing table a header, unless an inline table has to hold it."""
        statements = list(_statements(self._body))
        if any(not each.is_header and _leads_to(each.path, path) for each in statements):
            self._set(path, {})
            return
        related = [n for n, each in enumerate(statements) if len(path) > 2 and each.path[:2] == path[:2]]
        position = _end_of_section(statements, related[-1]) if related else len(statements)
        gap = self._newline if position and statements[position - 1].text.strip() else ""
        self._splice(statements, position, position, f"{gap}[{_dotted(path)}]{self._newline}")

    def noted(self, label: str) -> Any:
        """The value in the comment that `note` wrote. None if that is gone, or no longer TOML."""
        for each in _statements(self._body):
            if each.text.lstrip().startswith(start := f"# {label}: "):
                with suppress(tomllib.TOMLDecodeError):
                    return tomllib.loads(f"value = {each.text.lstrip().removeprefix(start)}")["value"]
        return None

    def note(self, path: KeyPath, label: str, value: Any) -> None:
        """Keeps a value in a comment above the key at `path`, which must exist. None removes the comment."""
        start = f"# {label}: "
        statements = [each for each in _statements(self._body) if not each.text.lstrip().startswith(start)]
        keys = [(_shared(each.path, path), number) for number, each in enumerate(statements) if each.path]
        position = max(keys)[1]
        line = "" if value is None else f"{start}{_spelt(value)}{self._newline}"
        self._splice(statements, position, position, line)

    def _set(self, path: KeyPath, value: Any) -> None:
        statements = list(_statements(self._body))
        for number, each in enumerate(statements):
            if not each.is_header and _leads_to(each.path, path):
                self._splice(statements, number, number + 1, _edited(each, path, value))
                return
        # It goes beside its nearest relative.
        places = [
            (_shared(each.path, path), number)
            for number, each in enumerate(statements)
            if each.path and path[: len(each.table)] == each.table
        ]
        position = max(places)[1] + 1 if places else 0
        before = statements[position - 1] if position else _Statement("", ())
        indent = before.text.removesuffix(before.text.lstrip())
        line = f"{indent}{_dotted(path[len(before.table) :])} = {_item(value).as_string()}{self._newline}"
        self._splice(statements, position, position, line)

    def _remove(self, path: KeyPath) -> None:
        """With the comments that stand right above it, or among a table's keys."""
        statements = list(_statements(self._body))
        gone: set[int] = set()
        for number, each in enumerate(statements):
            if _leads_to(path, each.path):
                gone.update(_extent(statements, number))
            elif not each.is_header and _leads_to(each.path, path):
                statements[number] = each._replace(text=_edited(each, path, None))
        kept = [each.text for number, each in enumerate(statements) if number not in gone]
        if 0 in gone and kept and not kept[0].strip():
            del kept[0]
        self._body = "".join(kept)

    def _splice(self, statements: list[_Statement], start: int, end: int, text: str) -> None:
        texts = [each.text for each in statements]
        self._body = "".join([*texts[:start], text, *texts[end:]])


def value_at(value: Any, path: KeyPath) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def key_path(key: str) -> KeyPath:
    """Of a key as TOML spells it. Raises ValueError."""
    return _only_path(tomllib.loads(f"{key} = 0"))


def _statements(body: str) -> Iterator[_Statement]:
    table: KeyPath = ()
    text = ""
    for line in re.findall(r"[^\n]*\n", body):
        text += line
        try:
            parsed = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            continue  # The value has more lines.
        if text.lstrip().startswith("["):
            table = _only_path(parsed)
            yield _Statement(text, table, table)
        elif parsed and (key := _KEY.match(text)):
            yield _Statement(text, table, table + key_path(key[0]))
        else:
            yield _Statement(text, table)
        text = ""


def _only_path(table: Any) -> KeyPath:
    if not (isinstance(table, dict) and table):
        return ()
    ((key, inner),) = table.items()
    return (key, *_only_path(inner))


def _end_of_section(statements: list[_Statement], inside: int) -> int:
    """After its last key, and the comments that follow that key and lead to no header."""
    end = inside + 1
    for number in range(end, len(statements)):
        if statements[number].is_header:
            break
        if statements[number].path:
            end = number + 1
    after = end
    while after < len(statements) and statements[after].is_comment:
        after += 1
    return end if after < len(statements) and statements[after].is_header else after


def _extent(statements: list[_Statement], number: int) -> range:
    start = number
    while start and statements[start - 1].is_comment:
        start -= 1
    if start == 0:
        start = number  # The comment at the top is about the whole file.
    if not statements[number].is_header:
        return range(start, number + 1)
    end = _end_of_section(statements, number)
    is_followed_by_gap = end == len(statements) or not statements[end].text.strip()
    if start and not statements[start - 1].text.strip() and is_followed_by_gap:
        start -= 1
    return range(start, end)


def _edited(statement: _Statement, path: KeyPath, value: Any) -> str:
    """The statement holds `path`, as its key or in an inline table."""
    document = tomlkit.parse(statement.text)
    *outer, key = path[len(statement.table) :]
    table: Any = document
    for step in outer:
        table = table[step]
    if value is None:
        del table[key]
    elif isinstance(value, list) and isinstance(items := table.get(key), Array):
        _edit_list(items, value)
    else:
        table[key] = _item(value)
    return document.as_string()


def _edit_list(items: Array, wanted: list[Any]) -> None:
    """Item by item, since each may have a comment."""
    for index, item in enumerate(wanted):
        while index < len(items) and repr(items.unwrap()[index]) != repr(item):
            del items[index]
        if index == len(items):
            items.append(_item(item))
    while len(items) > len(wanted):
        del items[-1]


def _item(value: Any) -> Any:
    return tomlkit.value(_spelt(value))


def _spelt(value: Any) -> str:
    """On one line, and in TOML 1.0. tomlkit writes an escape character in a way that tomllib refuses."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{_dotted((key,))} = {_spelt(each)}" for key, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if not isinstance(value, str):
        return str(tomlkit.item(value).as_string())
    text = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text) + '"'


def _dotted(path: KeyPath) -> str:
    return ".".join(step if re.fullmatch(r"[A-Za-z0-9_-]+", step) else _spelt(step) for step in path)


def _leads_to(start: KeyPath, path: KeyPath) -> bool:
    return bool(start) and path[: len(start)] == start


def _shared(one: KeyPath, other: KeyPath) -> int:
    return max(length for length in range(len(one) + 1) if one[:length] == other[:length])
