"""`--set [PLUGIN:]NAME=VALUE`, which overrides the files. No error shows the value, which may be a secret."""

import difflib
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from .entry import ConfigError, Entry, joined
from .fields import PLUGIN_ID
from .plugin_settings import COMMAND_LINE, Settings, SettingsTable
from .reader import read

_ASSIGNMENT = re.compile(rf"(?:(?P<plugin>{PLUGIN_ID}):)?(?P<name>[^=\n]+)=(?P<value>.*)", re.DOTALL)
_FORM = "write NAME=VALUE, such as depth=50 or limits.rows=10"
_TAKE_SETTINGS = {"python", "command", "package"}


def assign(plugins: Mapping[str, Entry], assignments: Sequence[str], preferred: str = "") -> None:
    """Puts each in its plugin's `settings`. One that names none goes to `preferred`, or to the only one."""
    takers = [id for id, entry in plugins.items() if entry.table.keys() & _TAKE_SETTINGS]
    for text in assignments:
        match = _ASSIGNMENT.fullmatch(text)
        if match is None:
            raise ConfigError(f"--set: {_FORM}")
        path = _path(match["name"])
        id = _chosen(match["plugin"] or (preferred if preferred in plugins else ""), takers, match["name"])
        entry = plugins[id]
        for step in ("settings", *path[:-1]):
            # A key that is missing belongs in the plugin's file.
            entry = entry.table.setdefault(step, Entry({}, entry.file, joined(entry.key, step)))
            if not isinstance(entry.value, dict):
                raise ConfigError(f"--set {match['name']}: {entry.key} is not a table; set the whole of it")
        entry.table[path[-1]] = Entry(match["value"], COMMAND_LINE, joined(entry.key, path[-1]))


def settings_from(assignments: Sequence[str]) -> SettingsTable:
    """For a plugin that no file configures."""
    plugin = Entry.of({"command": [], "settings": {}}, COMMAND_LINE)
    assign({"checked": plugin}, assignments)
    table: SettingsTable = read(Settings, plugin.table["settings"])
    return table


def _path(name: str) -> list[str]:
    try:
        table: Any = tomllib.loads(f"{name} = 0")
    except (tomllib.TOMLDecodeError, RecursionError):
        table = {}
    path = []
    while isinstance(table, dict) and table:
        ((step, table),) = table.items()
        path.append(step)
    if table != 0:
        raise ConfigError(f'--set: the name is not a TOML key; {_FORM}, and put any odd part in "quotes"')
    return path


def _chosen(named: str, takers: list[str], name: str) -> str:
    if named in takers:
        return named
    if named:
        nearest = difflib.get_close_matches(named, takers, 1)
        fix = f"; did you mean {nearest[0]}?" if nearest else ""
        raise ConfigError(f"--set {name}: {named} is not an enabled plugin that takes settings{fix}")
    if not takers:
        raise ConfigError(
            f"--set {name}: only a plugin with python, command or package takes settings; there is none"
        )
    if len(takers) > 1:
        raise ConfigError(
            f"--set {name}: say which of {', '.join(takers)} it is for, as in --set {takers[0]}:{name}=..."
        )
    return takers[0]
