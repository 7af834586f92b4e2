"""Finds the servers in the configuration of Claude Desktop, Claude Code, Cursor or VS Code."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import rapidjson

from plugbridge.cli import BadUsage

# Far above any real one, though Claude Code keeps its history in the same file as its servers.
MAX_FILE_BYTES = 16 * 1024 * 1024

# Stands for half of a surrogate pair, which the parser refuses. A client leaves one where it cuts its
# history short, and that should not cost the servers in the same file. No text holds this noncharacter.
HALF_CHARACTER = "\uffff"
_ESCAPE = re.compile(r"(?i)\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>ud[89a-f][0-9a-f]{2}))")

_PLACES = (
    ("mcpServers",),  # Claude and Cursor
    ("servers",),  # VS Code's mcp.json
    ("mcp", "servers"),  # Its settings.json, in both spellings
    ("mcp.servers",),
    ("settings", "mcp", "servers"),  # A .code-workspace file
    ("customizations", "vscode", "mcp", "servers"),  # devcontainer.json
)


class Server(NamedTuple):
    name: str
    settings: Any
    workspace: Path | None
    """The project that it belongs to; None if it is the user's, for every project."""
    disabled: bool = False


class _Object(dict[str, Any]):
    """Keeps every pair too, so that a server whose name is repeated is not lost."""

    def __init__(self, pairs: Iterable[tuple[str, Any]] = ()) -> None:
        self.pairs = list(pairs)
        super().__init__(self.pairs)


class _Decoder(rapidjson.Decoder):
    def start_object(self) -> list[tuple[str, Any]]:
        return []

    def end_object(self, pairs: Any) -> _Object:
        return _Object(pairs)


def read_servers(file: Path) -> list[Server]:
    document = _parse(file)
    servers = list(_servers(file, document, _workspace(Path(os.path.normpath(file.absolute())))))
    # Claude Code keeps each project's private servers in ~/.claude.json.
    projects = _at(document, ("projects",))
    if isinstance(projects, dict):
        for folder, project in projects.items():
            servers += _servers(file, project, Path(folder))
    if not servers:
        raise BadUsage(f'{file}: has no servers under "mcpServers", "servers" or "mcp.servers"')
    return servers


def _parse(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadUsage(f"{file}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadUsage(f"{file}: is over {MAX_FILE_BYTES // 2**20} MiB; copy its servers to a smaller file")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise BadUsage(f"{file}: is neither UTF-8 nor UTF-16 text; save it again as UTF-8") from None
    text = _ESCAPE.sub(lambda match: r"\uffff" if match["half"] else match[0], text)
    try:
        return _Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except RecursionError:
        raise BadUsage(f"{file}: is nested too deeply; copy its servers to another file") from None
    except ValueError as error:
        raise BadUsage(f"{file}: is not JSON: {_explained(error, text)}") from None


def _explained(error: ValueError, text: str) -> str:
    """The parser gives an offset in bytes. It quotes nothing, so no credential is shown."""
    match = re.fullmatch(r"Parse error at offset (\d+): (.*)", str(error))
    if match is None:
        return str(error)
    lines = text.encode()[: int(match[1])].decode(errors="ignore").split("\n")
    problem = f"line {len(lines)}, column {len(lines[-1]) + 1}: {match[2]}"
    if "escape" in problem:
        problem += r' Write each backslash twice, as in "C:\\Users".'
    return problem


def _servers(file: Path, document: Any, workspace: Path | None) -> Iterator[Server]:
    turned_off = _at(document, ("disabledMcpServers",))
    for place in _PLACES:
        servers = _at(document, place)
        # Some tools write an empty list where there is none.
        if not servers:
            continue
        if not isinstance(servers, _Object):
            raise BadUsage(f'{file}: "{".".join(place)}" must be an object, with a key for each server')
        for name, settings in servers.pairs:
            yield Server(name, settings, workspace, isinstance(turned_off, list) and name in turned_off)


def _at(value: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _workspace(file: Path) -> Path | None:
    if file.name == ".mcp.json" or file.suffix == ".code-workspace":
        return file.parent
    if file.parent.name in (".vscode", ".cursor", ".devcontainer") and file.parent.parent != Path.home():
        return file.parent.parent
    return None
