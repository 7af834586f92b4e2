"""The form of a schema that model APIs accept: a plain object at the root, and no references."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from .document import Schema, as_object
from .inlining import inline

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
# Model APIs refuse these at the root as well.
_REFUSED_AT_ROOT = (*_COMBINATIONS, "not", "enum", "const")


class _Shape(NamedTuple):
    """What holds for every object that a schema accepts."""

    properties: dict[str, dict[str, Any]]
    required: list[str]
    # No properties occur but those listed.
    closed: bool


def portable(schema: Schema) -> dict[str, Any]:
    """Return a schema that accepts every object that `schema`, a valid one, accepts; perhaps more."""
    root = inline(schema)
    shape = _shape(root)
    removed = {"type", "properties", "required", *_REFUSED_AT_ROOT}
    if any(keyword in root for keyword in _COMBINATIONS):
        # The branches that marked properties as evaluated are gone.
        removed.add("unevaluatedProperties")
    return {
        "type": "object",
        "properties": shape.properties,
        **({"required": shape.required} if shape.required else {}),
        **{keyword: value for keyword, value in root.items() if keyword not in removed},
    }


def _shape(schema: dict[str, Any]) -> _Shape:
    # Clients require each of the root's properties to be an object.
    constraints = {name: [as_object(part)] for name, part in schema.get("properties", {}).items()}
    required = list(schema.get("required", ()))
    for branch in schema.get("allOf", ()):
        shape = _shape(as_object(branch))
        required += shape.required
        for name, part in shape.properties.items():
            constraints.setdefault(name, []).append(part)
    for keyword in ("anyOf", "oneOf"):
        if branches := [_shape(as_object(each)) for each in schema.get(keyword, ()) if _admits_objects(each)]:
            shape = _either(branches)
            required += shape.required
            for name, part in shape.properties.items():
                if not any(constraints.get(name, ())):
                    constraints[name] = [part]
    return _Shape(
        {name: _combined("allOf", [part for part in parts if part]) for name, parts in constraints.items()},
        list(dict.fromkeys(required)),
        schema.get("additionalProperties") is False and not schema.get("patternProperties"),
    )


def _either(branches: list[_Shape]) -> _Shape:
    options: dict[str, list[dict[str, Any]]] = {}
    open_mentions: dict[str, int] = {}
    for branch in branches:
        for name, part in branch.properties.items():
            options.setdefault(name, []).append(part)
            open_mentions[name] = open_mentions.get(name, 0) + (not branch.closed)
    open_branches = sum(not branch.closed for branch in branches)
    for name, mentions in open_mentions.items():
        # An open branch allows anything under a name it does not mention. The other options stay beside
        # that "anything", since they are what tells the model how to use the property.
        if mentions < open_branches:
            options[name].append({})
    everywhere = set(branches[0].required).intersection(*(branch.required for branch in branches))
    return _Shape(
        {name: _combined("anyOf", parts) for name, parts in options.items()},
        [name for name in branches[0].required if name in everywhere],
        closed=False,
    )


def _combined(keyword: str, parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    # Compared as JSON, because Python holds true and 1 to be equal.
    distinct = list({msgspec.json.encode(part): part for part in parts}.values())
    if len(distinct) > 1:
        return {keyword: distinct}
    return distinct[0] if distinct else {}


def _admits_objects(schema: Schema) -> bool:
    if isinstance(schema, bool):
        return schema
    declared = schema.get("type", "object")
    return "object" in ([declared] if isinstance(declared, str) else declared)
