"""What model APIs and clients refuse in a tool's input schema. One bad tool fails their whole request.

docs/reference/schemas.md has the same rules as a table, with the source of each.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from .document import Document, Node, pointer

HEADER = "x-mcp-header"
ARGUMENT_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
# The fields of Gemini's Schema, by the type that they apply to.
KEYWORDS_BY_TYPE = {
    "string": ("enum", "format", "pattern", "minLength", "maxLength"),
    "integer": ("format", "minimum", "maximum"),
    "number": ("format", "minimum", "maximum"),
    "array": ("items", "minItems", "maxItems"),
    # Gemini lacks additionalProperties, but its clients remove it, and OpenAI's strict mode needs it.
    "object": ("properties", "required", "additionalProperties", "minProperties", "maxProperties"),
}
KEYWORDS = {"type", "title", "description", "default", "anyOf", HEADER}.union(*KEYWORDS_BY_TYPE.values())
FORMATS = {"string": ("date-time",), "integer": ("int32", "int64"), "number": ("float", "double")}
REFUSED_AT_ROOT = ("allOf", "anyOf", "oneOf", "not", "enum", "const")

_MCP_CLIENTS = "MCP clients of 2026-07-28 over HTTP, which hide the tool"
_GEMINI_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_HTTP_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


class Rule(NamedTuple):
    refused_by: str
    what: str
    is_broken: Callable[[Node], object]


def _is_argument_unlike(pattern: re.Pattern[str], node: Node) -> bool:
    return len(node.path) == 2 and node.path[0] == "properties" and not pattern.fullmatch(str(node.path[1]))


def _has_unusable_header(node: Node) -> bool:
    if HEADER not in node.keywords:
        return False
    name = node.keywords[HEADER]
    is_reachable = node.path and all(step == "properties" for step in node.path[::2])
    is_scalar = node.keywords.get("type") in ("string", "integer", "boolean")
    return not (is_reachable and is_scalar and isinstance(name, str) and _HTTP_TOKEN.fullmatch(name))


def _repeats_a_header(node: Node) -> bool:
    if node.path:
        return False
    nodes = Document(node.schema).nodes()
    names = [str(each.keywords[HEADER]).lower() for each in nodes if HEADER in each.keywords]
    return len(set(names)) < len(names)


def _has_unknown_format(node: Node) -> bool:
    known = FORMATS.get(str(node.keywords.get("type")), ())
    return "format" in node.keywords and node.keywords["format"] not in known


def _requires_unlisted(node: Node) -> bool:
    return not set(map(str, node.members("required"))) <= set(map(str, node.members("properties")))


RULES = [
    Rule(
        "OpenAI and Anthropic",
        "a union, `not`, `enum` or `const` at the root",
        lambda node: not node.path and node.keywords.keys() & REFUSED_AT_ROOT,
    ),
    Rule(
        "OpenAI and VS Code",
        "an array without `items`",
        lambda node: node.keywords.get("type") == "array" and node.keywords.get("items", False) is False,
    ),
    Rule("Anthropic", "a list for `items`", lambda node: isinstance(node.keywords.get("items"), list)),
    Rule(
        "Anthropic",
        "an argument's name that is not 1 to 64 letters, digits, `_`, `.` or `-`",
        lambda node: _is_argument_unlike(ARGUMENT_NAME, node),
    ),
    Rule("Gemini", "a list of types", lambda node: isinstance(node.keywords.get("type"), list)),
    Rule(
        "Gemini",
        "a keyword outside its subset, such as `$ref`, `const`, `oneOf` or `exclusiveMinimum`",
        lambda node: node.keywords.keys() - KEYWORDS - {"$schema"},
    ),
    Rule(
        "Gemini",
        "an `enum` that holds anything but strings",
        lambda node: any(not isinstance(each, str) for each in node.members("enum")),
    ),
    Rule("Gemini", "most values of `format`", _has_unknown_format),
    Rule("Gemini", "a `required` name that is not among the properties", _requires_unlisted),
    Rule(
        "Gemini",
        "an argument's name with `.` or `-`, or a digit first",
        lambda node: _is_argument_unlike(_GEMINI_NAME, node) and not _is_argument_unlike(ARGUMENT_NAME, node),
    ),
    Rule(
        _MCP_CLIENTS,
        "`x-mcp-header` anywhere but on a string, integer or boolean that cannot be null",
        _has_unusable_header,
    ),
    Rule(_MCP_CLIENTS, "the same `x-mcp-header` twice, in any letter case", _repeats_a_header),
]


def mentions_headers(schema: Any) -> bool:
    """Whether it may ask for an argument to be repeated in an HTTP header."""
    return b'"x-mcp-header"' in msgspec.json.encode(schema)


def broken_rules(schema: dict[str, Any]) -> Iterator[tuple[str, Rule]]:
    """Each rule that a valid schema breaks, with the first place at which it does, as a JSON pointer."""
    nodes = list(Document(schema).nodes())
    for rule in RULES:
        if places := [(len(node.path), pointer(node.path)) for node in nodes if rule.is_broken(node)]:
            yield f"#{min(places)[1]}", rule
