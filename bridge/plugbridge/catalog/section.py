"""One plugin's part of the catalog. When the plugin changes a few tools, only those are worked out again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from plugbridge import uris
from plugbridge.calls import Target
from plugbridge.catalog.targets import Unpublishable, prompt_target, resource_target, tool_target
from plugbridge.catalog.unmatched import find_unmatched
from plugbridge.config import Config
from plugbridge.guardrails.descriptions import screened
from plugbridge.offers import Offer


@dataclass(frozen=True, slots=True)
class LeftOut:
    plugin: str
    kind: str
    name: str
    reason: str


@dataclass(slots=True)
class Section:
    targets: list[Target] = field(default_factory=list)
    templates: dict[str, uris.Template] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    instructions: str = ""
    scopes: frozenset[str] = frozenset()
    """What all of it needs, the instructions included."""
    misconfigured: bool = False
    """Whether a restriction names something that the plugin does not have."""
    settings: object = None
    """The configuration that all its targets depend on."""
    built: dict[tuple[str, str], tuple[object, Target | LeftOut]] = field(default_factory=dict)
    """By kind and own name: what each target was made from, and what came of it."""


def build_section(plugin: str, whole: Config, offer: Offer, previous: Section | None = None) -> Section:
    config, limits = whole.plugins[plugin], whole.limits
    section = Section(settings=(replace(config, tools={}, prompts={}), limits, whole.guardrails))
    reusable = previous.built if previous and previous.settings == section.settings else {}

    def add(kind: str, name: str, source: object, make: Callable[[], Target]) -> None:
        built = reusable.get((kind, name))
        if built is None or built[0] != source:
            try:
                target = make()
                built = (
                    source,
                    replace(target, listing=screened(target.listing, whole.guardrails, target.name)),
                )
                if "uriTemplate" in target.listing:
                    uris.Template(target.name)
            except (Unpublishable, ValueError) as reason:
                built = source, LeftOut(plugin, kind, name, str(reason))
        section.built[kind, name] = built
        if isinstance(built[1], LeftOut):
            section.left_out.append(built[1])
        else:
            section.targets.append(built[1])

    for tool in offer.tools[: limits.tools_per_plugin]:
        source: object = tool, config.tools.get(tool.name)
        add("tool", tool.name, source, partial(tool_target, plugin, config, limits, tool))
    if excess := offer.tools[limits.tools_per_plugin :]:
        reason = f"it and {len(excess) - 1:,} more are past the first {limits.tools_per_plugin:,}"
        section.left_out.append(
            LeftOut(plugin, "tool", excess[0].name, f"{reason} (limits.tools_per_plugin)")
        )
    for prompt in offer.prompts:
        source = prompt, config.prompts.get(prompt.name), offer.completions
        add("prompt", prompt.name, source, partial(prompt_target, plugin, config, prompt, offer.completions))
    for resource in offer.resources:
        make = partial(resource_target, plugin, config, limits, resource, offer.completions)
        add("resource", resource.uri, (resource, offer.completions), make)
    section.templates = {
        target.name: uris.Template(target.name)
        for target in section.targets
        if "uriTemplate" in target.listing
    }

    section.scopes = frozenset(config.scopes)
    for entry in find_unmatched(plugin, config, offer):
        section.left_out.append(LeftOut(plugin, f"{entry.kind} settings", entry.name, entry.reason))
        if entry.restricts:
            section.misconfigured = True
            section.scopes = section.scopes.union(entry.settings.scopes)
            section.targets = [target for target in map(entry.restrict, section.targets) if target]

    if not config.hidden:
        try:
            section.instructions = screened(offer.instructions.strip(), whole.guardrails, plugin)
        except ValueError as reason:
            section.left_out.append(LeftOut(plugin, "instructions", offer.name, str(reason)))
    return section
