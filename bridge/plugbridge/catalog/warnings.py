"""What is published, and yet will not work with some client or model API."""

import re
from collections.abc import Iterable, Iterator
from itertools import combinations, product, zip_longest
from typing import Any, NamedTuple

from plugbridge import schemas
from plugbridge.catalog.targets import SEPARATOR
from plugbridge.core import jsontext, uris
from plugbridge.core.target import Target

# A list up to this size is one page, since some clients read only the first.
# The TypeScript client closes a stdio connection on a message above 10 MiB.
PAGE_BYTES = 8 * 1024 * 1024
# Models take 64 characters, and a client adds a prefix such as "mcp__plugbridge__".
PORTABLE_NAME_LENGTH = 64 - len("mcp__plugbridge__")

PAGED = (
    f"the list is over {PAGE_BYTES // 2**20} MiB, so it has several pages, "
    "and some clients read only the first; publish fewer tools"
)

# MCP Apps names a tool's view under the first key, and its early drafts did under the second.
_APP_KEYS = frozenset({"ui", "ui/resourceUri"})

_OPTIONAL_EXPRESSION = re.compile(r"\{[#.;?&][^}]*\}")
_BLANK = "{}"


class ToolWarning(NamedTuple):
    tool: str
    """Or the URI or template that the warning is about."""
    path: str
    """In its input schema; empty if it is about the name."""
    problem: str


def find_warnings(listings: Iterable[dict[str, Any]]) -> Iterator[ToolWarning]:
    size = 0
    # Generated tools often share a schema.
    by_schema: dict[bytes, list[ToolWarning]] = {}
    for listing in listings:
        name = listing["name"]
        if len(name) > PORTABLE_NAME_LENGTH:
            problem = f"the name has {len(name)} characters, and a client's own prefix may take it past 64"
            yield ToolWarning(name, "", f"{problem}; set `rename`")
        if not (name[0].isalpha() or name[0] == "_"):
            yield ToolWarning(name, "", "Gemini wants a name to begin with a letter or `_`")
        schema = jsontext.encode(listing["inputSchema"])
        if schema not in by_schema:
            by_schema[schema] = list(schema_warnings(name, listing["inputSchema"]))
        yield from (each._replace(tool=name) for each in by_schema[schema])
        before, size = size, size + len(jsontext.encode(listing))
        if 0 < before <= PAGE_BYTES < size:
            yield ToolWarning(name, "", f"from this tool on, {PAGED}")


def schema_warnings(tool: str, schema: dict[str, Any]) -> Iterator[ToolWarning]:
    for path, rule in schemas.broken_rules(schema):
        yield ToolWarning(tool, path, f"{rule.what} is refused by {rule.refused_by}")


def app_warnings(tools: Iterable[Target]) -> Iterator[ToolWarning]:
    """One for each plugin. A view calls tools by the names that its own server gave them."""
    warned = set()
    for tool in tools:
        is_app = not _APP_KEYS.isdisjoint(tool.listing.get("_meta", ()))
        is_prefixed = tool.name != tool.own_name and tool.name.startswith(tool.plugin + SEPARATOR)
        if is_app and is_prefixed and tool.plugin not in warned:
            warned.add(tool.plugin)
            problem = "it is part of an MCP App, whose views call tools by their names without the prefix"
            yield ToolWarning(tool.name, "", f"{problem}; set `prefix = false` under [plugins.{tool.plugin}]")


def overlap_warnings(resources: Iterable[Target], templates: Iterable[Target]) -> Iterator[ToolWarning]:
    """URIs that two plugins would serve. Of two that are the very same, the catalog has left one out."""
    # What lies under a plugin's own prefix is no other plugin's.
    resources = [each for each in resources if not uris.owner(each.name)]
    matchers = [(each, uris.compile_template(each.name)) for each in templates if not uris.owner(each.name)]
    for template, matcher in matchers:
        taken = [
            each
            for each in resources
            if each.plugin != template.plugin and matcher.match(each.name) is not None
        ]
        if taken:
            problem = f"this template of plugin {template.plugin} also matches {taken[0].name}"
            problem += f", which plugin {taken[0].plugin} lists and serves"
            if len(taken) > 1:
                problem += f", and {len(taken) - 1:,} more that other plugins list"
            yield ToolWarning(template.name, "", problem)
    for (one, matcher), (other, other_matcher) in combinations(matchers, 2):
        if one.plugin == other.plugin:
            continue
        for uri in _candidates(one.name, other.name):
            if matcher.match(uri) is not None and other_matcher.match(uri) is not None:
                problem = (
                    f"this template of plugin {one.plugin} overlaps {other.name} of plugin {other.plugin}; "
                    f"a URI such as {uri} goes to the plugin that is first in the configuration"
                )
                yield ToolWarning(one.name, "", problem)
                break


def _candidates(one: str, other: str) -> Iterator[str]:
    """URIs that both templates may match. They find the usual overlaps, though not every possible one."""
    for first, second in product(_outlines(one), _outlines(other)):
        # "db://{table}/rows" and "db://users/{part}" meet where each one's text fills the other's blank.
        segments = zip_longest(first.split("/"), second.split("/"), fillvalue=_BLANK)
        merged = "/".join(b if _BLANK in a and b != _BLANK else a for a, b in segments)
        # "file:///{+path}.md" and "file:///docs/{+path}" meet between one's start and the other's end.
        start = max(first.partition(_BLANK)[0], second.partition(_BLANK)[0], key=len)
        end = max(first.rpartition(_BLANK)[2], second.rpartition(_BLANK)[2], key=len)
        for outline in (first, second, merged, start + _BLANK + end):
            yield outline.replace(_BLANK, "x")


def _outlines(template: str) -> list[str]:
    """The template with a blank for each variable that it needs, and again with its optional segments."""
    template = _OPTIONAL_EXPRESSION.sub("", template)
    shortest = re.sub(r"\{/[^}]*\}", "", template)
    return [uris.EXPRESSION.sub(_BLANK, each) for each in (shortest, template.replace("{/", "/{"))]
