"""Merges the sources and applies the rules that depend on which file said what."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from .assignments import assign
from .entry import ConfigError, Entry
from .fields import resolve_path
from .kinds import PLUGIN_TYPES
from .lock import LockedConfig, lock_file, read_lock
from .plugins import own_keys
from .private_paths import check_grants, files_of_secrets, private_paths
from .pruning import prune_for_fetching
from .reader import files_named_in, read, read_table
from .settings import Config
from .sources import DEFAULT_SOURCE, read_source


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
    """
    if not all(sources):
        raise ConfigError("a source is empty; name a TOML file or a Python plugin file")
    files = tuple(resolve_path(source, Path.cwd()) for source in sources or [DEFAULT_SOURCE])
    documents = list(map(read_source, files))
    return load_documents(
        documents,
        with_lock=with_lock,
        assignments=assignments,
        preferred=preferred,
        for_fetching=for_fetching,
    )


def load_documents(
    documents: Sequence[Entry],
    *,
    with_lock: bool,
    assignments: Sequence[str] = (),
    preferred: str = "",
    for_fetching: bool = False,
) -> Config:
    """As `load`, for sources that have been read, or that are not yet written."""
    files = tuple(each.file for each in documents)
    root, *others = documents
    secrets = [file for each in documents for file in files_of_secrets(each)]
    set_aside: dict[str, Entry] = {}
    for later in others:
        _forget_replaced_locations(root, later, set_aside)
        root = root.overridden_by(later)

    # A disabled plugin is not read at all, so its variables and files need not exist.
    entries = root.under("plugins")
    disabled = {
        plugin_id: entries.pop(plugin_id)
        for plugin_id, entry in list(entries.items())
        if "enabled" in entry.table and not read(bool, entry.table["enabled"])
    }
    for plugin_id, entry in disabled.items():
        # A line that is added to the end of a file lands in its last table.
        if "locked" in entry.table:
            raise entry.table["locked"].error("has no effect here; move it above the first table")
        # No source says where it is, so it may be a misspelling that leaves the intended plugin running.
        nearest = difflib.get_close_matches(plugin_id, entries, 1)
        if nearest and not entry.table.keys() & PLUGIN_TYPES.keys():
            raise entry.error(
                f"disables a plugin that no source defines; did you mean {nearest[0]}? If not, remove it"
            )

    if for_fetching:
        prune_for_fetching(root)
    assign(entries, assignments, preferred)
    config = read_table(Config, root, hidden=["sources", "named_files", "private_paths"])
    _check_credentials(config, root)
    plugins = {}
    for id, plugin in config.plugins.items():
        location = next(entry for key, entry in entries[id].table.items() if key in PLUGIN_TYPES)
        largest = max(config.limits.result_size, config.limits.stored_result if plugin.previews else 0)
        plugins[id] = plugin.with_result_limit(largest).completed(
            id, entries[id], location.file.parent, files
        )
    config = replace(config, plugins=plugins, sources=files, named_files=tuple(files_named_in(root)))
    config = replace(config, private_paths=private_paths(config, [*secrets, *config.named_files]))
    check_grants(config, root)
    if not (config.locked and with_lock):
        return config
    try:
        lock = read_lock(lock_file(config))
    except ConfigError as error:
        raise ConfigError(
            f"{error}. Until then no configuration edit takes effect, not even one that revokes a token"
        ) from None
    return LockedConfig(**asdict(config), lock=lock)


def _check_credentials(config: Config, root: Entry) -> None:
    for id, plugin in config.plugins.items():
        entry = root.under("plugins")[id]
        for name in plugin.granted_credentials:
            if name not in config.credentials:
                nearest = difflib.get_close_matches(name, config.credentials, 1)
                fix = f"did you mean {nearest[0]}?" if nearest else f"add [credentials.{name}]"
                raise entry.error(f"uses the credential {name!r}, which is not defined; {fix}")
        if plugin.own_credential and id in config.credentials:
            raise entry.table["oauth"].error(
                f"gives a credential the plugin's id as its name, and [credentials.{id}] has that; rename one"
            )
    if config.all_credentials and config.state.url and not config.state.seal_keys:
        raise root.table["state"].error(
            "needs seal_keys, with which every bridge encrypts users' credentials; "
            'add seal_keys = ["${SEAL_KEY}"], and make the key with: openssl rand -hex 32'
        )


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
