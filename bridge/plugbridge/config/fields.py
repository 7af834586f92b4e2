"""The annotations that tell the reader how to read a key.

The functions they hold raise ValueError with the problem and its fix. They never quote the value, which may
have come from a secret variable: the reader knows what is safe to show.
"""

import glob
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from .entry import Entry
from .placeholders import CREDENTIAL, FOLDER, TENANT, USER, named_in
from .units import parse_duration, parse_size

# With no underscore in an id, the first "__" always splits a published name.
PLUGIN_ID = r"[a-z0-9]+(-[a-z0-9]+)*"
PLUGIN_ID_RULE = "lower-case letters and digits, with single hyphens between them"


class KeyRuleError(ValueError):
    """Raised by a table's `__post_init__` to blame one key, and so the file that stated it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class UnavailableError(ValueError):
    """Raised for a variable that is not set, or a secret's file that cannot be read."""


class Parse(NamedTuple):
    """Read the value with this function, in place of the rule for its type."""

    function: Callable[[object], object]


class Whole(NamedTuple):
    """Read the entry with this function, which raises ConfigError itself."""

    function: Callable[[Entry], object]


class Check(NamedTuple):
    """Pass the value, once read, and its file's folder to this function, which returns the value to keep."""

    function: Callable[[Any, Path], object]
    secret: bool = False
    """Whether the value may be a credential, which no error may quote."""


class Choose(NamedTuple):
    """Read the table as the type that this function chooses from its keys."""

    function: Callable[[Collection[str]], type]


class Placeholders(NamedTuple):
    """The strings in the value may hold these placeholders."""

    names: tuple[str, ...]


class Hint(NamedTuple):
    """The fix to offer when the value is not a list."""

    text: str


def resolve_path(text: str, folder: Path) -> Path:
    """Make a path absolute. Symlinks stay, since a virtual environment's python works only as one."""
    if not text:
        raise ValueError("the path is empty; give one or remove the key")
    return Path(os.path.normpath(folder / os.path.expanduser(text)))  # noqa: PTH111 (Path's raises on ~typo)


def must(is_valid: Callable[[Any], object], problem: str, *, secret: bool = False) -> Check:
    def check(value: object, _folder: Path) -> object:
        if not is_valid(value):
            raise ValueError(problem)
        return value

    return Check(check, secret)


def matching(pattern: str, problem: str, *, secret: bool = False) -> Check:
    return must(lambda text: re.fullmatch(pattern, text), problem, secret=secret)


def between(low: int, high: int) -> Check:
    return must(lambda number: low <= number <= high, f"must be from {low} to {high:,}")


def not_empty(fix: str) -> Check:
    return must(bool, f"the list is empty; {fix}")


_PATH_FIX = "give its path, relative to this file's folder or absolute"
_COMMAND_FIX = 'write the program and each argument as a list, such as ["node", "plugin.js"]'


def _command(words: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    if not words or not words[0]:
        raise ValueError(f"names no program; {_COMMAND_FIX}")
    if named_in(words[:1]):
        raise ValueError("${instance:dir} works in the arguments, and not in the program")
    program = str(resolve_path(words[0], folder)) if "/" in words[0] else words[0]
    if len(words) == 1 and " " in words[0] and not os.path.exists(program):  # noqa: PTH110
        raise ValueError(f"no such program, and no shell splits the line; {_COMMAND_FIX}")
    return (program, *words[1:])


def _secret_file(file: Path, _folder: Path) -> Path:
    if "-----BEGIN" in str(file):
        raise ValueError(f"holds a key where its file belongs; {_PATH_FIX}")
    if not os.path.isfile(file):  # noqa: PTH113
        raise UnavailableError(f"no such file; {_PATH_FIX}")
    if not os.access(file, os.R_OK):
        raise UnavailableError("cannot be read: Permission denied")
    return file


def _absolute_pattern(pattern: str, folder: Path) -> str:
    return str(resolve_path(pattern, Path(glob.escape(str(folder)))))


# What a signed 32-bit counter holds, which is what gRPC's options take.
_MAX_COUNT = 2**31 - 1

Duration = Annotated[float, Parse(parse_duration)]
Size = Annotated[int, Parse(parse_size)]
Count = Annotated[int, between(1, _MAX_COUNT)]
# os.path answers False where Path's methods raise, as for a name that is too long.
File = Annotated[Path, must(os.path.isfile, f"no such file; {_PATH_FIX}")]
SecretFile = Annotated[Path, Check(_secret_file)]
Folder = Annotated[Path, must(os.path.isdir, f"no such folder; {_PATH_FIX}")]
Glob = Annotated[str, Check(_absolute_pattern)]
Command = Annotated[tuple[str, ...], Hint(_COMMAND_FIX), Placeholders((FOLDER,)), Check(_command)]
VARIABLE_NAME = r"[^=\x00]+"
VariableName = Annotated[
    str, matching(VARIABLE_NAME, 'a variable\'s name cannot be empty or hold "=" or NUL; give the name alone')
]
VariableValue = Annotated[str, Placeholders((TENANT, USER, FOLDER, CREDENTIAL))]
HeaderValue = Annotated[
    str,
    Placeholders((TENANT, USER, CREDENTIAL)),
    matching("[ -~\0]*", "a value must be one line of ASCII", secret=True),
]
PluginId = Annotated[str, matching(PLUGIN_ID, f'a plugin\'s id is {PLUGIN_ID_RULE}, such as "my-notes"')]
