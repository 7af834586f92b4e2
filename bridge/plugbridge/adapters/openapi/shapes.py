"""What a schema says of a value's shape, through all of its unions."""

from decimal import Decimal
from functools import cached_property
from typing import Any

from plugbridge.adapters.openapi.keywords import types_of
from plugbridge.adapters.openapi.operation import Schema
from plugbridge.adapters.openapi.schemas import Schemas

# Unions may be circular. The largest in real documents have a few hundred members.
MAX_BRANCHES = 1000


class Shape:
    """Every schema that may apply to one value."""

    def __init__(self, schemas: Schemas, *roots: Any) -> None:
        self._schemas = schemas
        self.branches: list[Schema] = []
        waiting = list(roots)
        # Holding each schema keeps its id from being used again.
        seen: dict[str | int, Schema] = {}
        while waiting and len(seen) < MAX_BRANCHES:
            schema = waiting.pop()
            if not isinstance(schema, dict):
                continue
            identity = str(schema["$ref"]) if schema.keys() == {"$ref"} else id(schema)
            if identity in seen:
                continue
            seen[identity] = schema
            branch = schemas.resolved(schema)
            self.branches.append(branch)
            waiting.extend(reversed(branch.get("anyOf", [])))

    def has_type(self, name: str) -> bool:
        return any(name in types_of(branch) for branch in self.branches)

    def says(self, *keywords: str) -> bool:
        return any(branch.get(keyword) for branch in self.branches for keyword in keywords)

    @property
    def is_object(self) -> bool:
        return self.has_type("object") or self.says("properties", "additionalProperties")

    @property
    def is_untyped(self) -> bool:
        return not self.says("type", "properties", "additionalProperties", "items", "enum")

    @property
    def is_binary(self) -> bool:
        return any(
            "binary" in (branch.get("format"), branch.get("contentEncoding"))
            or ("contentMediaType" in branch and "contentEncoding" not in branch)
            for branch in self.branches
        )

    @cached_property
    def properties(self) -> dict[str, Schema]:
        return {name: schema for each in self._property_maps() for name, schema in each.items()}

    @property
    def items(self) -> "Shape":
        return Shape(self._schemas, *(branch.get("items") for branch in self.branches))

    def field(self, name: str) -> "Shape":
        named = [each[name] for each in self._property_maps() if name in each]
        others = [branch.get("additionalProperties") for branch in self.branches]
        return Shape(self._schemas, *(named or others))

    def with_integers(self, value: Any) -> Any:
        """JSON Schema takes 5.0 and 1e21 for integers, but most services do not."""
        if not has_whole_float(value):
            return value
        if isinstance(value, dict):
            return {key: self.field(key).with_integers(item) for key, item in value.items()}
        if isinstance(value, list):
            items = self.items
            return [items.with_integers(item) for item in value]
        return int(Decimal(str(value))) if self.has_type("integer") else value

    def _property_maps(self) -> list[dict[str, Schema]]:
        return [each["properties"] for each in self.branches if "properties" in each]


def has_whole_float(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(has_whole_float, value.values()))
    if isinstance(value, list):
        return any(map(has_whole_float, value))
    return isinstance(value, float | Decimal) and value == int(value)
