"""What is published under which name, and what is left out and why."""

import copy
from collections.abc import Collection, Sequence
from typing import Protocol, Self

from msgspec.structs import replace

from plugbridge.catalog.changes import log_changes, log_withholding
from plugbridge.catalog.index import HIDDEN, WITHHELD, Index, owner_of
from plugbridge.catalog.plugin_catalog import LeftOut, PluginCatalog, build_plugin_catalog
from plugbridge.catalog.targets import SEPARATOR, resource_target
from plugbridge.config import Config, PluginConfig
from plugbridge.config.lock import Key
from plugbridge.config.placeholders import Owner
from plugbridge.core import uris
from plugbridge.core.call import Caller
from plugbridge.core.manifest import Manifest, ResourceManifest
from plugbridge.core.target import Kind, Target
from plugbridge.core.turns import at_once
from plugbridge.telemetry.log import log

__all__ = ["Catalog", "owner_of"]

# Each is an index of all that its owner sees. Past this many, the oldest is made again when it is needed.
MAX_VIEWS = 256

# The shared keys whose defaults or rules differ between the kinds of plugin.
_KEYS_BY_KIND = {
    *("instance_per", "on_demand", "idle_timeout", "max_instances"),
    *("absolute_uris", "unknown_arguments", "credentials", "insecure"),
}

# What a read of a linked URI is called in logs and metrics. It is not published, and matches no URI.
_LINK = ResourceManifest(
    uri="{+link}",
    name="",
    title="",
    description="",
    mime_type="",
    meta_json="",
    cache_ttl=0,
    listed=False,
    unchecked_variables=("link",),
)


class Someone(Protocol):
    @property
    def tenant(self) -> str: ...

    @property
    def user(self) -> str: ...


