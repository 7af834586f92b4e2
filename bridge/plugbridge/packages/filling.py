"""A package's command and variables, as one instance is launched with them."""

import os
import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from plugbridge.config.plugin_settings import SettingsTable
from plugbridge.config.unpacked import Unpacked
from plugbridge.packages import templates
from plugbridge.packages.reading import read_package
from plugbridge.packages.user_config import DIRECTORY, FILE, OWN_DEFAULT

_OPTION = re.compile(r"(--?[\w.-]+=)?")
# A bare word in one of these is a folder, as in PYTHONPATH=lib.
_SEARCH_PATHS = "PYTHONPATH", "NODE_PATH", "CLASSPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"


def filled_command(
    command: tuple[str, ...], origin: Unpacked, instance: Path | None, settings: SettingsTable
) -> tuple[str, ...]:
    """Until there is an instance, it stays as it is."""
    if instance is None or not command:
        return command
    program, *arguments = command
    words = program, *(_anchored(word, origin.folder) for word in arguments)
    return templates.fill_words(words, _values(origin.folder, instance, settings))


def with_filled_env(origin: Unpacked, instance: Path | None, settings: SettingsTable) -> Unpacked:
    if instance is None:
        return origin
    env = {name: _anchored(text, origin.folder, name in _SEARCH_PATHS) for name, text in origin.env.items()}
    if _runs_own_module(origin.folder):
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [templates.PACKAGE, env.get("PYTHONPATH")]))
    return replace(origin, env=templates.fill_variables(env, _values(origin.folder, instance, settings)))


def _runs_own_module(folder: Path) -> bool:
    """`python -m` would look for it in the working directory."""
    command = read_package(folder).build_for_here().command
    names = (word.partition(".")[0] for option, word in pairwise(command) if option == "-m")
    files = (folder / f"{name}{ending}" for name in names if name.isidentifier() for ending in ("", ".py"))
    return any(map(os.path.exists, files))


def _anchored(text: str, folder: Path, is_path: bool = False) -> str:
    """An MCP server works in its private folder, and must still find the package's files.

    A path may follow `--option=`, or stand between colons. A bare word, such as `run`, is not one.
    """
    option = match[0] if (match := _OPTION.match(text)) else ""
    parts = []
    for part in text.removeprefix(option).split(":"):
        is_relative = part and not part.startswith("/") and ".." not in part.split("/")
        is_own = is_relative and (is_path or "/" in part or "." in part) and os.path.exists(folder / part)  # noqa: PTH110
        parts.append(f"{templates.PACKAGE}/{part}" if is_own else part)
    return option + ":".join(parts)


def _values(folder: Path, instance: Path, settings: SettingsTable) -> templates.Values:
    values = settings.values
    own = templates.values_for(folder, instance, {})
    for name, schema in (read_package(folder).settings or {}).get("properties", {}).items():
        if not isinstance(schema, dict):
            continue
        if name in values:
            if _is_path(schema):
                # Like the grant that goes with it, it is relative to the file that states it.
                start = (settings.file_of((name,)) or Path()).absolute().parent
                values[name] = _each(values[name], partial(_absolute, start))
        elif OWN_DEFAULT in schema:
            values[name] = _each(schema[OWN_DEFAULT], lambda text: _own_default(text, folder, own))
        elif "default" in schema:
            values[name] = _each(schema["default"], _at_home)
    return templates.values_for(folder, instance, values)


def _is_path(schema: dict[str, Any]) -> bool:
    one = schema.get("items", schema)
    return isinstance(one, dict) and one.get("format") in (FILE, DIRECTORY)


def _own_default(text: str, folder: Path, own: templates.Values) -> str:
    return "".join(templates.fill_words([_anchored(text, folder, is_path=True)], own))


def _absolute(start: Path, text: str) -> str:
    return str(start / _at_home(text))


def _at_home(text: str) -> str:
    return os.path.expanduser(text) if f"{text}/".startswith("~/") else text  # noqa: PTH111


def _each(value: Any, change: Callable[[str], str]) -> Any:
    """An empty string stays, as does whatever is not text."""
    if isinstance(value, list):
        return [_each(item, change) for item in value]
    return change(value) if value and isinstance(value, str) else value
