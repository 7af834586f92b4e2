"""The annotations that tell the reader how to read a key.

The functions they hold raise ValueError with the problem and its fix. They never quote the value, which may
have come from a secret variable: the reader knows what is safe to show.
"""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from .units import parse_duration, parse_size

# With no underscore in an id, the first "__" always splits a published name.
PLUGIN_ID = r"[a-z0-9]+(-[a-z0-9]+)*"
PLUGIN_ID_RULE = "lower-case letters and digits, with single hyphens between them"


class Parse(NamedTuple):
    """Read the value with this function, in place of the rule for its type."""

    function: Callable[[object], object]


class Check(NamedTuple):
    """Pass the value, once read, and its file's folder to this function, which returns the value to keep."""

    function: Callable[[Any, Path], object]


class Choose(NamedTuple):
    """Read the table as the type that this function chooses from its keys."""

    function: Callable[[Collection[str]], type]


class Hint(NamedTuple):
    """The fix to offer when the value has the wrong type."""

    text: str


def resolve_path(text: str, folder: Path) -> Path:
    """Make a path absolute. Symlinks stay, since a virtual environment's python works only as one."""
    if not text:
        raise ValueError("the path is empty; give one or remove the key")
    return Path(os.path.normpath(folder / os.path.expanduser(text)))  # noqa: PTH111 (Path's raises on ~typo)


def matching(pattern: str, problem: str) -> Check:
    def check(text: str, _folder: Path) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(problem)
        return text

    return Check(check)


def between(low: int, high: int) -> Check:
    def check(number: int, _folder: Path) -> int:
        if not low <= number <= high:
            raise ValueError(f"must be from {low} to {high:,}")
        return number

    return Check(check)


# os.path answers False where Path's methods raise, as for a name that is too long.
def _existing_file(path: Path, _folder: Path) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113
        raise ValueError("no such file; give its path, relative to this file's folder or absolute")
    return path


def _existing_folder(path: Path, _folder: Path) -> Path:
    if not os.path.isdir(path):  # noqa: PTH112
        raise ValueError("no such folder; give its path, relative to this file's folder or absolute")
    return path


_COMMAND_FIX = 'write the program and each argument as a list, such as ["node", "plugin.js"]'


def _command(words: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    if not words or not words[0]:
        raise ValueError(f"names no program; {_COMMAND_FIX}")
    program = str(resolve_path(words[0], folder)) if "/" in words[0] else words[0]
    if len(words) == 1 and " " in words[0] and not os.path.exists(program):  # noqa: PTH110
        raise ValueError(f"no such program, and no shell splits the line; {_COMMAND_FIX}")
    return (program, *words[1:])


# What a signed 32-bit counter holds, which is what gRPC's options take.
_MAX_COUNT = 2**31 - 1

Duration = Annotated[float, Parse(parse_duration)]
Size = Annotated[int, Parse(parse_size)]
Count = Annotated[int, between(1, _MAX_COUNT)]
File = Annotated[Path, Check(_existing_file)]
Folder = Annotated[Path, Check(_existing_folder)]
Command = Annotated[tuple[str, ...], Hint(_COMMAND_FIX), Check(_command)]
VARIABLE_NAME = r"[^=\x00]+"
VariableName = Annotated[
    str, matching(VARIABLE_NAME, 'a variable\'s name cannot be empty or hold "=" or NUL; give the name alone')
]