class Catalog(Index):
    """An index that follows the plugins' manifests and the configuration, and logs each change."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._settings = dict(config.plugins)
        """Those in force for each plugin, which during a reload may differ from the configuration's."""
        self._plugins: dict[str, PluginCatalog] = {}
        self._prepared: dict[str, PluginCatalog] = {}
        """Those built under the present configuration, and not yet published."""
        self._own: dict[Owner, dict[str, tuple[PluginCatalog, Config]]] = {}
        """What owners' instances offer, where that differs, and the configuration that it was built for."""
        self._alike: dict[str, set[Owner]] = {}
        """By plugin: the owners whose instances offer the same as the shared manifest."""
        self._views: dict[Owner, Self] = {}
        self.connect_tools: dict[str, Target] = {}
        """A view keeps them, also where its owner's list has taken their place."""
        self._starting = set(config.plugins)
        """Those that the bridge started with, until each sends its first manifest."""
        self._index(config, {})

    async def prepare(self, plugin: str, manifest: Manifest) -> None:
        """Does most of the work of `publish` beforehand, while other calls go on."""
        config, previous = self._config, self._plugins.get(plugin)
        if plugin in config.plugins and (previous is None or not previous.manifest.offers_the_same(manifest)):
            built = await build_plugin_catalog(plugin, config.plugins[plugin], config, manifest, previous)
            if config is self._config:
                self._prepared[plugin] = built

    def publish(self, plugin: str, manifest: Manifest, *, is_old_version: bool = False) -> None:
        settings = self._settings[plugin] if is_old_version else self._config.plugins[plugin]
        previous = self._plugins.get(plugin)
        if previous is None or (manifest, settings) != (previous.manifest, self._settings[plugin]):
            if previous and not manifest.offers_the_same(previous.manifest):
                for owner in self._alike.pop(plugin, ()):  # Their instances have not changed with it.
                    self._own.setdefault(owner, {})[plugin] = previous, self._config
            self._settings[plugin] = settings
            self._plugins[plugin] = self._built(plugin, manifest, previous)
            self._merge()

    def publish_own(
        self, plugin: str, owner: Owner, manifest: Manifest | None
    ) -> tuple[PluginCatalog | None, PluginCatalog | None]:
        """For that owner alone, it stands in for the shared manifest. Returns what they had, and have."""
        own, shared = self._own.pop(owner, {}), self._plugins.get(plugin)
        before = own.pop(plugin)[0] if plugin in own else shared
        after = shared
        alike = self._alike.setdefault(plugin, set())
        alike.discard(owner)
        if manifest and shared and manifest.offers_the_same(shared.manifest):
            alike.add(owner)
        elif manifest and shared:
            after = self._built(plugin, manifest, before)
            own[plugin] = after, self._config
        if own:
            self._own[owner] = own
        if after is not before:
            self._views = {key: view for key, view in self._views.items() if key[: len(owner)] != owner}
        return before, after

    def of(self, caller: Someone) -> Self:
        """The catalog as one caller has it, with what their own instances offer. It is only to be read."""
        if not self._own:
            return self
        owners = [each for each in ((caller.tenant,), (caller.tenant, caller.user)) if each in self._own]
        if not owners:
            return self
        view = self._views[owners[-1]] = self._views.pop(owners[-1], None) or self._view_for(owners)
        if len(self._views) > MAX_VIEWS:
            del self._views[next(iter(self._views))]
        return view

    def with_own_lists(self, view: Self) -> Self | None:
        """A copy with what `view` has from servers that list only to users. None if that is nothing."""
        own = {
            plugin: built
            for plugin, built in view._plugins.items()
            if view.knows_names_of(plugin) and not self.knows_names_of(plugin)
        }
        if not own:
            return None
        filled = copy.copy(self)
        filled._plugins = self._plugins | own
        filled._index(self._config, filled._plugins)
        return filled

    def find(
        self, kind: Kind, name: str, *, hidden_too: bool = False
    ) -> tuple[Target, dict[str, str]] | None:
        """A user's own list may replace `<id>__connect` while their call of it waits for them to connect."""
        found = super().find(kind, name, hidden_too=hidden_too)
        if found is None and kind == "tool" and name in self.connect_tools:
            return self.connect_tools[name], {}
        return found

    def forget(self, plugin: str) -> None:
        if self._plugins.pop(plugin, None):
            self._merge()

    def reconfigure(self, config: Config, old_versions: Collection[str] = ()) -> None:
        """`old_versions` names the plugins that still serve a version from before this configuration.

        They keep the entries that it has dropped, since they may still have the tools that those restricted.
        """
        self._prepared.clear()
        settings = dict(config.plugins)
        for plugin in self._plugins.keys() & settings.keys() & set(old_versions):
            old, new = self._settings[plugin], settings[plugin]
            if new.obstacle:
                new = _of_the_old_kind(old, new)
            settings[plugin] = replace(new, tools=old.tools | new.tools, prompts=old.prompts | new.prompts)
        rules_changed = (config.limits, config.guardrails) != (self._config.limits, self._config.guardrails)
        before, self._settings, self._config = self._settings, settings, config
        for plugin, previous in list(self._plugins.items()):
            if plugin not in settings:
                del self._plugins[plugin]
            elif rules_changed or settings[plugin] != before[plugin]:
                self._plugins[plugin] = self._built(plugin, previous.manifest, previous)
        self._merge()

    def has_heard_from(self, plugin: str) -> bool:
        return plugin in self._plugins

    def knows_names_of(self, plugin: str) -> bool:
        """Whether a name that it lacks here is a mistake. If only users' lists have any, those tell."""
        return plugin in self._plugins and not self._plugins[plugin].manifest.wants_credential

    @property
    def misconfigured(self) -> bool:
        """Whether a restriction or a guardrail names nothing, or a tool has a name that is the bridge's."""
        return bool(self._missing_judges()) or any(
            each.misconfigured or any(map(self._is_reserved, each.targets)) for each in self._plugins.values()
        )

    def instructions(self, caller: Caller) -> str:
        """Each plugin's, under a line that says which names it speaks of."""
        parts = []
        for plugin, config in self._config.plugins.items():
            key = Key(plugin, "instructions", plugin)
            if key in self.offered and key not in self.withheld and self._is_instructed(caller, plugin):
                names = f", whose tools and prompts begin with {plugin}{SEPARATOR}" if config.prefix else ""
                parts.append(f"From the plugin {plugin}{names}:\n{self._plugins[plugin].instructions}")
        return "\n\n".join(parts)

    def is_withheld_from(self, caller: Caller, key: Key) -> bool:
        """For a key of `withheld`: whether the caller would have it, but for the lock."""
        if key.kind == "instructions":
            return self._is_instructed(caller, key.plugin)
        target = self._withheld_targets[key]
        return caller.may_use(target) and not target.hidden

    def find_link(self, plugin: str, uri: str) -> tuple[Target, dict[str, str]] | None:
        """For a URI that `plugin` has linked to. A link is no way round what is withheld."""
        if plugin not in self._plugins or self._match(uris.normalise(uri)):
            return None
        settings = self._settings[plugin]
        if settings.hidden or not (settings.absolute_uris or uris.owner(uri) == plugin):
            return None
        target = resource_target(plugin, settings, self._config.limits, _LINK, completes=False)
        return replace(target, scopes=self._plugins[plugin].scopes), {"link": uri}

    def _is_instructed(self, caller: Caller, plugin: str) -> bool:
        """Only what is published counts, or a plugin could reach any toolset by offering a name in it."""
        if not caller.has(self._plugins[plugin].scopes):
            return False
        if caller.view is None:
            return True
        return any(each.plugin == plugin and caller.may_use(each) for each in self.published)

    def _built(self, plugin: str, manifest: Manifest, previous: PluginCatalog | None) -> PluginCatalog:
        config, settings = self._config, self._settings[plugin]
        built = self._prepared.pop(plugin, None)
        if built and built.manifest is manifest and settings == config.plugins[plugin]:
            return built
        return at_once(build_plugin_catalog(plugin, settings, config, manifest, built or previous))

    def _view_for(self, owners: Sequence[Owner]) -> Self:
        view = copy.copy(self)
        view._views = {}  # Or it would keep the outdated views alive, and they their own forerunners.
        view._plugins = dict(self._plugins)
        for own in map(self._own.__getitem__, owners):
            for plugin, (built, config) in list(own.items()):
                if config is not self._config:
                    built = self._built(plugin, built.manifest, built)
                    own[plugin] = built, self._config
                view._plugins[plugin] = built.marked_against(self._plugins[plugin])
        view._index(self._config, view._plugins)
        log_withholding(self.withheld, view.withheld, view.offered)
        return view

    def _merge(self) -> None:
        self._views = {}
        self._alike = {plugin: owners for plugin, owners in self._alike.items() if plugin in self._plugins}
        for owner, own in list(self._own.items()):
            self._own[owner] = {plugin: each for plugin, each in own.items() if plugin in self._plugins}
            if not self._own[owner]:
                del self._own[owner]
        offered, withheld, left_out = self.offered, self.withheld, set(self.left_out)
        self._index(self._config, self._plugins)
        self.connect_tools = {name: tool for name, tool in self.tools.items() if tool.only_connects}
        for name in self._missing_judges():
            reason = "no tool is published under that name, so the guardrail cannot check any call"
            self.left_out.append(LeftOut(owner_of(name), "judge", name, reason))

        log_changes(offered, self.offered, starting=self._starting & self._plugins.keys())
        self._starting -= self._plugins.keys()
        log_withholding(withheld, self.withheld, self.offered)
        for item in self.left_out:
            if item not in left_out and item.reason != HIDDEN and not item.reason.startswith(WITHHELD):
                log.warning(
                    "plugin %s: %s %r is left out: %s", item.plugin, item.kind, item.name, item.reason
                )

    def _missing_judges(self) -> list[str]:
        """None count as missing until every plugin has said what it offers."""
        if self._plugins.keys() < self._config.plugins.keys():
            return []
        only_for_users = {id for id in self._plugins if not self.knows_names_of(id)}
        rules = self._config.guardrails
        judges = [rule.tool for rule in rules if rule.tool and owner_of(rule.tool) not in only_for_users]
        return [name for name in judges if name not in self.tools and name not in self.hidden_tools]


def _of_the_old_kind(old: PluginConfig, new: PluginConfig) -> PluginConfig:
    """For an entry with an obstacle, such as a package that is not open, which has no kind of its own."""
    shared = {key: getattr(new, key) for key in PluginConfig.__struct_fields__ if key not in _KEYS_BY_KIND}
    return replace(
        old, **shared, credentials=tuple(each for each in old.credentials if each in new.credentials)
    )
