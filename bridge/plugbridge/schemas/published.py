"""The forms in which schemas are published. A portable one has a plain object root, and no references."""

import itertools
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from .document import REFERENCES, Document, Schema, admits_objects, as_object
from .inlining import inline
from .rules import ARGUMENT_NAME, REFUSED_AT_ROOT
from .subset import add_notes, combined, to_subset

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_RESULT = "result"
# A client checks a result against these in a way of its own, and throws after the tool has run. It asserts
# formats, has another dialect of patterns, and rounds numbers.
_JUDGED_DIFFERENTLY = frozenset(
    {"format", "pattern", "patternProperties"}
    | {"multipleOf", "exclusiveMinimum", "exclusiveMaximum", "uniqueItems"}
)


class _Shape(NamedTuple):
    """What holds for every object that a schema accepts."""

    properties: dict[str, dict[str, Any]]
    required: list[str]
    # No properties occur but those listed.
    closed: bool


def as_listed(schema: Schema) -> dict[str, Any]:
    """Change only the spelling: clients insist on "type": "object", and on objects as its properties."""
    listed: dict[str, Any] = as_object(schema) | {"type": "object"}
    if "properties" in listed:
        listed["properties"] = {name: as_object(part) for name, part in listed["properties"].items()}
    return listed


def portable(schema: Schema) -> tuple[dict[str, Any], dict[str, str]]:
    """A schema that accepts all the arguments that `schema`, a valid one, accepts; perhaps more.

    It obeys the rules in rules.py. Also returns the plugin's name for each argument that it has renamed.
    """
    form = to_subset(_with_object_root(inline(schema, _meaningless_keywords(schema))))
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


def _with_object_root(root: dict[str, Any]) -> dict[str, Any]:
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
    for branch in branches:
        for name, part in branch.properties.items():
            options.setdefault(name, []).append(part)
    open_branches = [branch for branch in branches if not branch.closed]
    for name, parts in options.items():
        # An open branch allows anything under a name it does not mention. The other options stay beside
        # that "anything", since they are what tells the model how to use the property.
        if any(name not in branch.properties for branch in open_branches):
            parts.append({})
    everywhere = set(branches[0].required).intersection(*(branch.required for branch in branches))
    return _Shape(
        {name: combined("anyOf", parts) for name, parts in options.items()},
        [name for name in branches[0].required if name in everywhere],
        closed=False,
    )


def publish_output(schema: Schema, portable: bool) -> tuple[dict[str, Any], bool]:
    """Return what to publish for a valid `schema`, and whether results must go out as {"result": ...}."""
    if _has_object_root(Document(schema)):
        if portable:
            return _with_object_root(inline(schema, _JUDGED_DIFFERENTLY)), False
        return as_listed(schema), False
    # Copied through JSON, so that no two places share an object whose references are then moved twice.
    inner = as_object(msgspec.json.decode(msgspec.json.encode(schema)))
    if portable:
        inner = inline(inner, _JUDGED_DIFFERENTLY)
    document = Document(inner)
    _move_references(document)
    # The wrapper takes over as the root. Up to draft 7 an id may be an anchor, or void beside a `$ref`.
    identifier = document.active(document.root).get(document.id_keyword, "#")
    moved = ["$schema"] if identifier.startswith("#") else ["$schema", document.id_keyword]
    header = {keyword: inner.pop(keyword) for keyword in moved if keyword in inner}
    return header | {"type": "object", "properties": {_RESULT: inner}, "required": [_RESULT]}, True


def _has_object_root(document: Document) -> bool:
    node, seen = document.root, set()
    while node.path not in seen:
        seen.add(node.path)
        if document.active(node).get("type") in ("object", ["object"]):
            return True
        node = document.target(node) or node
    return False


def _move_references(document: Document) -> None:
    """Make each pointer that starts at the root start at the wrapped result."""
    for node in list(document.nodes()):
        for keyword in REFERENCES:
            reference = node.keywords.get(keyword)
            if not isinstance(reference, str):
                continue
            uri, fragment = document.locate(node, reference)
            if uri != document.root.base or fragment[:1] not in ("", "/"):
                continue
            moved = f"{reference.partition('#')[0]}#/properties/{_RESULT}{fragment}"
            if keyword == "$recursiveRef":
                # It can only be "#", and in the outermost resource it means what a plain reference does.
                del node.schema[keyword]
                node.schema.setdefault("allOf", []).append({"$ref": moved})
            else:
                node.schema[keyword] = moved
