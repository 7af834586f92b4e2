"""What `include` and `exclude` choose, and how a tool's name is spelled."""

import re
import sys
from collections.abc import Callable

from plugbridge.adapters.settings import ServiceSettings, Unusable

# Between a lower-case letter or a digit and a capital, and before the last capital of an acronym.
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|\.")


def selected(
    settings: ServiceSettings, matching: Callable[[str], set[str]], noun: str, example: str
) -> set[str]:
    """`matching` gives what a pattern matches. `example` is a pattern for `exclude`. Raises Unusable."""
    chosen: set[str] = set()
    for pattern in settings.include:
        if not (matches := matching(pattern)):
            report(f'"{pattern}" in `include` matches no {noun}')
        chosen |= matches
    for pattern in settings.exclude if chosen else ():
        # A misspelt one would serve what the operator meant to hide.
        if not (matches := matching(pattern)):
            raise Unusable(
                f'"{pattern}" in `exclude` matches no {noun}; remove it, or write it like "{example}"'
            )
        chosen -= matches
    return chosen


def snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


def report(line: str) -> None:
    """The bridge logs what a plugin writes to stderr."""
    print(line, file=sys.stderr)
