"""What a reload still applies when the configuration has a mistake: its limits on access.

A valid `[auth]` or toolset is applied whole. Of the rest, only what can be read and is stricter than before.
A table that is not valid TOML might have overridden any other, so beside one, nothing is applied whole.
"""

import operator
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from .access import AuthConfig, JwtConfig, RateLimit, TokenConfig
from .entry import ConfigError, Entry
from .kinds.lacking import LackingPlugin
from .plugins import Approve, PluginConfig, PromptConfig, ToolConfig
from .private_paths import files_of_secrets
from .reader import fields_of, read
from .reading import Reading
from .sandbox import SandboxConfig
from .settings import Config
from .sources import python_plugin, read_source
from .toolsets import ToolsetConfig
from .units import Rate

S = TypeVar("S", bound=Struct)
T = TypeVar("T")
# For each key that limits access, what gives the stricter of its old value and its new one.
Rules = Mapping[str, Callable[[Any, Any], object]]

_TABLE_START = re.compile(r"^(?=[ \t]*\[)", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{(\w+)")
# From the least strict to the most.
_APPROVERS: tuple[Approve, ...] = (False, "caller", "admin")


def _common(old: tuple[T, ...] | None, new: tuple[T, ...] | None) -> tuple[T, ...] | None:
    """None stands for no limit."""
    if old is None or new is None:
        return new if old is None else old
    return tuple(each for each in old if each in new)


def _union(old: tuple[T, ...], new: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(old + new))


def _earlier(*moments: float | None) -> float | None:
    return min((moment for moment in moments if moment is not None), default=None)


def _slower(*rates: Rate | None) -> Rate | None:
    return min(filter(None, rates), key=lambda rate: rate.calls / rate.seconds, default=None)


def _lower_limit(old: RateLimit | None, new: RateLimit) -> RateLimit | None:
    if new == RateLimit():
        return old
    return _stricter(old or new, asdict(new), {"per_tenant": _slower, "per_user": _slower})


def _higher_approver(old: Approve | None, new: Approve, inherited: Approve = False) -> Approve | None:
    """`inherited` is in force for a tool that sets none."""
    return new if _APPROVERS.index(new) > _APPROVERS.index(inherited if old is None else old) else old


_AUTH: Rules = {"allow_ips": _common, "blocked_users": _union}
_TOKEN: Rules = {"scopes": _common, "tenants": _common, "toolsets": _common, "expires": _earlier}
_TOOLSET: Rules = {"include": _common, "exclude": _union, "scopes": _union, "groups": _common}
_PLUGIN_OR_ITEM: Rules = {
    "enabled": operator.and_,
    "hidden": operator.or_,
    "scopes": _union,
    "credentials": _common,
    "approve": _higher_approver,
    "rate_limit": _lower_limit,
}


def tightened(config: Config) -> Config:
    """The configuration in force, with the limits on access that its sources now have."""
    sources = _Sources(config.sources)
    toolsets = _toolsets(config.toolsets, sources)
    plugins = {id: _plugin(id, plugin, sources) for id, plugin in config.plugins.items()}
    auth = _auth(config.auth, sources)
    if auth:
        # A token may name only toolsets that exist.
        known = {"toolsets": tuple(toolsets)}
        tokens = (_stricter(token, known, _TOKEN) if token.toolsets else token for token in auth.tokens)
        auth = replace(auth, tokens=tuple(tokens), jwt=_still_confining(auth.jwt, config.auth))
    if not (auth and auth.jwt and auth.jwt.groups_claim):
        toolsets = {name: replace(toolset, groups=()) for name, toolset in toolsets.items()}
    config = replace(config, auth=auth, toolsets=toolsets, plugins=plugins)
    if not any(plugin.confinement for plugin in plugins.values()):
        return config
    private = _union(config.private_paths, tuple(files_of_secrets(sources.root)))
    return replace(config, private_paths=private)


class _Sources:
    """The sources merged, without the tables that are not valid TOML."""

    def __init__(self, files: tuple[Path, ...]) -> None:
        self._broken: list[str] = []
        self._lacks_a_file = False
        root = Entry({}, Path())
        for file in files:
            root = root.overridden_by(self._read(file))
        self.root = root
        self.is_valid_toml = not self._broken and not self._lacks_a_file
        unknown = [repr(entry) for key, entry in root.table.items() if key not in Config.__struct_fields__]
        text = _COMMENT.sub("", "\n".join(self._broken + unknown))
        self._unread = " ".join([text, *(os.environ.get(name, "") for name in _VARIABLE.findall(text))])

    def may_have(self, name: str) -> bool:
        """Whether it may be in a part that could not be read. Then its absence is no removal."""
        return self._lacks_a_file or self.mentions(name)

    def mentions(self, name: str) -> bool:
        """Whether a table with a typo does."""
        return re.search(rf"(?i)(?<![\w-]){re.escape(name)}(?![\w-])", self._unread) is not None

    def _read(self, file: Path) -> Entry:
        if file.suffix == ".py":
            return Entry.of(python_plugin(file), file)  # It says the same even if it is gone.
        try:
            return read_source(file)
        except ConfigError:
            text = _legible_text(file)
        self._lacks_a_file |= text is None
        tables = _TABLE_START.split(text or "")
        valid = [table for table in tables if _parse(table) is not None]
        document = _parse("".join(valid))
        self._broken += tables if document is None else set(tables) - set(valid)
        return Entry.of(document or {}, file)


def _legible_text(file: Path) -> str | None:
    """A byte that is not UTF-8, as in a comment, spoils nothing else. NULs are a sign of UTF-16."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return None
    return None if "\0" in text else text


def _parse(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _valid(kind: type[S], entry: Entry | None) -> S | None:
    try:
        return read(kind, entry) if entry else None
    except ConfigError:
        return None


def _readable(kind: type[Struct], table: Mapping[str, Entry], rules: Rules | None = None) -> dict[str, Any]:
    """The keys of a table that are valid, even if the whole is not.

    Where `rules` make each item of a list a limit of its own, the valid items count beside a mistaken one.
    """
    fields, values = fields_of(kind), {}
    for key in table.keys() & fields.keys():
        by_item = Reading() if rules and rules.get(key) is _union else None
        with suppress(ConfigError):
            values[key] = read(fields[key].type, table[key], reading=by_item)
    return values


def _stricter(old: S, new: Mapping[str, Any], rules: Rules) -> S:
    return replace(old, **{key: rules[key](getattr(old, key), new[key]) for key in new.keys() & rules.keys()})


def _auth(old: AuthConfig | None, sources: _Sources) -> AuthConfig | None:
    new = _valid(AuthConfig, sources.root.table.get("auth"))
    if new and sources.is_valid_toml:
        return new
    if old is None:
        return AuthConfig() if "auth" in sources.root.table else None
    table = sources.root.under("auth")

    jwt = old.jwt if "jwt" in table or sources.may_have("jwt") else None
    if jwt and sources.is_valid_toml:
        jwt = _valid(JwtConfig, table.get("jwt")) or jwt

    allow_ips = old.allow_ips if "allow_ips" in table or sources.may_have("allow_ips") else ()
    kept = replace(
        old, allow_ips=allow_ips, tokens=_tokens(old.tokens, table.get("tokens"), sources), jwt=jwt
    )
    return _stricter(kept, _readable(AuthConfig, table, _AUTH), _AUTH)


def _still_confining(jwt: JwtConfig | None, old: AuthConfig | None) -> JwtConfig | None:
    """The loss of `groups_claim` may be the very mistake, and it would give every JWT the whole catalog."""
    if jwt and old and old.jwt:
        return replace(jwt, groups_claim=jwt.groups_claim or old.jwt.groups_claim)
    return jwt


def _tokens(old: tuple[TokenConfig, ...], entry: Entry | None, sources: _Sources) -> tuple[TokenConfig, ...]:
    """A token stays only while its hash is still written down."""
    by_hash = {}
    for each in entry.value if entry and isinstance(entry.value, list) else ():
        # In a valid token, a key that is left out has its default. In another, it may be misspelt.
        valid = _valid(TokenConfig, each)
        new = asdict(valid) if valid else _readable(TokenConfig, each.table)
        by_hash[new.get("sha256", "").lower()] = new
    # A list that can be read is believed, even though a missing file might have replaced it.
    is_unread = sources.mentions if entry else sources.may_have
    kept = [token for token in old if token.sha256.lower() in by_hash or is_unread(token.sha256)]
    return tuple(_stricter(token, by_hash.get(token.sha256.lower(), {}), _TOKEN) for token in kept)


def _toolsets(old: Mapping[str, ToolsetConfig], sources: _Sources) -> dict[str, ToolsetConfig]:
    table, toolsets = sources.root.under("toolsets"), {}
    for name, toolset in old.items():
        if name in table:
            new = _valid(ToolsetConfig, table[name]) if sources.is_valid_toml else None
            readable = _readable(ToolsetConfig, table[name].table, _TOOLSET)
            toolsets[name] = new or _stricter(toolset, readable, _TOOLSET)
        elif sources.may_have(name):
            toolsets[name] = toolset
    return toolsets


def _plugin(id: str, old: PluginConfig, sources: _Sources) -> PluginConfig:
    """One that was removed or disabled goes on running, hidden from clients."""
    entry = sources.root.under("plugins").get(id)
    if entry is None:
        return old if sources.may_have(id) else replace(old, hidden=True)
    if "package" in entry.table and sources.is_valid_toml:  # With no key, it has the narrowest sandbox.
        entry.table.setdefault("sandbox", Entry.of(True, entry.file, f"{entry.key}.sandbox"))
    readable = _readable(PluginConfig, entry.table, _PLUGIN_OR_ITEM)
    new = _stricter(_confined(old, entry), readable, _PLUGIN_OR_ITEM)
    rules: Rules = {**_PLUGIN_OR_ITEM, "approve": partial(_higher_approver, inherited=new.approve)}
    tools = _items(old.tools, ToolConfig(), entry.under("tools"), rules)
    prompts = _items(old.prompts, PromptConfig(), entry.under("prompts"), rules)
    return replace(new, enabled=True, hidden=new.hidden or not new.enabled, tools=tools, prompts=prompts)


def _confined(plugin: PluginConfig, entry: Entry) -> PluginConfig:
    """With the narrower of its sandboxes. A new one with a mistake grants only what can be read of it."""
    launch, written, old = plugin.launch, entry.table.get("sandbox"), plugin.confinement
    if not (written and (launch or isinstance(plugin, LackingPlugin))):
        return plugin
    try:
        new = read(bool | SandboxConfig, written)
    except ConfigError:
        new = replace(old or SandboxConfig(), **_readable(SandboxConfig, written.table))
    if new is False:
        return plugin
    sandbox = SandboxConfig() if new is True else new
    if old and (sandbox := old.common(sandbox)) == old:
        return plugin
    if launch is None:  # An old version may still be running.
        return replace(plugin, sandbox=sandbox)
    # The bridge cannot reach a port in a sandbox that has its own network.
    return replace(launch, sandbox=sandbox, transport=launch.transport if sandbox.network is True else "unix")


def _items(old: Mapping[str, S], default: S, table: Mapping[str, Entry], rules: Rules) -> dict[str, S]:
    items = dict(old)
    for name, entry in table.items():
        item = _stricter(old.get(name, default), _readable(type(default), entry.table, rules), rules)
        if item != default:
            items[name] = item
    return items
