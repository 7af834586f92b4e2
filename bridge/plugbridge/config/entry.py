"""A value as written, which remembers its file and key through the merging of sources."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


class ConfigError(Exception):
    """A configuration that cannot be used. Its text names the file, the key and the fix."""


class LackError(ConfigError):
    """A variable that is not set, or a secret's file that cannot be read. Another machine may have it."""

    def __init__(self, entry: "Entry", problem: str, what: str = "", *, quote: bool = False) -> None:
        super().__init__(f"{entry.place(quote=quote)}: {problem}")
        self.key, self.problem = entry.key, problem
        self.what = what or f"the file that {entry.key} names"
        """It holds no path, so any caller may be told."""


@dataclass(slots=True)
class Entry:
    """`value` is a dict of entries, a list of entries or a TOML scalar with its variables unexpanded."""

    value: Any
    file: Path
    key: str = ""
    stand_in: str | None = None
    """What it is read as, if it has a reference that cannot be filled in."""

    @classmethod
    def of(cls, value: object, file: Path, key: str = "") -> "Entry":
        if isinstance(value, dict):
            value = {name: cls.of(item, file, joined(key, name)) for name, item in value.items()}
        elif isinstance(value, list):
            value = [cls.of(item, file, f"{key}[{index}]") for index, item in enumerate(value)]
        return cls(value, file, key)

    @property
    def table(self) -> dict[str, "Entry"]:
        """This table's own dict; an empty one for any other value, which the reader reports later."""
        return self.value if isinstance(self.value, dict) else {}

    def under(self, key: str) -> dict[str, "Entry"]:
        return self.table[key].table if key in self.table else {}

    def walk(self) -> Iterator["Entry"]:
        """Itself and all that it holds, at any depth."""
        yield self
        for item in self.value if isinstance(self.value, list) else self.table.values():
            yield from item.walk()

    def overridden_by(self, later: "Entry") -> "Entry":
        """Merge tables key by key. Any other value, a list included, is replaced whole."""
        if not (isinstance(self.value, dict) and isinstance(later.value, dict)):
            return later
        merged = dict(self.table)
        for name, entry in later.table.items():
            merged[name] = merged[name].overridden_by(entry) if name in merged else entry
        return Entry(merged, later.file, self.key)

    def place(self, *, quote: bool = False) -> str:
        """The file and the key. `quote` adds the value as written: a variable by name, never by value."""
        place = f"{self.file}: {self.key}" if self.key else str(self.file)
        # A key may have been pasted where its file belongs.
        if quote and isinstance(self.value, str | int | float) and "-----BEGIN" not in str(self.value):
            place += f" = {json.dumps(self.value, ensure_ascii=False)}"
        return place

    def error(self, problem: str, *, quote: bool = False) -> ConfigError:
        return ConfigError(f"{self.place(quote=quote)}: {problem}")


def literal(text: str) -> str:
    """As a file must spell it, so that nothing in it is read as a variable."""
    return text.replace("${", "$${")


def joined(key: str, name: str) -> str:
    if not _BARE_KEY.fullmatch(name):
        name = json.dumps(name, ensure_ascii=False)
    return f"{key}.{name}" if key else name
