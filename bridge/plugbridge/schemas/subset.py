"""Rewrites a schema that has no references into the keywords that every model API takes.

The result accepts all that the schema accepts. What a dropped keyword would have told the model is put in
the description.
"""

import math
from collections.abc import Iterable
from typing import Any

import msgspec

from .document import TYPE_NAMES, Schema, declared_types
from .rules import FORMATS, KEYWORDS, KEYWORDS_BY_TYPE

Keywords = dict[str, Any]

# Keywords that are dropped, and are worth a few words of a model's context.
_NOTED = (
    *("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems", "dependentRequired"),
    *("contentEncoding", "contentMediaType", "examples", "deprecated", "$comment"),
)
_TYPED_KEYWORDS = {keyword for keywords in KEYWORDS_BY_TYPE.values() for keyword in keywords}


def to_subset(schema: Schema) -> Keywords:
    if not isinstance(schema, dict):
        return {}
    result = {keyword: value for keyword, value in schema.items() if keyword in KEYWORDS}
    notes = {keyword: schema[keyword] for keyword in _NOTED if schema.get(keyword, False) is not False}
    _rewrite_choices(schema, result, notes)
    _rewrite_bounds(schema, result, notes)
    _rewrite_items(schema, result, notes)
    _rewrite_properties(schema, result)
    _rewrite_other_properties(schema, result, notes)
    _rewrite_alternatives(schema, result)
    _rewrite_types(result, notes)
    for part in schema.get("allOf", ()):
        _merge(result, to_subset(part))
    add_notes(result, notes)
    return result


def combined(keyword: str, parts: Iterable[Keywords]) -> Keywords:
    """The distinct parts under `anyOf` or `allOf`, unless there is only one."""
    # Compared as JSON, because Python holds true and 1 to be equal.
    distinct = list({msgspec.json.encode(part): part for part in parts}.values())
    if len(distinct) > 1:
        return {keyword: distinct}
    return distinct[0] if distinct else {}


def _rewrite_choices(schema: Keywords, result: Keywords, notes: Keywords) -> None:
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    result.pop("enum", None)
    if not choices:
        return
    result["type"] = list(dict.fromkeys(TYPE_NAMES[type(each)] for each in choices))
    strings = [each for each in choices if isinstance(each, str)]
    if strings:
        result["enum"] = strings
    if any(each is not None and not isinstance(each, str) for each in choices):
        notes["enum"] = choices


def _rewrite_bounds(schema: Keywords, result: Keywords, notes: Keywords) -> None:
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        bound = schema.get(exclusive)
        if bound is None or isinstance(bound, bool):  # In draft 4 it is a flag beside the inclusive one.
            continue
        is_lower = inclusive == "minimum"
        if schema.get("type") == "integer":
            bound = math.floor(bound) + 1 if is_lower else math.ceil(bound) - 1
            del notes[exclusive]
        result.setdefault(inclusive, bound)
        tighter = max if is_lower else min
        result[inclusive] = tighter(bound, result[inclusive])


def _rewrite_items(schema: Keywords, result: Keywords, notes: Keywords) -> None:
    """A tuple becomes an array whose items are any of its members."""
    if isinstance(schema.get("items"), list):
        first, rest = schema["items"], schema.get("additionalItems", True)
    else:
        first, rest = schema.get("prefixItems", []), schema.get("items", True)
    options = [to_subset(each) for each in first]
    if len({each.get("type") for each in options}) > 1:
        notes["items in order"] = [each.get("type", "any") for each in options]
    if rest is False:
        result["maxItems"] = min(len(first), schema.get("maxItems", len(first)))
    elif not first or schema.get("maxItems", math.inf) > len(first):
        options.append(to_subset(rest))
    if first or "items" in schema:
        result["items"] = combined("anyOf", options)


def _rewrite_properties(schema: Keywords, result: Keywords) -> None:
    if "properties" in schema:
        result["properties"] = {
            name: to_subset(part) for name, part in schema["properties"].items() if part is not False
        }
    if "required" in schema and ("properties" in schema or "type" in schema):
        listed = result.get("properties", {})
        result["properties"] = listed | {name: {} for name in schema["required"] if name not in listed}
    else:
        result.pop("required", None)


def _rewrite_other_properties(schema: Keywords, result: Keywords, notes: Keywords) -> None:
    """`additionalProperties` takes over the names that `patternProperties` matched."""
    patterns, others = schema.get("patternProperties"), schema.get("additionalProperties", True)
    if not patterns:
        if isinstance(others, dict):
            result["additionalProperties"] = to_subset(others)
        return
    result.pop("additionalProperties", None)
    options = [to_subset(each) for each in (*patterns.values(), others) if each is not False]
    if any(options):
        result["additionalProperties"] = combined("anyOf", options)
        notes["patterns of names"] = [pattern for pattern, each in patterns.items() if each is not False]


def _rewrite_alternatives(schema: Keywords, result: Keywords) -> None:
    result.pop("anyOf", None)
    options = [
        to_subset(each) for each in schema.get("anyOf") or schema.get("oneOf", ()) if each is not False
    ]
    if any(options):
        result["anyOf"] = options


def _rewrite_types(result: Keywords, notes: Keywords) -> None:
    """Each of several types gets a branch, with the keywords that apply to it."""
    types = declared_types(result)
    result.pop("type", None)
    if "format" in result and not (len(types) == 1 and result["format"] in FORMATS.get(types[0], ())):
        notes["format"] = result.pop("format")
    if len(types) == 1:
        result.update(_branch(types[0], result))
    elif types and "anyOf" not in result:
        result["anyOf"] = [_branch(each, result) for each in types]
        for keyword in _TYPED_KEYWORDS:
            result.pop(keyword, None)
    elif types:
        result.pop("enum", None)  # It holds only the strings.


def _branch(kind: str, keywords: Keywords) -> Keywords:
    branch: Keywords = {"type": kind}
    branch |= {each: keywords[each] for each in KEYWORDS_BY_TYPE.get(kind, ()) if each in keywords}
    if kind == "array":
        branch.setdefault("items", {})
    return branch


def _merge(result: Keywords, part: Keywords) -> None:
    """Both hold for every valid value, so where they differ either will do."""
    if "properties" in result and "properties" in part:
        for name, each in part["properties"].items():
            _merge(result["properties"].setdefault(name, {}), each)
    if "items" in result and "items" in part:
        _merge(result["items"], part["items"])
    if "description" in result and part.get("description", "") not in result["description"]:
        # The part's may hold its notes, such as the values of an enum.
        result["description"] += f" {part['description']}"
    if "required" in result and "required" in part:
        result["required"] = list(dict.fromkeys(result["required"] + part["required"]))
    if result.get("type", part.get("type")) != part.get("type"):
        part = {keyword: value for keyword, value in part.items() if keyword != "format"}
    for keyword, value in part.items():
        result.setdefault(keyword, value)


def add_notes(result: Keywords, notes: Keywords) -> None:
    if notes:
        text = "; ".join(
            f"{name}: {value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
            for name, value in notes.items()
        )
        text = text.replace("$comment: ", "")
        result["description"] = f"{result.get('description', '')} ({text})".lstrip()
