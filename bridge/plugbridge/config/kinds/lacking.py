"""What a plugin of any kind becomes while it lacks a variable or a secret's file.

It has no command, address or package, so nothing can be run, reached or fetched with a stand-in. It keeps
what a reload needs, to decide whether an old version may go on serving, and under which rules.
"""

from contextlib import suppress
from pathlib import Path

from plugbridge.config.credentials import ServerCredential
from plugbridge.config.entry import ConfigError, Entry
from plugbridge.config.plugins import PluginConfig
from plugbridge.config.reader import read, read_table
from plugbridge.config.reading import Reading
from plugbridge.config.sandbox import SandboxConfig

_SHARED_KEYS = PluginConfig.__struct_fields__
# An old version can do with the defaults of these. Any other key that it obeys may be meant to restrict it.
_TUNING = {
    "on_demand",
    "idle_timeout",
    "start_timeout",
    "timeout",
    "max_concurrency",
    "probe_interval",
    "breaker",
}
_POLICY = {*_SHARED_KEYS, "sandbox"} - _TUNING


class LackingPlugin(PluginConfig, frozen=True, kw_only=True):
    sandbox: bool | SandboxConfig = False
    lacked: str = ""
    is_policy_known: bool = True
    in_env: tuple[str, ...] = ()
    in_headers: tuple[str, ...] = ()
    oauth: ServerCredential | None = None
    own_files: tuple[Path, ...] = ()
    watch: tuple[str, ...] = ()

    @property
    def obstacle_for_callers(self) -> str:
        return f"cannot start without {self.lacked}"

    @property
    def has_known_policy(self) -> bool:
        return self.is_policy_known

    @property
    def confinement(self) -> SandboxConfig | None:
        return SandboxConfig() if self.sandbox is True else self.sandbox or None

    @property
    def env_credentials(self) -> tuple[str, ...]:
        return self.in_env

    @property
    def header_credentials(self) -> tuple[str, ...]:
        return self.in_headers

    @property
    def own_credential(self) -> ServerCredential | None:
        return self.oauth

    @property
    def watch_patterns(self) -> tuple[str, ...]:
        return self.watch

    def files(self) -> list[Path]:
        return list(self.own_files)


def without_its_kind(entry: Entry) -> PluginConfig:
    """The keys that all plugins have, of one that cannot be read whole. Its problems are noted already."""
    table = {key: item for key, item in entry.table.items() if key in (*_SHARED_KEYS, "sandbox")}
    return read_table(LackingPlugin, Entry(table, entry.file, entry.key), reading=Reading())


def lacking(plugin: PluginConfig, entry: Entry, reading: Reading) -> LackingPlugin:
    """`plugin` is what could be read of `entry`."""

    def knows(*keys: str) -> bool:
        return not any(reading.lacks_in(f"{entry.key}.{key}") for key in keys)

    lacks = reading.lacks_in(entry.key)
    is_policy_known = knows(*_POLICY)
    shared = {key: getattr(plugin, key) for key in _SHARED_KEYS}
    shared["obstacle"] = ". ".join(map(str, lacks))
    shared["hidden"] = plugin.hidden or not is_policy_known
    files = plugin.files()
    if "env_file" in entry.table:
        with suppress(ConfigError):
            files.append(read(Path, entry.table["env_file"]))
    # A user's token must not be refreshed, and so perhaps lost, with a stand-in for the client's secret.
    has_oauth = knows("mcp", "oauth")
    return LackingPlugin(
        **shared,
        sandbox=plugin.confinement or False,
        lacked=" and ".join(dict.fromkeys(each.what for each in lacks)),
        is_policy_known=is_policy_known,
        in_env=plugin.env_credentials,
        in_headers=plugin.header_credentials if has_oauth or not plugin.own_credential else (),
        oauth=plugin.own_credential if has_oauth else None,
        own_files=tuple(files),
        watch=plugin.watch_patterns,
    )
