"""Makes one level of a schema plain: its `$ref`s and `allOf`s merged, and its unions as one `anyOf`.

Where parts disagree, the last one wins. That is what authors mean, and it is never stricter than all of them.
"""

from typing import Any

from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.keywords import as_list, own_keywords, types_of
from plugbridge.adapters.openapi.listing import mapping_of
from plugbridge.adapters.openapi.operation import Schema, Unservable

# Real chains of inheritance have a few dozen parts. Any more are ignored, which bounds work and recursion.
MAX_PARTS = 200
# Each subtype repeats its parent's fields. With more, the parent alone tells a model more for its bytes.
MAX_SUBTYPES = 12
# In all of a plugin's schemas. Each copies what it inherits, so a small document can stand for billions.
MAX_MERGED_FIELDS = 2_000_000

# Before 3.1 a `$ref`'s siblings mean nothing. These refuse no value, so they are taken as they were meant.
_BESIDE_A_REFERENCE = (
    "description",
    "default",
    "deprecated",
    "nullable",
    "x-nullable",
    "readOnly",
    "writeOnly",
)


class Merger:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._by_reference: dict[str, Schema] = {}
        self._fields = 0

    def check_room(self) -> None:
        """For those who keep what is merged. Raises Unservable."""
        if self._fields > MAX_MERGED_FIELDS:
            raise Unservable(
                f"the plugin's schemas have over {MAX_MERGED_FIELDS:,} fields, with those that they inherit; "
                "narrow `include`"
            )

    def merged(self, schema: Any) -> Schema:
        """In the spelling of keywords.py. The result may be shared, so it must not be changed."""
        if not isinstance(schema, dict):
            return {}
        reference = schema.get("$ref")
        if len(schema) > 1 or not isinstance(reference, str):
            return self._merge(schema)
        if reference not in self._by_reference:
            self._by_reference[reference] = self._merge(schema)
        return self._by_reference[reference]

    def _merge(self, schema: Schema) -> Schema:
        seen: set[int] = set()
        parts = self._parts(schema, seen)
        own = [own_keywords(part) for part in parts]
        merged = _combined(own)
        self._fields += len(merged.get("properties", ()))
        # Such as an "object" with `items`. There is no telling which the service goes by.
        types = types_of(merged)
        if ("items" in merged and types == ["object"]) or ("properties" in merged and types == ["string"]):
            del merged["type"]
        for part in parts:
            for keyword in ("oneOf", "anyOf"):
                branches = as_list(part.get(keyword))
                # A subtype that inherits its parent's list of subtypes has already chosen from it.
                if branches and not any(id(self._target(each)) in seen for each in branches):
                    _add_union(merged, [self._tagged(each, part) for each in branches])
        # Only the last part with fields can be a parent that stands for its subtypes. Others are inherited.
        last = next((part for part in reversed(parts) if part.get("properties")), {})
        if "anyOf" not in merged and (subtypes := self._subtypes(last, seen)):
            return _with_subtypes(merged, [self._tagged(each, last) for each in subtypes])
        return merged

    def _parts(self, schema: Any, seen: set[int]) -> list[Schema]:
        """Once each, the schemas that all apply, from the most general to the most particular."""
        if not isinstance(schema, dict) or id(schema) in seen:
            return []
        if len(seen) >= MAX_PARTS:
            return [{"additionalProperties": True}]
        seen.add(id(schema))
        parts: list[Schema] = []
        if "$ref" in schema:
            target = self._target(schema)
            # Nobody knows which fields a missing schema has.
            parts += [{"additionalProperties": True}] if target is None else self._parts(target, seen)
            if self._document.version != "3.1":
                return [*parts, {key: schema[key] for key in _BESIDE_A_REFERENCE if key in schema}]
        for each in as_list(schema.get("allOf"))[: MAX_PARTS + 1]:
            parts += self._parts(each, seen)
        return [*parts, schema]

    def _target(self, schema: Any) -> Any:
        if not isinstance(schema, dict) or not isinstance(schema.get("$ref"), str):
            return None
        try:
            return self._document.resolve(schema["$ref"])
        except Unservable:
            return None

    def _subtypes(self, parent: Schema, seen: set[int]) -> list[Schema]:
        mapping = _mapping(parent)
        if len(mapping) > MAX_SUBTYPES or "oneOf" in parent or "anyOf" in parent:
            return []
        references = [{"$ref": each} for each in dict.fromkeys(mapping.values())]
        targets = [self._target(each) for each in references]
        return [each for each, to in zip(references, targets, strict=True) if to and id(to) not in seen]

    def _tagged(self, branch: Any, parent: Schema) -> Any:
        """Says which value of the discriminator picks this branch. A service may know more, so in words."""
        name = _discriminator(parent).get("propertyName")
        if not isinstance(name, str) or self._target(branch) is None:
            return branch
        reference = branch["$ref"]
        mapped = (value for value, each in _mapping(parent).items() if each == reference)
        value = next(mapped, reference.rpartition("/")[2])
        return {"allOf": [branch], "properties": {name: {"description": f'"{value}" for this kind.'}}}


def _discriminator(schema: Schema) -> Schema:
    found = schema.get("discriminator")
    return found if isinstance(found, dict) else {"propertyName": found}


def _mapping(schema: Schema) -> dict[str, str]:
    """The reference for each of the discriminator's values."""
    mapping = mapping_of(_discriminator(schema).get("mapping"))
    return {
        value: target if "#" in target or "/" in target else f"#/components/schemas/{target}"
        for value, target in mapping.items()
        if isinstance(target, str)
    }


def _combined(parts: list[Schema]) -> Schema:
    if len(parts) == 1:
        return parts[0]
    merged: Schema = {}
    properties: dict[str, list[Schema]] = {}
    for part in parts:
        merged |= part
        for name, each in part.get("properties", {}).items():
            properties.setdefault(name, []).append(each)
    if properties:
        merged["properties"] = {name: _all_of(each) for name, each in properties.items()}
    if "required" in merged:
        merged["required"] = [name for part in parts for name in part.get("required", ())]
    if "items" in merged:
        merged["items"] = _all_of([part["items"] for part in parts if "items" in part])
    if any(part.get("additionalProperties") is True for part in parts):
        merged["additionalProperties"] = True
    return merged


def _all_of(parts: list[Schema]) -> Schema:
    return parts[0] if len(parts) == 1 else {"allOf": parts}


def _add_union(merged: Schema, branches: list[Any]) -> None:
    """`oneOf` is read as `anyOf`, since real branches overlap. A second union goes inside the first."""
    if "anyOf" in merged:
        second = {"anyOf": branches}
        branches = [{"allOf": [each, second]} for each in merged["anyOf"]]
    merged["anyOf"] = branches


def _with_subtypes(parent: Schema, subtypes: list[Schema]) -> Schema:
    """The parent stays as the last branch, for the subtypes that the mapping leaves out."""
    outer = {key: parent[key] for key in _BESIDE_A_REFERENCE if key in parent}
    inner = {key: value for key, value in parent.items() if key not in outer}
    return outer | {"anyOf": [*subtypes, inner]}
