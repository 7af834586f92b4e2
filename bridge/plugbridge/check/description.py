"""The cases about what a plugin describes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from plugbridge.catalog.targets import (
    NAME_RULE,
    SEPARATOR,
    SchemaTexts,
    Unpublishable,
    compile_schema,
    compile_tool_schemas,
    declared_limit,
    read_meta,
)
from plugbridge.catalog.warnings import schema_warnings
from plugbridge.check.findings import KEEP_CASE, Verdict, report
from plugbridge.check.subject import LIMITS, Subject
from plugbridge.core import jsontext, presentation, uris
from plugbridge.core.manifest import PromptManifest, ResourceManifest, ToolManifest
from plugbridge.schemas import admits_objects

# An unordered map of two entries would pass this many comparisons by luck once in a thousand times.
DESCRIBES = 10
# Of 64 characters, this leaves 32 for the plugin's id and a prefix such as "mcp__plugbridge__".
PORTABLE_NAME_LENGTH = 32
_LABELS = {"type", "$schema", "$id", "$comment", "title", "description"}
# The keywords by which a schema can say something of an object.
_CONSTRAINTS = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("required", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas"),
    *("$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "const", "enum"),
}


async def stable_describe(subject: Subject) -> None:
    first = await subject.describe()
    for _ in range(DESCRIBES):
        if await subject.describe("a revision that the plugin never had") != first:
            raise Verdict(
                "fail",
                "Describe gave two different answers",
                "Build the answer once, with no timestamps and in a fixed order: maps may have none. "
                "Leave fields out only when known_revision equals your revision.",
            )
    if first.revision and (await subject.describe(first.revision)).revision != first.revision:
        raise Verdict(
            "fail", "Describe dropped its revision when told it", "Always set `revision`, or never."
        )


async def names(subject: Subject) -> None:
    described = await subject.describe()
    report(
        "fail",
        (
            f"{name!r} cannot be published"
            for name in (*(t.name for t in described.tools), *(p.name for p in described.prompts))
            if not name or not NAME_RULE.fullmatch(f"x{SEPARATOR}{name}")
        ),
        'Use letters, digits, "_" and "-". With the plugin\'s id and "__", a name has 64 characters at most.',
    )


async def duplicates(subject: Subject) -> None:
    described = await subject.describe()
    counts = Counter(
        [
            *(f"tool {tool.name!r}" for tool in described.tools),
            *(f"resource {resource.uri!r}" for resource in described.resources),
            *(f"prompt {prompt.name!r}" for prompt in described.prompts),
        ]
    )
    problems = (f"The {what} is described {count} times" for what, count in counts.items() if count > 1)
    report("fail", problems, "Give each a name of its own.")


async def schemas(subject: Subject) -> None:
    def problems() -> Iterator[str]:
        for tool in subject.manifest.tools:
            try:
                schema, _ = compile_schema(tool.input_schema_json or "{}", "input", LIMITS.json_depth)
                if isinstance(schema, dict) and not admits_objects(schema):
                    yield f'{tool.name}: its input schema does not have "type": "object"'
                compile_schema(tool.output_schema_json or "{}", "output", LIMITS.json_depth)
            except Unpublishable as reason:
                yield f"{tool.name}: {reason}"

    report(
        "fail", problems(), "Give each schema as the text of a JSON Schema, with no $ref to other documents."
    )
    tools = subject.manifest.tools
    if tools and not any(tool.input_schema_json for tool in tools):
        fix = f'If none takes arguments, say so with {{"type": "object"}}. {KEEP_CASE}'
        raise Verdict("warn", "No tool has an input schema", fix)
    report(
        "warn",
        (
            f"{tool.name}: its input schema says nothing"
            for tool in tools
            if _says_nothing(tool.input_schema_json)
        ),
        "Give a JSON Schema with `properties`. Convert a library's own object, such as zod's.",
    )


async def portable_schemas(subject: Subject) -> None:
    def problems() -> Iterator[str]:
        for tool in subject.manifest.tools:
            with suppress(Unpublishable):  # The case `schemas` reports that.
                texts = SchemaTexts(tool.input_schema_json, "", "portable", LIMITS.json_depth)
                for each in schema_warnings(tool.name, compile_tool_schemas(texts).listed["inputSchema"]):
                    yield f"{each.tool}, at {each.path}: {each.problem}"

    report("warn", problems(), "Change that part of the schema. The bridge cannot do so for you.")


def _says_nothing(text: str) -> bool:
    """Whether it is some other JSON than a schema. An empty one, or a bare type, means no arguments."""
    schema = jsontext.loads(text or "{}", LIMITS.json_depth)
    return isinstance(schema, dict) and bool(schema.keys() - _LABELS) and not schema.keys() & _CONSTRAINTS


async def resource_uris(subject: Subject) -> None:
    def problems() -> Iterator[str]:
        for resource in subject.manifest.resources:
            if not resource.uri or resource.uri.lower().startswith("plugbridge:"):
                yield f"{resource.uri!r} is empty, or has the bridge's own scheme"
            elif "{" in resource.uri:
                try:
                    variables = {each.name for each in uris.compile_template(resource.uri).variables}
                    for name in sorted(set(resource.unchecked_variables) - variables):
                        yield f"{resource.uri!r}: unchecked_variables names {name}, which is not in it"
                except ValueError as error:
                    yield f"{resource.uri!r}: {error}"

    report("fail", problems(), 'Describe a relative URI, such as "stats", "notes/{id}" or "files/{+path}".')
    report(
        "warn",
        (f"{each.uri!r} has a scheme" for each in subject.manifest.resources if uris.has_scheme(each.uri)),
        "Use a relative URI, or have operators set absolute_uris = true.",
    )


async def annotations(subject: Subject) -> None:
    manifest = subject.manifest
    items: list[ToolManifest | PromptManifest | ResourceManifest] = [
        *manifest.tools,
        *manifest.prompts,
        *manifest.resources,
    ]
    problems = []
    for item in items:
        try:
            read_meta(item.meta_json, LIMITS)
            presentation.checked(item.presentation)
        except (Unpublishable, ValueError) as reason:
            problems.append(f"{item.uri if isinstance(item, ResourceManifest) else item.name}: {reason}")
    for tool in subject.manifest.tools:
        try:
            declared_limit(tool)
        except Unpublishable as reason:
            problems.append(f"{tool.name}: {reason}")
    report(
        "fail",
        problems,
        'Write meta_json like {"key": 1} and a rate limit like "60/minute". Any of these may be left empty.',
    )


async def name_length(subject: Subject) -> None:
    report(
        "warn",
        (
            f"{t.name!r} has {len(t.name)} characters"
            for t in subject.manifest.tools
            if len(t.name) > PORTABLE_NAME_LENGTH
        ),
        f"Stay within {PORTABLE_NAME_LENGTH}: the bridge and clients add prefixes, and models take 64.",
    )


async def descriptions(subject: Subject) -> None:
    report(
        "warn",
        (
            f"{tool.name!r} has no description"
            for tool in subject.manifest.tools
            if not tool.description.strip()
        ),
        "Say what the tool does and when to use it: the model knows nothing else.",
    )
