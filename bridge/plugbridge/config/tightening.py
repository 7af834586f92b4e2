"""What a reload still applies when the configuration has a mistake: its limits on access.

A valid `[auth]` or toolset is applied whole. Of the rest, only what can be read and is stricter than before.
A table that is not valid TOML might have overridden any other, so beside one, nothing is applied whole.
"""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from .access import AuthConfig, JwtConfig, RateLimit, TokenConfig
from .entry import Entry
from .errors import ConfigError
from .plugins import Approve, PluginConfig, PromptConfig, ToolConfig
from .reader import read
from .settings import Config
from .sources import python_plugin, read_source
from .toolsets import ToolsetConfig
from .units import Rate

S = TypeVar("S", bound=Struct)

_TABLE_START = re.compile(r"^(?=[ \t]*\[)", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{(\w+)")
# From the least strict to the most.
_APPROVERS: tuple[Approve, ...] = (False, "caller", "admin")
_RESTRICTIONS = ("enabled", "hidden", "scopes", "approve", "rate_limit")


def tightened(config: Config) -> Config:
    """The configuration in force, with the limits on access that its sources now have."""
    sources = _Sources(config.sources)
    toolsets = _toolsets(config.toolsets, sources)
    plugins = {id: _plugin(id, plugin, sources) for id, plugin in config.plugins.items()}
    auth = _auth(config.auth, sources)
    if auth:
        auth = replace(auth, tokens=tuple(_within(token, toolsets) for token in auth.tokens))
    return replace(config, auth=auth, toolsets=toolsets, plugins=plugins)


class _Sources:
    """The sources merged, without the tables that are not valid TOML."""

    def __init__(self, files: tuple[Path, ...]) -> None:
        self._broken: list[str] = []
        self._lacks_a_file = False
        root = Entry({}, Path())
        for file in files:
            root = root.overridden_by(self._read(file))
        self.tables = root.table
        unknown = [repr(entry) for key, entry in root.table.items() if key not in Config.__struct_fields__]
        text = _COMMENT.sub("", "\n".join(self._broken + unknown))
        self._unread = " ".join([text, *(os.environ.get(name, "") for name in _VARIABLE.findall(text))])

    @property
    def is_valid_toml(self) -> bool:
        return not self._broken and not self._lacks_a_file

    def table(self, key: str) -> dict[str, Entry]:
        return self.tables[key].table if key in self.tables else {}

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


def _read_keys(old: S, table: Mapping[str, Entry], keys: tuple[str, ...]) -> dict[str, Any]:
    """Those of these keys of `old` that the table has, with valid values."""
    annotations, values = get_type_hints(type(old), include_extras=True), {}
    for key in table.keys() & annotations.keys() & set(keys):
        try:
            values[key] = read(annotations[key], table[key])
        except ConfigError:
            continue
    return values


def _valid(kind: type[S], entry: Entry | None) -> S | None:
    try:
        return read(kind, entry) if entry else None
    except ConfigError:
        return None


def _auth(old: AuthConfig | None, sources: _Sources) -> AuthConfig | None:
    new = _valid(AuthConfig, sources.tables.get("auth"))
    if new and sources.is_valid_toml:
        return new
    if old is None:
        return AuthConfig() if "auth" in sources.tables else None
    table = sources.table("auth")

    jwt = old.jwt if "jwt" in table or sources.may_have("jwt") else None
    if jwt and sources.is_valid_toml:
        jwt = _valid(JwtConfig, table.get("jwt")) or jwt

    allow_ips = old.allow_ips if "allow_ips" in table or sources.may_have("allow_ips") else ()
    listed = _read_keys(old, table, ("allow_ips",)).get("allow_ips", allow_ips)
    allow_ips = tuple(network for network in allow_ips if network in listed)

    return AuthConfig(allow_ips=allow_ips, tokens=_tokens(old.tokens, table.get("tokens"), sources), jwt=jwt)


def _tokens(old: tuple[TokenConfig, ...], entry: Entry | None, sources: _Sources) -> tuple[TokenConfig, ...]:
    """A token stays only while its hash is still written down."""
    if not old:
        return ()
    entries = entry.value if entry and isinstance(entry.value, list) else []
    by_hash = {
        _read_keys(old[0], each.table, ("sha256",)).get("sha256", "").lower(): each for each in entries
    }
    # A list that can be read is believed, even though a missing file might have replaced it.
    is_unread = sources.mentions if entry else sources.may_have
    kept = []
    for token in old:
        if token.sha256.lower() in by_hash:
            kept.append(_narrowed(token, by_hash[token.sha256.lower()]))
        elif is_unread(token.sha256):
            kept.append(token)
    return tuple(kept)


def _narrowed(token: TokenConfig, entry: Entry) -> TokenConfig:
    new = _valid(TokenConfig, entry) or replace(
        token, **_read_keys(token, entry.table, ("scopes", "tenants", "toolsets", "expires"))
    )
    toolsets = token.toolsets if new.toolsets is None else new.toolsets
    if toolsets and token.toolsets is not None:
        toolsets = _common(toolsets, token.toolsets)
    return replace(
        token,
        scopes=_common(token.scopes, new.scopes),
        tenants=_common(token.tenants, new.tenants),
        toolsets=toolsets,
        expires=min((each for each in (token.expires, new.expires) if each is not None), default=None),
    )


def _within(token: TokenConfig, toolsets: Mapping[str, ToolsetConfig]) -> TokenConfig:
    if token.toolsets is None:
        return token
    return replace(token, toolsets=_common(token.toolsets, tuple(toolsets)))


def _toolsets(old: Mapping[str, ToolsetConfig], sources: _Sources) -> dict[str, ToolsetConfig]:
    table, toolsets = sources.table("toolsets"), {}
    for name, toolset in old.items():
        if name in table:
            new = _valid(ToolsetConfig, table[name])
            toolsets[name] = new if new and sources.is_valid_toml else _restricted(toolset, table[name])
        elif sources.may_have(name):
            toolsets[name] = toolset
    return toolsets


def _restricted(old: ToolsetConfig, entry: Entry) -> ToolsetConfig:
    new = _read_keys(old, entry.table, ("include", "exclude", "scopes"))
    include = _common(old.include, new.get("include", old.include))
    exclude = _union(old.exclude, new.get("exclude", ()) if include else ("*",))
    scopes = _union(old.scopes, new.get("scopes", ()))
    return replace(old, include=include or old.include, exclude=exclude, scopes=scopes)


def _plugin(id: str, old: PluginConfig, sources: _Sources) -> PluginConfig:
    """One that was removed or disabled goes on running, hidden from clients."""
    entry = sources.table("plugins").get(id)
    if entry is None:
        return old if sources.may_have(id) else replace(old, hidden=True)
    new = _stricter(old, entry)
    tools, prompts = dict(old.tools), dict(old.prompts)
    for name, each in entry.table["tools"].table.items() if "tools" in entry.table else ():
        tool = _stricter(tools.get(name) or ToolConfig(), each, inherited=new.approve)
        if tool != ToolConfig():
            tools[name] = tool
    for name, each in entry.table["prompts"].table.items() if "prompts" in entry.table else ():
        prompt = _stricter(prompts.get(name) or PromptConfig(), each)
        if prompt != PromptConfig():
            prompts[name] = prompt
    return replace(new, enabled=True, hidden=new.hidden or not new.enabled, tools=tools, prompts=prompts)


def _stricter(old: S, entry: Entry, inherited: Approve = False) -> S:
    """For a plugin, a tool or a prompt. `inherited` is the `approve` of a tool that sets none."""
    changes: dict[str, object] = {}
    for key, new in _read_keys(old, entry.table, _RESTRICTIONS).items():
        current = getattr(old, key)
        if key == "scopes":
            changes[key] = _union(current, new)
        elif key == "approve":
            if _APPROVERS.index(new) > _APPROVERS.index(inherited if current is None else current):
                changes[key] = new
        elif key == "rate_limit":
            changes[key] = _lower_limit(current, new)
        elif (key, new) in (("enabled", False), ("hidden", True)):
            changes[key] = new
    return replace(old, **changes)


def _lower_limit(old: RateLimit | None, new: RateLimit) -> RateLimit | None:
    def lower(*rates: Rate | None) -> Rate | None:
        return min(filter(None, rates), key=lambda rate: rate.calls / rate.seconds, default=None)

    if new == RateLimit():
        return old
    old = old or RateLimit()
    return RateLimit(
        per_tenant=lower(old.per_tenant, new.per_tenant), per_user=lower(old.per_user, new.per_user)
    )


def _common(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in one if each in other)


def _union(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one + other))
