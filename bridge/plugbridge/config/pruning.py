"""Takes out of the sources what only a serving bridge needs, so that `fetch` can do without its secrets.

Only known keys are taken out. A misspelt `sandbox` is still a mistake, and nothing is installed outside one.
"""

import re
from pathlib import Path

from .entry import ConfigError, Entry
from .reader import read

_TABLES = "auth", "identity", "llm", "credentials", "guardrails", "toolsets"
_STATE_KEYS = "url", "seal_keys"
_PLUGIN_KEYS = "settings", "llm", "credentials", "tools", "prompts"
# Without its own index, an installer would look for the same names in the public one.
_STEERS_AN_INSTALLER = re.compile(r"(UV|PIP|NPM|XDG)_.*|.*_PROXY|PATH|HOME|NETRC", re.IGNORECASE)


def prune_for_fetching(root: Entry) -> None:
    _drop(root.table, _TABLES)
    _drop(root.under("state"), _STATE_KEYS)
    plugins = root.under("plugins")
    _drop(plugins, tuple(id for id, entry in plugins.items() if _is_remote(entry)))
    for entry in plugins.values():
        _drop(entry.table, _PLUGIN_KEYS)
        env = entry.under("env")
        unset = (name for name, value in env.items() if not _can_be_read(value))
        _drop(env, tuple(name for name in unset if not _STEERS_AN_INSTALLER.fullmatch(name)))
        # Another plugin's may name its index. A package's dependencies are locked, with their hashes.
        if "package" in entry.table and "env_file" in entry.table and not _is_there(entry.table["env_file"]):
            del entry.table["env_file"]


def _is_remote(plugin: Entry) -> bool:
    server = plugin.table.get("mcp")
    return bool(
        plugin.table.keys() & {"address", "grpc", "openapi"} or (server and isinstance(server.value, str))
    )


def _can_be_read(value: Entry) -> bool:
    try:
        read(str, value)
    except ConfigError:
        return False
    return True


def _is_there(file: Entry) -> bool:
    return _can_be_read(file) and bool(read(Path, file).exists())


def _drop(table: dict[str, Entry], keys: tuple[str, ...]) -> None:
    for key in keys:
        table.pop(key, None)
