"""The catalog in a package's manifest, and how a running plugin is held to it.

The entries are part of a stored format, so each field is named here. One that is empty is left out. A field
that a later bridge adds then changes nothing for the packages that do not use it.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from plugbridge.config.lock import canonical
from plugbridge.core.manifest import Manifest, PromptManifest, ResourceManifest, ToolManifest
from plugbridge.core.turns import map_in_turns
from plugbridge_kit._common.logfmt import one_line

Entry = dict[str, Any]

# It names fields, which the package's author chose. This is room for all the real ones.
MAX_OBJECTION_LENGTH = 200


class Offer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    instructions: str = ""
    tools: dict[str, Entry] = {}
    prompts: dict[str, Entry] = {}
    resources: dict[str, Entry] = {}
    """These three are by the plugin's own name or URI."""

    def entries(self, kind: str) -> dict[str, Entry]:
        if kind == "instructions":
            return {"": {"text": self.instructions}} if self.instructions else {}
        return {"tool": self.tools, "prompt": self.prompts, "resource": self.resources}[kind]

    def objection(self, kind: str, name: str, entry: Entry) -> str:
        """Why something that the running plugin offers is withheld; empty if it is not."""
        promised = self.entries(kind).get(name)
        if promised is None:
            return "it is not in its package's manifest"
        changed = changed_fields(promised, entry)
        return f"it differs from its package's manifest in {', '.join(changed)}" if changed else ""

    @property
    def caveat(self) -> str:
        """What the operator should know if it does not fix all that the plugin can tell a model."""
        return ""


def changed_fields(old: Entry, new: Entry) -> list[str]:
    fields = sorted(old.keys() | new.keys())
    return [each for each in fields if canonical(old.get(each)) != canonical(new.get(each))]


def offer_of(manifest: Manifest) -> Offer:
    return Offer(
        instructions=manifest.instructions,
        tools={each.name: _tool(each) for each in sorted(manifest.tools, key=lambda each: each.name)},
        prompts={each.name: _prompt(each) for each in sorted(manifest.prompts, key=lambda each: each.name)},
        resources={
            each.uri: _resource(each) for each in sorted(manifest.resources, key=lambda each: each.uri)
        },
    )


async def held(manifest: Manifest, offer: Offer) -> Manifest:
    """With an objection to whatever is new or has changed, which the catalog then withholds."""

    def objection(kind: str, name: str, entry: Entry) -> str:
        return one_line(offer.objection(kind, name, entry)[:MAX_OBJECTION_LENGTH])

    def tool(each: ToolManifest) -> ToolManifest:
        return replace(each, objection=objection("tool", each.name, _tool(each)))

    def prompt(each: PromptManifest) -> PromptManifest:
        return replace(each, objection=objection("prompt", each.name, _prompt(each)))

    def resource(each: ResourceManifest) -> ResourceManifest:
        return replace(each, objection=objection("resource", each.uri, _resource(each)))

    text = manifest.instructions
    return replace(
        manifest,
        objection_to_instructions=text and objection("instructions", "", {"text": text}),
        tools=tuple(await map_in_turns(tool, manifest.tools)),
        prompts=tuple(await map_in_turns(prompt, manifest.prompts)),
        resources=tuple(await map_in_turns(resource, manifest.resources)),
    )


def _tool(tool: ToolManifest) -> Entry:
    per_tenant, per_user = tool.rate_limit
    return _stated(
        title=tool.title,
        description=tool.description,
        input_schema=_parsed(tool.input_schema_json),
        output_schema=_parsed(tool.output_schema_json),
        hints=tool.hints,
        background=tool.background,
        timeout=tool.timeout,
        rate_limit=_stated(per_tenant=per_tenant, per_user=per_user),
        credentials=list(tool.credentials),
        meta=_parsed(tool.meta_json),
        presentation=tool.presentation,
    )


def _prompt(prompt: PromptManifest) -> Entry:
    return _stated(
        title=prompt.title,
        description=prompt.description,
        arguments=[
            _stated(name=each.name, title=each.title, description=each.description, required=each.required)
            for each in prompt.arguments
        ],
        credentials=list(prompt.credentials),
        meta=_parsed(prompt.meta_json),
        presentation=prompt.presentation,
    )


def _resource(resource: ResourceManifest) -> Entry:
    return _stated(
        name=resource.name,
        title=resource.title,
        description=resource.description,
        mime_type=resource.mime_type,
        unlisted=not resource.listed,
        unchecked_variables=list(resource.unchecked_variables),
        credentials=list(resource.credentials),
        meta=_parsed(resource.meta_json),
        presentation=resource.presentation,
    )


def _stated(**fields: Any) -> Entry:
    return {name: value for name, value in fields.items() if value}


def _parsed(text: str) -> Any:
    """Text that is not JSON stays as it is. The catalog leaves out whatever has it."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
