"""A tool's JSON Schemas, from the document's. Each is as deep as fits a budget of bytes."""

from typing import NamedTuple

from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.fitting import fitted
from plugbridge.adapters.openapi.keywords import types_of
from plugbridge.adapters.openapi.merging import Merger
from plugbridge.adapters.openapi.operation import Schema
from plugbridge.adapters.openapi.writers import RequestWriter, ResponseWriter

# About 4,000 tokens, which a model pays on every turn.
INPUT_BYTES = 16 * 1024
# Nearly every operation has a response, and a model sees the real one anyway.
OUTPUT_BYTES = 4 * 1024
# References let a small document fill every tool's budget, and each MiB of schemas costs the bridge's start
# a second and 40 MB. So the tools that take a body share this much, down to the least that is of use.
ALL_BODIES_BYTES = 1536 * 1024
LEAST_INPUT_BYTES = 4 * 1024
# Of a plugin's input schemas, and of its output schemas, so that its manifest is never too large to send.
ALL_INPUT_BYTES = 24 * 1024 * 1024
ALL_OUTPUT_BYTES = 6 * 1024 * 1024
# The most that `schema_depth` can be.
MAX_DEPTH = 10
# Every argument is listed whatever the budget, so an object with more fields is not spread into arguments.
MAX_FIELDS = 300


class Fields(NamedTuple):
    """What a request may hold of an object. The properties are as the document has them."""

    properties: dict[str, Schema]
    required: list[str]
    is_open: bool
    """Whether the document says that there are other fields, or lists none. Silence is not enough, or a
    mistyped argument would be sent and ignored."""


class Schemas:
    def __init__(self, document: Document, depth: int | None, tools: int = 1, bodies: int = 0) -> None:
        """`bodies` is how many of the `tools` take one."""
        share = max(ALL_BODIES_BYTES // max(bodies, 1), LEAST_INPUT_BYTES)
        self._depth = depth or MAX_DEPTH
        self._merger = Merger(document)
        self._requests = RequestWriter(self._merger, min(INPUT_BYTES, share, ALL_INPUT_BYTES // tools))
        self._responses = ResponseWriter(self._merger, min(OUTPUT_BYTES, ALL_OUTPUT_BYTES // tools))

    def check_room(self) -> None:
        """Raises Unservable if no more tools may be made."""
        self._merger.check_room()

    def resolved(self, schema: Schema) -> Schema:
        """One level, spelt as keywords.py says. `type` leaves null to `nullable`. Do not change it."""
        return self._merger.merged(schema)

    def fields(self, schema: Schema) -> Fields | None:
        """None unless it is one plain object."""
        merged = self.resolved(schema)
        listed = merged.get("properties", {})
        if not _is_object(merged) or "anyOf" in merged or len(listed) > MAX_FIELDS:
            return None
        shown = self._requests.shown_fields(merged)
        required = dict.fromkeys(merged.get("required", ()))
        is_open = not listed or bool(merged.get("additionalProperties", not required.keys() <= listed.keys()))
        return Fields(shown, [name for name in required if name in shown], is_open)

    def input_schema(self, properties: dict[str, Schema], required: list[str]) -> Schema:
        """An object with these arguments and no others."""
        written = fitted(self._requests, properties, self._depth - 1, required)
        schema: Schema = {"type": "object", "properties": written}
        if required:
            schema["required"] = list(dict.fromkeys(required))
        return schema | {"additionalProperties": False}

    def output_schema(self, schema: Schema) -> Schema | None:
        """Describes a body, and accepts any value at all. None if the document says nothing of it."""
        merged = self.resolved(schema)
        shown = self._responses.shown_fields(merged)
        if shown and len(shown) <= MAX_FIELDS:
            return {"properties": fitted(self._responses, shown, self._depth - 1)}
        return fitted(self._responses, {"": schema}, self._depth)[""] or None


def _is_object(merged: Schema) -> bool:
    if "type" in merged:
        return types_of(merged) == ["object"]
    return "properties" in merged
