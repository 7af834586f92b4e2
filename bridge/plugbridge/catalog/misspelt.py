"""The names in a configuration that match nothing, as far as the plugins' ids and the lock can show."""

import difflib
from collections.abc import Collection, Iterator

from plugbridge.catalog.index import owner_of
from plugbridge.catalog.names import legal_name
from plugbridge.catalog.targets import SEPARATOR
from plugbridge.config import ConfigError, PluginConfig, PromptConfig
from plugbridge.config.between_tables import knows_prefix
from plugbridge.config.loader import Draft
from plugbridge.config.lock import FILE_NAME, LockedConfig, lock_file
from plugbridge.config.plugins import OTHER_TOOLS
from plugbridge.config.toolsets import matches
from plugbridge.core import uris

# The prefix of the bridge's own tools.
_BRIDGE = "plugbridge"


class Names:
    """The bridge starts in spite of these mistakes, and fails closed."""

    def __init__(self, draft: Draft) -> None:
        self._config, self._root, self._reading, self._disabled = draft
        self._lock = self._config.lock.keys() if isinstance(self._config, LockedConfig) else set()
        self._in_lock = {key.plugin for key in self._lock}
        self.unknown = [id for id in self._config.plugins if id not in self._in_lock or not self._knows(id)]
        """The plugins whose names only a start can show."""

    def mistakes(self) -> Iterator[ConfigError]:
        yield from self._of_toolsets()
        yield from self._of_judges()
        yield from self._of_entries()
        yield from self._of_lock()

    def _of_toolsets(self) -> Iterator[ConfigError]:
        for name, toolset in self._config.toolsets.items():
            for key, patterns in (("include", toolset.include), ("exclude", toolset.exclude)):
                entry = self._root.under("toolsets")[name].table.get(key)
                if not (entry and self._reading.knows(entry.key)):
                    continue
                for pattern, item in zip(patterns, entry.value, strict=True):
                    if problem := self._problem_with(pattern, key):
                        yield item.error(problem, quote=True)

    def _problem_with(self, pattern: str, key: str) -> str:
        plugins, owner = self._config.plugins, owner_of(pattern)
        is_exact_exclusion = key == "exclude" and "*" not in pattern
        if owner == _BRIDGE or "*" in owner or (owner in self._disabled and not is_exact_exclusion):
            return ""
        has_prefixes = all(each.prefix and self._knows(id) for id, each in plugins.items())
        if owner and owner not in plugins and (has_prefixes or uris.owner(pattern)):
            return f"no enabled plugin has the id {owner}{_nearest(owner, plugins)}"
        # A URI may be one that a template serves, and a wide `exclude` may be meant for what comes later.
        if "/" in pattern or ":" in pattern or (key == "exclude" and not is_exact_exclusion):
            return ""
        if has_prefixes and not owner and "*" not in pattern:
            return f'has no plugin\'s prefix; write "<plugin id>{SEPARATOR}{pattern}"'
        if not self._is_in_a_known_plugin(pattern):
            return ""
        names = {each.name for each in self._lock if each.kind != "instructions"}
        # What is turned off is in no lock, and may still be named.
        for id, plugin in plugins.items():
            for own_name, entry in (*plugin.tools.items(), *plugin.prompts.items()):
                if not entry.enabled:
                    if own_name == OTHER_TOOLS and is_exact_exclusion and owner in (id, ""):
                        return ""
                    names.add(_published(id, plugin, own_name, entry))
        if legal_name(pattern) in names or any(matches((pattern,), each) for each in names):
            return ""
        return f"matches nothing in {FILE_NAME}{_nearest(pattern, names)}"

    def _of_judges(self) -> Iterator[ConfigError]:
        tools = self._names("tool")
        for rule in self._config.guardrails:
            is_known = self._is_in_a_known_plugin(rule.tool) and self._reading.knows("guardrails")
            if rule.tool and is_known and rule.tool not in tools:
                problem = f"the judge {rule.tool} is not in {FILE_NAME}, so it cannot check any call"
                yield self._root.table["guardrails"].error(problem + _nearest(rule.tool, tools))

    def _of_entries(self) -> Iterator[ConfigError]:
        for id, plugin in self._config.plugins.items():
            if id in self.unknown:
                continue
            table = self._root.under("plugins")[id]
            for kind, entries in (("tool", plugin.tools), ("prompt", plugin.prompts)):
                names = self._names(kind, id)
                for own_name, entry in entries.items():
                    item = table.under(f"{kind}s")[own_name]
                    if own_name == OTHER_TOOLS or not entry.enabled or not self._reading.knows(item.key):
                        continue
                    if (name := _published(id, plugin, own_name, entry)) not in names:
                        yield item.error(f"{FILE_NAME} has no {kind} {name}{_nearest(name, names)}")

    def _of_lock(self) -> Iterator[ConfigError]:
        file, plugins = lock_file(self._config), self._config.plugins
        for id in sorted(self._in_lock - {*plugins, *self._disabled}):
            fix = _nearest(id, plugins.keys() - self._in_lock) or "; run `plugbridge lock`"
            yield ConfigError(f"{file}: plugins.{id}: the configuration has no such plugin{fix}")

    def _knows(self, id: str) -> bool:
        return knows_prefix(id, self._root, self._reading)

    def _is_in_a_known_plugin(self, name: str) -> bool:
        """Whether the lock has the names of every plugin that could publish it."""
        owner = owner_of(name)
        return owner not in self.unknown if owner in self._config.plugins else not self.unknown

    def _names(self, kind: str, plugin: str = "") -> set[str]:
        return {each.name for each in self._lock if each.kind == kind and plugin in ("", each.plugin)}


def _published(id: str, plugin: PluginConfig, own_name: str, entry: PromptConfig) -> str:
    prefix = id + SEPARATOR if plugin.prefix else ""
    return legal_name(prefix + (entry.rename or own_name))


def _nearest(name: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, known, 1)
    return f"; did you mean {nearest[0]}?" if nearest else ""
