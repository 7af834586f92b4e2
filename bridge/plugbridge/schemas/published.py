"""The form of a schema that model APIs accept: a plain object at the root, and no references."""

import itertools
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from .document import Schema, admits_objects, as_object
from .inlining import inline
from .rules import ARGUMENT_NAME, REFUSED_AT_ROOT
from .subset import add_notes, combined, to_subset

_COMBINATIONS = ("allOf", "anyOf", "oneOf")


class _Shape(NamedTuple):
    """What holds for every object that a schema accepts."""

    properties: dict[str, dict[str, Any]]
    required: list[str]
    # No properties occur but those listed.
    closed: bool


def portable(schema: Schema) -> tuple[dict[str, Any], dict[str, str]]:
    """A schema that accepts all the arguments that `schema`, a valid one, accepts; perhaps more.

    It obeys the rules in rules.py. Also returns the plugin's name for each argument that it has renamed.
    """
    form = to_subset(with_object_root(inline(schema, _meaningless_keywords(schema))))
    new_names = _legal_names(form["properties"])
    for name in new_names:
        # Nothing is left of a name in another script, and errors use the plugin's own.
        add_notes(form["properties"][name], {"stands for": name})
    form["properties"] = {new_names.get(name, name): part for name, part in form["properties"].items()}
    if "required" in form:
        form["required"] = [new_names.get(name, name) for name in form["required"]]
    return {"type": "object"} | form, {new: old for old, new in new_names.items()}


def _meaningless_keywords(schema: Schema) -> frozenset[str]:
    """Those that came after the schema's own draft, and would gain a meaning in the portable form."""
    dialect = str(as_object(schema).get("$schema", "2020-12"))
    if "2020-12" in dialect:
        return frozenset()
    return frozenset({"prefixItems", "const"} if "draft-04" in dialect else {"prefixItems"})


def _legal_names(names: Collection[str]) -> dict[str, str]:
    new_names: dict[str, str] = {}
    taken, numbers = set(names), itertools.count(2)
    for name in names:
        if not ARGUMENT_NAME.fullmatch(name):
            # Short enough to take a number.
            stem = re.sub(r"[^a-zA-Z0-9_]", "_", name)[:56]
            if not stem or stem[0].isdigit():
                stem = f"_{stem}"
            new = stem
            while new in taken:
                new = f"{stem}_{next(numbers)}"
            new_names[name] = new
            taken.add(new)
    return new_names


def with_object_root(root: dict[str, Any]) -> dict[str, Any]:
    """For a schema with no references. The properties of the root's branches become its own."""
    shape = _shape(root)
    removed = {"type", "properties", "required", *REFUSED_AT_ROOT}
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
        if branches := [_shape(as_object(each)) for each in schema.get(keyword, ()) if admits_objects(each)]:
            shape = _either(branches)
            required += shape.required
            for name, part in shape.properties.items():
                if not any(constraints.get(name, ())):
                    constraints[name] = [part]
    return _Shape(
        {name: combined("allOf", [part for part in parts if part]) for name, parts in constraints.items()},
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
        {name: combined("anyOf", parts) for name, parts in options.items()},
        [name for name in branches[0].required if name in everywhere],
        closed=False,
    )
