"""What goes wrong in a configuration."""

import difflib
from collections.abc import Collection


class ConfigError(Exception):
    """A configuration that cannot be used. Its text names the file, the key and the fix."""


class KeyRuleError(ValueError):
    """Raised by a table's `__post_init__` to blame one key, and so the file that stated it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def unknown_key(key: str, known: Collection[str]) -> str:
    if nearest := difflib.get_close_matches(key.lower(), known, n=1):
        return f"unknown key; did you mean {nearest[0]}?"
    return "unknown key; the keys here are " + ", ".join(known)
