"""plugbridge.lock: the catalog that the operator has approved, and the format of its file."""

import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from .entry import ConfigError
from .reviewable import reviewable
from .settings import Config
from .sources import read_text

FILE_NAME = "plugbridge.lock"
FORMAT_VERSION = 1


class Key(NamedTuple):
    """The plugin is part of it, so that no plugin can take over a name that was approved for another."""

    plugin: str
    kind: str
    """tool, prompt, resource or instructions. A template is a resource."""
    name: str
    """The published name or URI. For instructions, the plugin's id."""


# Each value is a JSON object from `canonical`. As Python values, `true` would be equal to 1.
Entries = Mapping[Key, bytes]

canonical = msgspec.json.Encoder(order="sorted").encode


class LockedConfig(Config, frozen=True, kw_only=True):
    """A configuration with `locked = true`, and its lock. A reload applies both or neither."""

    lock: Entries


class _Header(Struct):
    version: int


class _Plugin(Struct, forbid_unknown_fields=True, omit_defaults=True):
    instructions: list[str] = []
    """Its lines, so that a diff shows the one that changed."""
    tools: dict[str, dict[str, Any]] = {}
    prompts: dict[str, dict[str, Any]] = {}
    resources: dict[str, dict[str, Any]] = {}

    def by_kind(self) -> dict[str, dict[str, dict[str, Any]]]:
        return {"tool": self.tools, "prompt": self.prompts, "resource": self.resources}


class _File(_Header, forbid_unknown_fields=True):
    plugins: dict[str, _Plugin]


def instructions_entry(plugin: str, text: str) -> tuple[Key, bytes]:
    return Key(plugin, "instructions", plugin), canonical({"text": text})


def lock_file(config: Config) -> Path:
    return config.folder / FILE_NAME


def read_lock(file: Path) -> Entries:
    """Raises ConfigError."""
    if not os.path.lexists(file):
        raise ConfigError(f"{file}: no such file, and `locked = true` needs it; run `plugbridge lock`")
    text = read_text(file, str(file))
    entries: dict[Key, bytes] = {}
    try:
        version = msgspec.json.decode(text, type=_Header).version
        if version > FORMAT_VERSION:
            raise ConfigError(
                f"{file}: has format version {version}, and this plugbridge reads version {FORMAT_VERSION}; "
                "upgrade plugbridge"
            )
        if version < 1:
            raise ValueError(f"there is no format version {version}")
        for id, plugin in msgspec.json.decode(text, type=_File).plugins.items():
            if plugin.instructions:
                entries.update([instructions_entry(id, "\n".join(plugin.instructions))])
            for kind, listings in plugin.by_kind().items():
                entries.update({Key(id, kind, name): canonical(each) for name, each in listings.items()})
    except (ValueError, RecursionError) as error:
        problem = str(error)
        if re.search("^<<<<<<< ", text, re.MULTILINE):
            problem = "it has the marks of a merge conflict"
        raise ConfigError(
            f"{file}: is not a valid lock: {problem}; restore it, or run `plugbridge lock`"
        ) from None
    return entries


def write_lock(file: Path, entries: Entries) -> None:
    """A reader sees the old file or the new one, never a part. Raises OSError."""
    file = Path(os.path.realpath(file))  # A symlink stays one.
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as output:
            output.write(_render(entries).encode())
            output.flush()
            os.fsync(output.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(file.stat().st_mode)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _render(entries: Entries) -> str:
    plugins = {id: _Plugin() for id in sorted({key.plugin for key in entries})}
    for key in sorted(entries):
        entry = msgspec.json.decode(entries[key])
        if key.kind == "instructions":
            plugins[key.plugin].instructions = entry["text"].split("\n")
        else:
            plugins[key.plugin].by_kind()[key.kind][key.name] = entry
    text = msgspec.json.format(msgspec.json.encode(_File(FORMAT_VERSION, plugins)), indent=2)
    return reviewable(text.decode()) + "\n"
