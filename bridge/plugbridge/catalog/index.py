"""All the plugins' sections as one sorted index, in which no two targets share a name."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from plugbridge.catalog.changes import Change, entry_of, log_changes, log_withholding
from plugbridge.catalog.plugin_catalog import LeftOut, PluginCatalog, build_plugin_catalog
from plugbridge.catalog.targets import SEPARATOR, rename_hint, resource_target
from plugbridge.config import Config
from plugbridge.config.lock import FILE_NAME, Entries, Key, LockedConfig, instructions_entry
from plugbridge.config.settings import CALL_TOOL, CANCEL_TASK, FIND_TOOLS, GET_TASK, READ_RESULT
from plugbridge.core import uris
from plugbridge.core.call import Caller
from plugbridge.core.manifest import Manifest, ResourceManifest
from plugbridge.core.notices import ListKind
from plugbridge.core.target import Kind, Target
from plugbridge.telemetry.log import log
from plugbridge_kit._common.uri_template import Template

_HIDDEN = "it is hidden from clients"
_WITHHELD = "withheld: "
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

# Resources by URI, and templates in the order in which they are tried. None stands for what is withheld.
_Readable = tuple[dict[str, Target | None], list[tuple[Template, Target | None]]]


def owner_of(name: str) -> str:
    """The plugin id that a published name or URI begins with, or an empty string."""
    prefix, separator, _ = name.partition(SEPARATOR)
    return uris.owner(name) or (prefix if separator else "")


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._settings = dict(config.plugins)
        """Those in force for each plugin, which during a reload may differ from the configuration's."""
        self._manifests: dict[str, Manifest] = {}
        self._sections: dict[str, PluginCatalog] = {}
        self.tools: dict[str, Target] = {}
        self.prompts: dict[str, Target] = {}
        self.resources: dict[str, Target] = {}
        self.templates: dict[str, Target] = {}
        self.hidden_tools: dict[str, Target] = {}
        """Those that only guardrails may call."""
        self.published: list[Target] = []
        """All that clients can reach, with the resources that are in no list."""
        self.needing: dict[str, list[Target]] = {}
        """For each of the bridge's tools for tasks and results, the published tools that need it."""
        self._reserved: set[str] = set()
        """The names of the bridge's own tools that are on."""
        self.left_out: list[LeftOut] = []
        self.offered: Entries = {}
        """All that is published, and all that would be but for the lock."""
        self.withheld: dict[Key, str] = {}
        """What the lock keeps from clients, and why. It is in `left_out` too."""
        self._withheld_targets: dict[Key, Target] = {}
        self._readable: list[_Readable] = []
        """First what is listed, then the rest."""
        self._starting = set(config.plugins)
        """Those that the bridge started with, until each sends its first manifest."""

    def publish(self, plugin: str, manifest: Manifest, *, is_old_version: bool = False) -> None:
        settings = self._settings[plugin] if is_old_version else self._config.plugins[plugin]
        if (manifest, settings) != (self._manifests.get(plugin), self._settings[plugin]):
            self._settings[plugin] = settings
            self._build(plugin, manifest)
            self._merge()

    def reconfigure(self, config: Config, old_versions: Collection[str] = ()) -> None:
        """`old_versions` names the plugins that still serve a version from before this configuration.

        They keep the entries that it has dropped, since they may still have the tools that those restricted.
        """
        settings = dict(config.plugins)
        for plugin in self._manifests.keys() & settings.keys() & set(old_versions):
            old, new = self._settings[plugin], settings[plugin]
            settings[plugin] = replace(new, tools=old.tools | new.tools, prompts=old.prompts | new.prompts)
        rules_changed = (config.limits, config.guardrails) != (self._config.limits, self._config.guardrails)
        before, self._settings, self._config = self._settings, settings, config
        for plugin, manifest in list(self._manifests.items()):
            if plugin not in settings:
                del self._manifests[plugin], self._sections[plugin]
            elif rules_changed or settings[plugin] != before[plugin]:
                self._build(plugin, manifest)
        self._merge()

    def has_heard_from(self, plugin: str) -> bool:
        return plugin in self._manifests

    @property
    def misconfigured(self) -> bool:
        """Whether a restriction or a guardrail names nothing, or a tool has a name that is the bridge's."""
        if any(self._is_reserved(each) for section in self._sections.values() for each in section.targets):
            return True
        return bool(self._missing_judges()) or any(each.misconfigured for each in self._sections.values())

    def lists(self) -> dict[ListKind, dict[str, Target]]:
        """All that clients can list, as it is now. A later change does not alter what this returns."""
        return {"tools": self.tools, "prompts": self.prompts, "resources": self.resources | self.templates}

    def instructions(self, caller: Caller) -> str:
        """Each plugin's, under a line that says which names it speaks of."""
        parts = []
        for plugin, config in self._config.plugins.items():
            key = Key(plugin, "instructions", plugin)
            if key in self.offered and key not in self.withheld and self._is_instructed(caller, plugin):
                names = f", whose tools and prompts begin with {plugin}{SEPARATOR}" if config.prefix else ""
                parts.append(f"From the plugin {plugin}{names}:\n{self._sections[plugin].instructions}")
        return "\n\n".join(parts)

    def is_withheld_from(self, caller: Caller, key: Key) -> bool:
        """For a key of `withheld`: whether the caller would have it, but for the lock."""
        if key.kind == "instructions":
            return self._is_instructed(caller, key.plugin)
        target = self._withheld_targets[key]
        return caller.may_use(target) and not target.hidden

    def _is_instructed(self, caller: Caller, plugin: str) -> bool:
        """Only what is published counts, or a plugin could reach any toolset by offering a name in it."""
        if not caller.has(self._sections[plugin].scopes):
            return False
        if caller.view is None:
            return True
        return any(each.plugin == plugin and caller.may_use(each) for each in self.published)

    def _build(self, plugin: str, manifest: Manifest) -> None:
        self._sections[plugin] = build_plugin_catalog(
            plugin, self._settings[plugin], self._config, manifest, self._sections.get(plugin)
        )
        self._manifests[plugin] = manifest

    def find(
        self, kind: Kind, name: str, *, hidden_too: bool = False
    ) -> tuple[Target, dict[str, str]] | None:
        """The target, with its variables if it is a template. A resource wins over any template.

        A URI that would go to something withheld goes nowhere, since a template might serve the same thing.
        """
        if kind != "resource":
            found = (self.tools if kind == "tool" else self.prompts).get(name)
            if hidden_too and kind == "tool":
                found = found or self.hidden_tools.get(name)
            return (found, {}) if found else None
        uri = uris.normalise(name)
        if len(uri) > uris.MAX_LENGTH:
            return None
        target, variables = self._match(uri) or (None, {})
        return (target, variables) if target else None

    def find_link(self, plugin: str, uri: str) -> tuple[Target, dict[str, str]] | None:
        """For a URI that `plugin` has linked to. A link is no way round what is withheld."""
        if plugin not in self._sections or self._match(uris.normalise(uri)):
            return None
        settings = self._settings[plugin]
        if settings.hidden or not (settings.absolute_uris or uris.owner(uri) == plugin):
            return None
        target = resource_target(plugin, settings, self._config.limits, _LINK, completes=False)
        return replace(target, scopes=self._sections[plugin].scopes), {"link": uri}

    def _match(self, uri: str) -> tuple[Target | None, dict[str, str]] | None:
        for resources, templates in self._readable:
            if uri in resources:
                return resources[uri], {}
            for template, target in templates:
                variables = template.match(uri)
                if variables is not None:
                    return target, variables
        return None

    def _merge(self) -> None:
        tools: dict[str, Target] = {}
        prompts: dict[str, Target] = {}
        resources: dict[str, Target] = {}
        templates: dict[str, Target] = {}
        left_out: list[LeftOut] = []
        offered: dict[Key, bytes] = {}
        withheld: dict[Key, str] = {}
        withheld_targets: dict[Key, Target] = {}
        readable: list[tuple[Template | None, Target]] = []

        self._reserved = set(
            _needing(each for section in self._sections.values() for each in section.targets)
        )
        if any(toolset.search for toolset in self._config.toolsets.values()):
            self._reserved |= {FIND_TOOLS, CALL_TOOL}

        def admit(key: Key, entry: bytes, own_name: str) -> bool:
            offered[key] = entry
            reason = self._objection(key, entry)
            if reason:
                withheld[key] = reason
                left_out.append(LeftOut(key.plugin, key.kind, own_name, _WITHHELD + reason))
            return not reason

        for plugin in self._config.plugins:
            section = self._sections.get(plugin) or PluginCatalog()
            left_out += section.left_out
            if section.instructions:
                admit(*instructions_entry(plugin, section.instructions), plugin)
            for target in section.targets:
                template = section.templates.get(target.name)
                names = (
                    templates if template else {"tool": tools, "prompt": prompts}.get(target.kind, resources)
                )
                key, entry = entry_of(target)
                holder = names.get(target.name)
                if key in withheld:  # The plugin offers one name twice, and only the first counts.
                    holder = target
                if reason := self._clash(target, holder):
                    left_out.append(LeftOut(plugin, target.kind, target.own_name, reason))
                    continue
                # What is withheld takes no name, so it cannot displace what the lock has for a later plugin.
                if admit(key, entry, target.own_name):
                    names[target.name] = target
                else:
                    withheld_targets[key] = target
                if target.kind == "resource" and not target.hidden:
                    readable.append((template, target))

        self.tools, self.prompts = _visible(tools), _visible(prompts)
        self.resources, self.templates = _visible(resources), _visible(templates)
        admitted = (each for names in (tools, prompts, resources, templates) for each in names.values())
        self.published = [each for each in admitted if not each.hidden]
        self.needing = _needing(self.tools.values())
        self._withheld_targets = withheld_targets
        self._readable = _index_uris(readable, resources | templates)
        self.hidden_tools = {name: target for name, target in tools.items() if target.hidden}
        for target in self.hidden_tools.values():
            left_out.append(LeftOut(target.plugin, "tool", target.own_name, _HIDDEN))
        for name in self._missing_judges():
            reason = "no tool is published under that name, so the guardrail cannot check any call"
            left_out.append(LeftOut(owner_of(name), "judge", name, reason))

        self._log_changes(offered, withheld, left_out)
        self.offered, self.withheld, self.left_out = offered, withheld, left_out

    def _objection(self, key: Key, entry: bytes) -> str:
        """Why the lock withholds it; empty if it does not."""
        if not self._config.locked:
            return ""
        approved = self._config.lock.get(key) if isinstance(self._config, LockedConfig) else None
        if approved is None:
            return f"it is not in {FILE_NAME}"
        if approved != entry:
            return f"it differs from {FILE_NAME} in {Change(key, approved, entry).fields()}"
        return ""

    def _log_changes(self, offered: Entries, withheld: dict[Key, str], left_out: list[LeftOut]) -> None:
        log_changes(self.offered, offered, starting=self._starting & self._manifests.keys())
        self._starting -= self._manifests.keys()
        log_withholding(self.withheld, withheld, offered)
        known = set(self.left_out)
        for item in left_out:
            if item not in known and item.reason != _HIDDEN and not item.reason.startswith(_WITHHELD):
                log.warning(
                    "plugin %s: %s %r is left out: %s", item.plugin, item.kind, item.name, item.reason
                )

    def _missing_judges(self) -> list[str]:
        """None count as missing until every plugin has said what it offers."""
        if self._manifests.keys() < self._config.plugins.keys():
            return []
        judges = [rule.tool for rule in self._config.guardrails if rule.tool]
        return [name for name in judges if name not in self.tools and name not in self.hidden_tools]

    def _is_reserved(self, target: Target) -> bool:
        return target.kind == "tool" and target.name in self._reserved

    def _clash(self, target: Target, holder: Target | None) -> str:
        fix = (
            f"; {rename_hint(target.plugin, target.kind, target.own_name)}"
            if target.kind != "resource"
            else ""
        )
        # A prefix is reserved by the configuration, so it holds while its plugin is down.
        owner = owner_of(target.name)
        if owner != target.plugin and owner in self._config.plugins:
            return f"{target.name!r} lies under the prefix of plugin {owner}{fix}"
        if self._is_reserved(target):
            return f"{target.name!r} is one of the bridge's own tools{fix}"
        if holder:
            return f"{target.name!r} is already published by plugin {holder.plugin}{fix}"
        return ""


def _index_uris(
    offers: list[tuple[Template | None, Target]], published: dict[str, Target]
) -> list[_Readable]:
    listed: _Readable = {}, []
    unlisted: _Readable = {}, []
    for template, offer in offers:
        target = published.get(offer.name)
        if target is not None and target is not offer:
            continue  # It is withheld, and the lock gives its very name to another plugin.
        resources, templates = listed if offer.listed else unlisted
        if template:
            templates.append((template, target))
        else:
            resources[offer.name] = target
    return [listed, unlisted]


def _needing(targets: Iterable[Target]) -> dict[str, list[Target]]:
    needing: dict[str, list[Target]] = {}
    for target in targets:
        if target.background:
            needing.setdefault(GET_TASK, []).append(target)
            needing.setdefault(CANCEL_TASK, []).append(target)
        if target.preview:
            needing.setdefault(READ_RESULT, []).append(target)
    return needing


def _visible(targets: dict[str, Target]) -> dict[str, Target]:
    return {
        name: targets[name] for name in sorted(targets) if targets[name].listed and not targets[name].hidden
    }
