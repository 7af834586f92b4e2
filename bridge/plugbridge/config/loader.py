"""Merges the sources and applies the rules that depend on which file said what."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from .assignments import assign
from .between_tables import mistakes_between_tables
from .entry import ConfigError, Entry, LackError
from .fields import resolve_path
from .kinds import PLUGIN_TYPES
from .kinds.lacking import lacking, without_its_kind
from .lock import LockedConfig, lock_file, read_lock
from .plugins import PluginConfig, own_keys
from .private_paths import files_of_secrets, private_paths
from .pruning import prune_for_fetching
from .reader import files_named_in, note_lacks, read, read_table
from .reading import Reading, is_within
from .server_folder import private_folder, unmade_private_folder
from .settings import Config
from .sources import DEFAULT_SOURCE, read_source


class Draft(NamedTuple):
    config: Config
    """It may lack keys and hold stand-ins, so it must never serve."""
    root: Entry
    reading: Reading
    disabled: list[str]
    """The ids of the plugins that are in neither `config` nor `root`."""


def load(
    sources: Sequence[str],
    *,
    with_lock: bool = True,
    assignments: Sequence[str] = (),
    preferred: str = "",
    for_fetching: bool = False,
) -> Config:
    """Read TOML files and Python plugin files; later ones override earlier ones key by key.

    No sources means ./plugbridge.toml. Raises ConfigError. Under `locked = true` it reads the lock too,
    unless `with_lock` is false. The `assignments` of --set go to the plugin `preferred`, if they name none.
    `for_fetching` leaves out what no installation depends on, so the result must never serve.

    A plugin that lacks a variable or a secret's file gets an `obstacle`. Elsewhere, that is an error.
    """
    documents = list(map(read_source, source_files(sources)))
    draft = examine(
        documents,
        with_lock=with_lock,
        assignments=assignments,
        preferred=preferred,
        for_fetching=for_fetching,
    )
    return _accepted(draft, plugins_may_lack=not for_fetching)


def load_documents(documents: Sequence[Entry], *, with_lock: bool) -> Config:
    """For sources that are not yet written. Unlike `load`, it lets no plugin lack anything."""
    return _accepted(examine(documents, with_lock=with_lock), plugins_may_lack=False)


def source_files(sources: Sequence[str]) -> list[Path]:
    if not all(sources):
        raise ConfigError("a source is empty; name a TOML file or a Python plugin file")
    return [resolve_path(source, Path.cwd()) for source in sources or [DEFAULT_SOURCE]]


def examine(
    documents: Sequence[Entry],
    *,
    with_lock: bool = True,
    assignments: Sequence[str] = (),
    preferred: str = "",
    for_fetching: bool = False,
) -> Draft:
    """Applies every rule that it can, and notes what is wrong instead of raising it. It writes nothing."""
    files = tuple(each.file for each in documents)
    root, *others = documents
    secrets = [file for each in documents for file in files_of_secrets(each)]
    set_aside: dict[str, Entry] = {}
    for later in others:
        _forget_replaced_locations(root, later, set_aside)
        root = root.overridden_by(later)

    reading = Reading()
    disabled = _remove_disabled(root, reading)
    if for_fetching:
        prune_for_fetching(root)
    entries = root.under("plugins")
    assign(entries, assignments, preferred)
    note_lacks(root, reading)
    config = read_table(Config, root, hidden=["sources", "named_files", "private_paths"], reading=reading)
    config = replace(config, sources=files, named_files=tuple(files_named_in(root)))
    plugins = {id: _completed(id, entry, config, reading) for id, entry in entries.items()}
    config = replace(config, plugins=plugins)
    config = replace(config, private_paths=private_paths(config, [*secrets, *config.named_files]))
    reading.mistakes += mistakes_between_tables(config, root, reading)
    if config.locked and with_lock:
        try:
            config = LockedConfig(**asdict(config), lock=read_lock(lock_file(config)))
        except ConfigError as error:
            until = "Until then no configuration edit takes effect, not even one that revokes a token"
            reading.mistakes.append(ConfigError(f"{error}. {until}"))
    return Draft(config, root, reading, disabled)


def _accepted(draft: Draft, *, plugins_may_lack: bool) -> Config:
    config, root, reading, _ = draft
    if reading.mistakes:
        raise reading.mistakes[0]
    for lack in reading.lacks:
        if not (plugins_may_lack and is_within(lack.key, "plugins")):
            raise lack
    plugins = {}
    for id, entry in root.under("plugins").items():
        plugin = config.plugins[id]
        if reading.lacks_in(entry.key):
            plugin = lacking(plugin, entry, reading)
        elif plugin.launch and plugin.launch.cwd == unmade_private_folder(id, config.sources):
            try:
                plugin = replace(plugin, cwd=private_folder(id, config.sources))
            except OSError as error:
                fix = "set XDG_STATE_HOME to a writable folder, or cwd"
                raise entry.error(f"has no private folder to work in: {error}; {fix}") from None
        plugins[id] = plugin
    return replace(config, plugins=plugins)


def _remove_disabled(root: Entry, reading: Reading) -> list[str]:
    """A disabled plugin is not read at all, so its variables and files need not exist."""
    entries, disabled = root.under("plugins"), {}
    for id, entry in list(entries.items()):
        with suppress(ConfigError):  # The plugin then stays, and its `enabled` is reported as any other key.
            if "enabled" in entry.table and not read(bool, entry.table["enabled"]):
                disabled[id] = entries.pop(id)
    for id, entry in disabled.items():
        # A line that is added to the end of a file lands in its last table.
        if "locked" in entry.table:
            reading.mistakes.append(
                entry.table["locked"].error("has no effect here; move it above the first table")
            )
        # No source says where it is, so it may be a misspelling that leaves the intended plugin running.
        nearest = difflib.get_close_matches(id, entries, 1)
        if nearest and not entry.table.keys() & PLUGIN_TYPES.keys():
            problem = (
                f"disables a plugin that no source defines; did you mean {nearest[0]}? If not, remove it"
            )
            reading.mistakes.append(entry.error(problem))
    return list(disabled)


def _completed(id: str, entry: Entry, config: Config, reading: Reading) -> PluginConfig:
    plugin = config.plugins.get(id)
    if plugin is None:
        return without_its_kind(entry)
    location = next(each for key, each in entry.table.items() if key in PLUGIN_TYPES)
    largest = max(config.limits.result_size, config.limits.stored_result if plugin.previews else 0)
    plugin = plugin.with_result_limit(largest)
    if "env_file" in entry.table and reading.lacks_in(f"{entry.key}.env_file"):
        plugin = replace(plugin, env_file=None)
    try:
        return plugin.completed(id, entry, location.file.parent, config.sources)
    except LackError as error:
        reading.lacks.append(error)
        return _completed(id, entry, config, reading)
    except ConfigError as error:
        if any(is_within(key, entry.key) for key in reading.left_out):
            reading.unchecked.append(entry.key)
        else:
            reading.mistakes.append(error)
        return plugin


def _forget_own_code(plugin: Entry) -> None:
    """Removes what was said of the operator's own code, and must not pass to a package that replaces it."""
    for key in ("cwd", "watch"):
        plugin.table.pop(key, None)
    if "sandbox" in plugin.table and plugin.table["sandbox"].value is False:
        del plugin.table["sandbox"]


def _forget_replaced_locations(earlier: Entry, later: Entry, set_aside: dict[str, Entry]) -> None:
    """TOML cannot unset a key, so a new location removes the old one, and the keys that went only with it.

    A plugin's sandbox is only `set_aside`, and holds again if a still later source launches the plugin.
    """
    for plugin_id, new in later.under("plugins").items():
        old = earlier.under("plugins").get(plugin_id)
        location = next((key for key in PLUGIN_TYPES if key in new.table), None)
        if old is None or location is None or not isinstance(old.value, dict):
            continue
        if "package" in old.table:  # Its sandbox needs no key, and must outlast it all the same.
            old.table.setdefault("sandbox", Entry.of(True, old.file, f"{old.key}.sandbox"))
        elif location == "package":
            _forget_own_code(old)
        if sandbox := old.table.get("sandbox") or set_aside.get(plugin_id):
            old.table["sandbox"] = set_aside[plugin_id] = sandbox
        specific = {key for kind in PLUGIN_TYPES.values() for key in own_keys(kind)}
        for key in specific.difference(own_keys(PLUGIN_TYPES[location])):
            old.table.pop(key, None)
