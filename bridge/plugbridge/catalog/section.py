"""One plugin's part of the catalog, worked out once for each thing that it describes."""

import difflib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from plugbridge import uris
from plugbridge.calls import Target
from plugbridge.catalog.targets import Unpublishable, prompt_target, resource_target, tool_target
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


def build_section(plugin: str, whole: Config, offer: Offer) -> Section:
    section, config, limits = Section(), whole.plugins[plugin], whole.limits

    def publish(target: Target) -> None:
        listing = screened(target.listing, whole.guardrails, target.name)
        section.targets.append(target if listing is target.listing else replace(target, listing=listing))

    @contextmanager
    def judging(kind: str, name: str) -> Iterator[Callable[[Target], None]]:
        try:
            yield publish
        except (Unpublishable, ValueError) as reason:
            section.left_out.append(LeftOut(plugin, kind, name, str(reason)))

    for tool in offer.tools[: limits.tools_per_plugin]:
        with judging("tool", tool.name) as add:
            add(tool_target(plugin, config, limits, tool))
    if excess := offer.tools[limits.tools_per_plugin :]:
        reason = f"it and {len(excess) - 1:,} more are past the first {limits.tools_per_plugin:,}"
        section.left_out.append(
            LeftOut(plugin, "tool", excess[0].name, f"{reason} (limits.tools_per_plugin)")
        )
    for prompt in offer.prompts:
        with judging("prompt", prompt.name) as add:
            add(prompt_target(plugin, config, prompt, offer.completions))
    for kind, configured, offered in (
        ("tool", config.tools, offer.tools),
        ("prompt", config.prompts, offer.prompts),
    ):
        own_names = {each.name for each in offered}
        renamed = {each.rename: name for name, each in configured.items()}
        for name in sorted(configured.keys() - own_names):
            reason = f"they have no effect, since the plugin itself calls no {kind} that"
            if meant := renamed.get(name) or next(iter(difflib.get_close_matches(name, own_names, 1)), None):
                reason += f"; did you mean [plugins.{plugin}.{kind}s.{meant}]?"
            section.left_out.append(LeftOut(plugin, f"{kind} settings", name, reason))

    for resource in offer.resources:
        with judging("resource", resource.uri) as add:
            target = resource_target(plugin, config, limits, resource, offer.completions)
            if "uriTemplate" in target.listing:
                section.templates[target.name] = uris.Template(target.name)
            add(target)
    with judging("instructions", offer.name):
        section.instructions = screened(offer.instructions.strip(), whole.guardrails, plugin)
    return section
