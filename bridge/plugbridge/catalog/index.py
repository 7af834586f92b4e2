"""All the plugins' catalogs as one sorted index, in which no two targets share a name."""

from collections import Counter
from collections.abc import Iterable, Mapping

from plugbridge.catalog.changes import MAX_NAME_LENGTH, Change
from plugbridge.catalog.names import rightful_holders
from plugbridge.catalog.plugin_catalog import MAX_OBJECTIONS, LeftOut, PluginCatalog
from plugbridge.catalog.targets import SEPARATOR, rename_hint
from plugbridge.config import Config
from plugbridge.config.lock import FILE_NAME, Key, LockedConfig, instructions_entry
from plugbridge.config.settings import CALL_TOOL, CANCEL_TASK, FIND_TOOLS, GET_TASK, READ_RESULT
from plugbridge.core import uris
from plugbridge.core.notices import ListKind
from plugbridge.core.target import Kind, Target
from plugbridge_kit._common.uri_template import Template

HIDDEN = "it is hidden from clients"
WITHHELD = "withheld: "


def owner_of(name: str) -> str:
    """The plugin id that a published name or URI begins with, or an empty string."""
    prefix, separator, _ = name.partition(SEPARATOR)
    return uris.owner(name) or (prefix if separator else "")


class Index:
    """Each change makes new collections, so one that a reader has taken never alters."""

    tools: dict[str, Target]
    prompts: dict[str, Target]
    resources: dict[str, Target]
    templates: dict[str, Target]
    hidden_tools: dict[str, Target]
    """Those that only guardrails may call."""
    published: list[Target]
    """All that clients can reach, with the resources that are in no list."""
    needing: dict[str, list[Target]]
    """For each of the bridge's tools for tasks and results, the published tools that need it."""
    left_out: list[LeftOut]
    offered: dict[Key, bytes]
    """All that is published, and all that would be but for the lock."""
    withheld: dict[Key, str]
    """What the lock or a package's manifest keeps from clients, and why. It is in `left_out` too."""

    def lists(self) -> dict[ListKind, dict[str, Target]]:
        return {"tools": self.tools, "prompts": self.prompts, "resources": self.resources | self.templates}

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

    def _match(self, uri: str) -> tuple[Target | None, dict[str, str]] | None:
        """What is listed is tried first. The target is None if the URI goes to something withheld."""
        for listed in (True, False):
            if uri in self._by_uri[listed]:
                return self._by_uri[listed][uri], {}
            for template, target in self._by_template[listed]:
                if (variables := template.match(uri)) is not None:
                    return target, variables
        return None

    def _index(self, config: Config, catalogs: Mapping[str, PluginCatalog]) -> None:
        """Of two targets with one name, that of the plugin which is first in the configuration wins."""
        self.left_out, self.offered, self.withheld = [], {}, {}
        self._withheld_targets: dict[Key, Target] = {}
        self._objections = Counter[str]()
        allowed = [each for catalog in catalogs.values() for each in catalog.targets if not each.objection]
        # The names of the bridge's own tools that are on.
        self._reserved = set(_needing(allowed))
        if any(toolset.search for toolset in config.toolsets.values()):
            self._reserved |= {FIND_TOOLS, CALL_TOOL}

        names: dict[str, dict[str, Target]] = {"tool": {}, "prompt": {}, "resource": {}, "template": {}}
        readable = []
        rightful = rightful_holders(allowed)
        for plugin in config.plugins:
            if (catalog := catalogs.get(plugin)) is None:
                continue
            self.left_out += catalog.left_out
            if catalog.instructions:
                objection = catalog.manifest.objection_to_instructions
                self._admit(config, *instructions_entry(plugin, catalog.instructions), plugin, objection)
            for target, (key, entry) in zip(catalog.targets, catalog.entries, strict=True):
                template = catalog.templates.get(target.name)
                taken = names["template" if template else target.kind]
                # If it is withheld already, the plugin offers one name twice, and only the first counts.
                holder = target if key in self.withheld else taken.get(target.name)
                if target.illegal_name and rightful.get((target.kind, target.name), target) is not target:
                    holder = rightful[target.kind, target.name]
                if reason := self._clash(config, target, holder):
                    self.left_out.append(LeftOut(plugin, target.kind, target.own_name, reason))
                    continue
                # What is withheld takes no name, so it cannot displace what the lock has for a later plugin.
                # The tool that connects has no word of a plugin's, so the lock has nothing to hold it to.
                if target.only_connects or self._admit(config, key, entry, target.own_name, target.objection):
                    taken[target.name] = target
                else:
                    self._withheld_targets[key] = target
                if target.kind == "resource" and not target.hidden:
                    readable.append((template, target))
            if (more := self._objections[plugin] - MAX_OBJECTIONS) > 0:
                reason = "its package's manifest does not allow them either"
                self.left_out.append(LeftOut(plugin, "withheld", f"{more:,} more", reason))

        self.tools, self.prompts, self.resources, self.templates = map(_visible, names.values())
        self.published = [each for taken in names.values() for each in taken.values() if not each.hidden]
        self.needing = _needing(self.tools.values())
        self._index_uris(readable, names["resource"] | names["template"])
        self.hidden_tools = {name: target for name, target in names["tool"].items() if target.hidden}
        for target in self.hidden_tools.values():
            self.left_out.append(LeftOut(target.plugin, "tool", target.own_name, HIDDEN))

    def _index_uris(self, offers: list[tuple[Template | None, Target]], published: dict[str, Target]) -> None:
        """`offers` includes what is withheld, and `published` does not."""
        self._by_uri: dict[bool, dict[str, Target | None]] = {True: {}, False: {}}
        self._by_template: dict[bool, list[tuple[Template, Target | None]]] = {True: [], False: []}
        for template, offer in offers:
            target = published.get(offer.name)
            if target is not None and target is not offer:
                continue  # It is withheld, and the lock gives its very name to another plugin.
            if template:
                self._by_template[offer.listed].append((template, target))
            else:
                self._by_uri[offer.listed][offer.name] = target

    def _admit(self, config: Config, key: Key, entry: bytes, own_name: str, objection: str) -> bool:
        """Notes that it is offered. Returns False if it is withheld."""
        if objection:  # It is not `offered`, or the lock could approve it.
            self._objections[key.plugin] += 1
            if self._objections[key.plugin] <= MAX_OBJECTIONS:
                self._withhold(key, own_name[:MAX_NAME_LENGTH], objection)
            return False
        self.offered[key] = entry
        approved = config.lock.get(key) if isinstance(config, LockedConfig) else None
        if not config.locked or approved == entry:
            return True
        if approved is None:
            reason = f"it is not in {FILE_NAME}"
        else:
            reason = f"it differs from {FILE_NAME} in {Change(key, approved, entry).fields()}"
        self._withhold(key, own_name, reason)
        return False

    def _withhold(self, key: Key, own_name: str, reason: str) -> None:
        self.withheld[key] = reason
        self.left_out.append(LeftOut(key.plugin, key.kind, own_name, WITHHELD + reason))

    def _is_reserved(self, target: Target) -> bool:
        return target.kind == "tool" and target.name in self._reserved

    def _clash(self, config: Config, target: Target, holder: Target | None) -> str:
        """Why the target cannot have its name; empty if it can."""
        # A prefix is reserved by the configuration, so it holds while its plugin is down.
        owner = owner_of(target.name)
        if owner != target.plugin and owner in config.plugins:
            problem = f"{target.name!r} lies under the prefix of plugin {owner}"
        elif self._is_reserved(target):
            problem = f"{target.name!r} is one of the bridge's own tools"
        elif holder:
            problem = f"{target.name!r} is already published by plugin {holder.plugin}"
        else:
            return ""
        if target.kind == "resource":
            return problem
        return f"{problem}; {rename_hint(target.plugin, target.kind, target.own_name)}"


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
