"""One plugin's part of the catalog. When the plugin changes a few tools, only those are worked out again."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from plugbridge.catalog.changes import MAX_NAME_LENGTH, entry_of
from plugbridge.catalog.connect_tool import connect_tool
from plugbridge.catalog.targets import (
    SchemaTexts,
    ToolSchemas,
    Unpublishable,
    compile_tool_schemas,
    prompt_target,
    resource_target,
    tool_target,
)
from plugbridge.catalog.unmatched import find_unmatched
from plugbridge.catalog.warnings import schema_warnings
from plugbridge.config import Config, PluginConfig
from plugbridge.config.lock import Key
from plugbridge.core import uris
from plugbridge.core.manifest import Manifest
from plugbridge.core.target import Target
from plugbridge.core.turns import in_turns
from plugbridge.guardrails.descriptions import screened
from plugbridge.telemetry.log import log
from plugbridge_kit._common.uri_template import Template

# Of what one package does not allow, only this many are named. A stranger chooses how many there are.
MAX_OBJECTIONS = 100


@dataclass(frozen=True, slots=True)
class LeftOut:
    plugin: str
    kind: str
    name: str
    reason: str


@dataclass(slots=True)
class PluginCatalog:
    manifest: Manifest
    targets: list[Target] = field(default_factory=list)
    entries: list[tuple[Key, bytes]] = field(default_factory=list)
    """For each target, what the lock would hold."""
    templates: dict[str, Template] = field(default_factory=dict)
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
    schemas: dict[SchemaTexts, ToolSchemas] = field(default_factory=dict)
    """Compiling is nearly all of a tool's cost, so these outlast a change of settings."""

    def marked_against(self, shared: "PluginCatalog") -> "PluginCatalog":
        """A copy in which the targets that `shared` lacks are private."""
        known = {(each.kind, each.name) for each in shared.targets}
        targets = [
            each if (each.kind, each.name) in known else replace(each, is_private=True)
            for each in self.targets
        ]
        return dataclasses.replace(self, targets=targets)


async def build_plugin_catalog(
    plugin: str, config: PluginConfig, whole: Config, manifest: Manifest, previous: PluginCatalog | None
) -> PluginCatalog:
    if manifest.wants_credential:
        only = connect_tool(plugin, config)
        return PluginCatalog(manifest, [only], [entry_of(only)], scopes=only.scopes)
    limits = whole.limits
    settings = replace(config, tools={}, prompts={}), limits, whole.guardrails
    catalog = PluginCatalog(manifest, settings=settings)
    reusable = previous.built if previous and previous.settings == settings else {}

    def add(kind: str, name: str, source: object, make: Callable[[], Target], objection: str) -> None:
        built = reusable.get((kind, name))
        if built is None or built[0] != source:
            try:
                target = make()
                listing = screened(target.listing, whole.guardrails, target.name)
                built = source, replace(target, listing=listing, objection=objection)
                if target.mentions_headers:  # No client says why it hides such a tool.
                    for warning in schema_warnings(target.name, target.listing["inputSchema"]):
                        log.warning("tool %s, at %s: %s", *warning)
            except (Unpublishable, ValueError) as reason:
                built = source, LeftOut(plugin, kind, name, str(reason))
                if objection:  # The operator must not be told to grant what the package never asked for.
                    built = source, LeftOut(plugin, kind, name[:MAX_NAME_LENGTH], objection)
        catalog.built[kind, name] = built
        if not isinstance(built[1], LeftOut):
            catalog.targets.append(built[1])
        elif not objection or len(catalog.left_out) < MAX_OBJECTIONS:
            catalog.left_out.append(built[1])

    def compiled(texts: SchemaTexts) -> ToolSchemas:
        if texts not in catalog.schemas:
            catalog.schemas[texts] = compile_tool_schemas(texts)
        return catalog.schemas[texts]

    async for tool in in_turns(manifest.tools[: limits.tools_per_plugin]):
        texts = SchemaTexts(
            tool.input_schema_json, tool.output_schema_json, config.schemas, limits.json_depth, config.lenient
        )
        if previous and texts in previous.schemas:
            catalog.schemas[texts] = previous.schemas[texts]
        make = partial(tool_target, plugin, config, limits, tool, partial(compiled, texts))
        add("tool", tool.name, (tool, config.tools.get(tool.name)), make, tool.objection)
    if excess := manifest.tools[limits.tools_per_plugin :]:
        reason = f"it and {len(excess) - 1:,} more are past the first {limits.tools_per_plugin:,}"
        catalog.left_out.append(
            LeftOut(plugin, "tool", excess[0].name, f"{reason} (limits.tools_per_plugin)")
        )
    async for prompt in in_turns(manifest.prompts):
        make = partial(prompt_target, plugin, config, limits, prompt, manifest.completions)
        source = prompt, config.prompts.get(prompt.name), manifest.completions
        add("prompt", prompt.name, source, make, prompt.objection)
    async for resource in in_turns(manifest.resources):
        make = partial(resource_target, plugin, config, limits, resource, manifest.completions)
        add("resource", resource.uri, (resource, manifest.completions), make, resource.objection)
    catalog.templates = {
        target.name: uris.compile_template(target.name)
        async for target in in_turns(catalog.targets)
        if "uriTemplate" in target.listing
    }
    catalog.left_out += (LeftOut(plugin, each.kind, each.name, each.reason) for each in manifest.unserved)
    catalog.left_out += _unmatched_exemptions(plugin, config, catalog)

    catalog.scopes = frozenset(config.scopes)
    for entry in find_unmatched(plugin, config, manifest):
        catalog.left_out.append(LeftOut(plugin, f"{entry.kind} settings", entry.name, entry.reason))
        if entry.restricts:
            catalog.misconfigured |= entry.is_mistake
            catalog.scopes = catalog.scopes.union(entry.settings.scopes)
            catalog.targets = [target for target in map(entry.restrict, catalog.targets) if target]
    catalog.entries = [entry_of(target) async for target in in_turns(catalog.targets)]

    if not config.hidden:
        try:
            catalog.instructions = screened(manifest.instructions.strip(), whole.guardrails, plugin)
        except ValueError as reason:
            catalog.left_out.append(LeftOut(plugin, "instructions", manifest.name, str(reason)))
    return catalog


def _unmatched_exemptions(plugin: str, config: PluginConfig, catalog: PluginCatalog) -> Iterator[LeftOut]:
    """A mistyped name in `unchecked_variables` exempts nothing, so it only has to be reported."""
    templates = {
        each.own_name: catalog.templates.get(each.name) for each in catalog.targets if each.kind == "resource"
    }
    # A resource that is left out has been reported already.
    declared = [
        (each.uri, each.unchecked_variables)
        for each in catalog.manifest.resources
        if each.unchecked_variables and each.uri in templates
    ]
    for uri, names in [*declared, *config.unchecked_variables.items()]:
        template = templates.get(uri)
        variables = [each.name for each in template.variables] if template else []
        if template:
            reason = f"the template {uri} has no such variable, only {', '.join(variables)}"
        else:
            reason = f"the plugin publishes no template {uri}"
        for name in names:
            if name not in variables:
                yield LeftOut(plugin, "unchecked variable", name, reason)
