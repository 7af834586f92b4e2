"""All the plugins' sections as one sorted index, in which no two targets share a name."""

from plugbridge import uris
from plugbridge.calls import Caller, Kind, Target
from plugbridge.catalog.section import LeftOut, Section, build_section
from plugbridge.catalog.targets import SEPARATOR, rename_hint
from plugbridge.config import Config
from plugbridge.log import log
from plugbridge.notices import ListChanged
from plugbridge.offers import Offer


def owner_of(name: str) -> str:
    """The plugin id that a published name or URI begins with, or an empty string."""
    prefix, separator, _ = name.partition(SEPARATOR)
    return uris.owner(name) or (prefix if separator else "")


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._offers: dict[str, Offer] = {}
        self._sections: dict[str, Section] = {}
        self.tools: dict[str, Target] = {}
        self.prompts: dict[str, Target] = {}
        self.resources: dict[str, Target] = {}
        self.templates: dict[str, Target] = {}
        self.left_out: list[LeftOut] = []
        self._matchers: list[tuple[uris.Template, Target]] = []

    def publish(self, plugin: str, offer: Offer) -> None:
        if offer is not self._offers.get(plugin) and offer != self._offers.get(plugin):
            self._offers[plugin] = offer
            self._build(plugin)
            self._merge()

    def reconfigure(self, config: Config) -> None:
        old, self._config = self._config, config
        for plugin in list(self._offers):
            if plugin not in config.plugins:
                del self._offers[plugin], self._sections[plugin]
            elif (config.plugins[plugin], config.limits, config.guardrails) != (
                old.plugins[plugin],
                old.limits,
                old.guardrails,
            ):
                self._build(plugin)
        self._merge()

    def has_heard_from(self, plugin: str) -> bool:
        return plugin in self._offers

    def listings(self) -> dict[ListChanged, list[object]]:
        """All that clients can list, under the notice that a change to it calls for."""
        lists = {
            ListChanged("tools"): self.tools,
            ListChanged("prompts"): self.prompts,
            ListChanged("resources"): self.resources | self.templates,
        }
        return {
            notice: [(t.listing, t.scopes) for t in targets.values()] for notice, targets in lists.items()
        }

    def instructions(self, caller: Caller) -> str:
        """Each plugin's, under a line that says which names it speaks of."""
        parts = []
        for plugin, config in self._config.plugins.items():
            if (
                caller.has(config.scopes)
                and (section := self._sections.get(plugin))
                and (text := section.instructions)
            ):
                names = f", whose tools and prompts begin with {plugin}{SEPARATOR}" if config.prefix else ""
                parts.append(f"From the plugin {plugin}{names}:\n{text}")
        return "\n\n".join(parts)

    def _build(self, plugin: str) -> None:
        self._sections[plugin] = build_section(plugin, self._config, self._offers[plugin])

    def find(self, kind: Kind, name: str) -> tuple[Target, dict[str, str]] | None:
        """The target, with its variables if it is a template. A resource wins over any template."""
        if kind != "resource":
            found = (self.tools if kind == "tool" else self.prompts).get(name)
            return (found, {}) if found else None
        uri = uris.normalise(name)
        if uri in self.resources:
            return self.resources[uri], {}
        for template, target in self._matchers:
            if (variables := template.match(uri)) is not None:
                return target, variables
        return None

    def _merge(self) -> None:
        tools: dict[str, Target] = {}
        prompts: dict[str, Target] = {}
        resources: dict[str, Target] = {}
        templates: dict[str, Target] = {}
        left_out: list[LeftOut] = []
        self._matchers = []
        for plugin in self._config.plugins:
            section = self._sections.get(plugin) or Section()
            left_out += section.left_out
            for target in section.targets:
                template = section.templates.get(target.name)
                names = (
                    templates if template else {"tool": tools, "prompt": prompts}.get(target.kind, resources)
                )
                if reason := self._clash(target, names.get(target.name)):
                    left_out.append(LeftOut(plugin, target.kind, target.own_name, reason))
                    continue
                names[target.name] = target
                if template:
                    self._matchers.append((template, target))

        known = set(self.left_out)
        for item in left_out:
            if item not in known:
                log.warning(
                    "plugin %s: %s %r is left out: %s", item.plugin, item.kind, item.name, item.reason
                )
        self.left_out = left_out
        self.tools = dict(sorted(tools.items()))
        self.prompts = dict(sorted(prompts.items()))
        self.resources = dict(sorted(resources.items()))
        self.templates = dict(sorted(templates.items()))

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
        if holder:
            return f"{target.name!r} is already published by plugin {holder.plugin}{fix}"
        return ""
