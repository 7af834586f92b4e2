"""All the plugins' sections as one sorted index, in which no two targets share a name."""

from plugbridge import uris
from plugbridge.calls import Caller, Kind, Target
from plugbridge.catalog.section import LeftOut, Section, build_section
from plugbridge.catalog.targets import SEPARATOR, rename_hint
from plugbridge.config import Config
from plugbridge.log import log
from plugbridge.notices import ListKind
from plugbridge.offers import Offer

_HIDDEN = "it is hidden from clients"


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
        self.hidden_tools: dict[str, Target] = {}
        """Those that only guardrails may call."""
        self.left_out: list[LeftOut] = []
        self._matchers: list[tuple[uris.Template, Target]] = []

    def publish(self, plugin: str, offer: Offer) -> None:
        if offer is not self._offers.get(plugin) and offer != self._offers.get(plugin):
            self._build(plugin, offer)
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
                self._build(plugin, self._offers[plugin])
        self._merge()

    def has_heard_from(self, plugin: str) -> bool:
        return plugin in self._offers

    @property
    def misconfigured(self) -> bool:
        """Whether a restriction or a guardrail names something that its plugin does not have."""
        return bool(self._missing_judges()) or any(each.misconfigured for each in self._sections.values())

    def lists(self) -> dict[ListKind, dict[str, Target]]:
        """All that clients can list, as it is now. A later change does not alter what this returns."""
        return {"tools": self.tools, "prompts": self.prompts, "resources": self.resources | self.templates}

    def instructions(self, caller: Caller) -> str:
        """Each plugin's, under a line that says which names it speaks of."""
        parts = []
        for plugin, config in self._config.plugins.items():
            section = self._sections.get(plugin)
            if section and section.instructions and caller.has(section.scopes):
                names = f", whose tools and prompts begin with {plugin}{SEPARATOR}" if config.prefix else ""
                parts.append(f"From the plugin {plugin}{names}:\n{section.instructions}")
        return "\n\n".join(parts)

    def _build(self, plugin: str, offer: Offer) -> None:
        self._sections[plugin] = build_section(plugin, self._config, offer, self._sections.get(plugin))
        self._offers[plugin] = offer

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
                if template and not target.hidden:
                    self._matchers.append((template, target))

        self.tools, self.prompts = _visible(tools), _visible(prompts)
        self.resources, self.templates = _visible(resources), _visible(templates)
        self.hidden_tools = {name: target for name, target in tools.items() if target.hidden}
        for target in self.hidden_tools.values():
            left_out.append(LeftOut(target.plugin, "tool", target.own_name, _HIDDEN))
        for name in self._missing_judges():
            reason = "no tool is published under that name, so the guardrail cannot check any call"
            left_out.append(LeftOut(owner_of(name), "judge", name, reason))

        known = set(self.left_out)
        for item in left_out:
            if item not in known and item.reason != _HIDDEN:
                log.warning(
                    "plugin %s: %s %r is left out: %s", item.plugin, item.kind, item.name, item.reason
                )
        self.left_out = left_out

    def _missing_judges(self) -> list[str]:
        """None count as missing until every plugin has said what it offers."""
        if self._offers.keys() < self._config.plugins.keys():
            return []
        judges = [rule.tool for rule in self._config.guardrails if rule.tool]
        return [name for name in judges if name not in self.tools and name not in self.hidden_tools]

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


def _visible(targets: dict[str, Target]) -> dict[str, Target]:
    return {name: targets[name] for name in sorted(targets) if not targets[name].hidden}
