"""Repairs arguments that a client sent as JSON text in place of JSON values."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any, Protocol

import msgspec

from .problems import Problem

# More arguments than any tool takes.
MAX_BAD_PATHS = 1000
# A union at the root blames no single argument, so choices are tried. This covers all of four arguments,
# and keeps a failing call from costing more than a few validations.
MAX_ATTEMPTS = 16


class _Locator(Protocol):
    def locate(self, value: object, limit: int) -> list[Problem]: ...


def repair(validator: _Locator, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """Return valid arguments made by parsing top-level strings that fail as strings, or None.

    Only an object, an array, a number or a boolean is parsed. `arguments` is not changed.
    """
    parsed = dict(_parsed(arguments))
    if not parsed or not (problems := validator.locate(arguments, MAX_BAD_PATHS)):
        return None
    blamed = {problem.path[0] for problem in problems if problem.path}
    certain = {name: value for name, value in parsed.items() if name in blamed}
    others = [(name, value) for name, value in parsed.items() if name not in blamed]
    # The fewest changes come first, so that a string which is valid as it is stays one.
    choices = (choice for count in range(len(others) + 1) for choice in combinations(others, count))
    for choice in islice(choices, MAX_ATTEMPTS):
        repaired = arguments | certain | dict(choice)
        if not validator.locate(repaired, 0):
            return repaired
    return None


def _parsed(arguments: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for name, text in arguments.items():
        if isinstance(text, str):
            try:
                value = msgspec.json.decode(text)
            except (msgspec.DecodeError, ValueError, RecursionError):
                continue
            if isinstance(value, dict | list | int | float):
                yield name, value
