"""Writes a document's schema out as JSON Schema with no references, to a given depth of objects."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from plugbridge.adapters.openapi.constraints import constraints, typed
from plugbridge.adapters.openapi.keywords import types_of
from plugbridge.adapters.openapi.merging import Merger
from plugbridge.adapters.openapi.operation import Schema

# The depth at which a value has only its type and a few words.
OUTLINE = -1
# Characters of a description: a few paragraphs, a sentence or two, and a label.
LONG, SHORT, LABEL = 600, 160, 60
# Subschemas within subschemas. The bridge refuses a chain of over 32 unions.
MAX_NESTING = 24

UNLISTED = "Its fields are not listed here."
RECURSIVE = "It has the form of a value that contains it."

_SUBSCHEMAS = frozenset(("items", "properties", "additionalProperties", "anyOf"))


class Detail(NamedTuple):
    depth: int = OUTLINE
    """How many levels of objects have their fields listed."""
    outer: int = SHORT
    """The length of the value's own description."""
    inner: int = LABEL
    """The length of those within it."""


class Written(NamedTuple):
    schema: Schema
    size: float
    """In bytes, near enough. Infinite if the writing stopped at the budget."""
    is_whole: bool
    """Whether a greater depth would add nothing."""


class _OverBudget(Exception):
    pass


@dataclass
class _Walk:
    detail: Detail
    allowance: int
    is_whole: bool = True
    path: list[int] = field(default_factory=list)

    @property
    def limit(self) -> int:
        return self.detail.inner if self.path else self.detail.outer

    def spend(self, size: int) -> None:
        self.allowance -= size
        if self.allowance < 0:
            raise _OverBudget


class Writer(ABC):
    """Results are kept and shared between tools. No attempt works on past the budget."""

    hidden_by: str
    """The flag of the fields that are left out."""

    def __init__(self, merger: Merger, budget: int) -> None:
        self.budget = budget
        self._merger = merger
        # By identity. The first holds each schema, so that no other can take its id.
        self._merged: dict[int, tuple[Any, Schema]] = {}
        self._own: dict[tuple[int, int], tuple[Schema, int]] = {}
        self._written: dict[tuple[int, Detail], Written] = {}

    def write(self, schema: Schema, detail: Detail) -> Written:
        merged = self.merged(schema)
        detail = _effective(detail, merged)
        key = id(merged), detail
        if key not in self._written:
            self._written[key] = self._write(merged, detail)
        return self._written[key]

    def _write(self, merged: Schema, detail: Detail) -> Written:
        if detail.depth == OUTLINE:
            outline = self._outline(merged, detail.outer, "")
            return Written(outline, _size(outline), is_whole=False)
        walk = _Walk(detail, self.budget)
        try:
            written = self._value(merged, detail.depth, walk)
        except _OverBudget:
            return Written({}, math.inf, is_whole=False)
        return Written(written, _size(written), walk.is_whole)

    def merged(self, schema: Any) -> Schema:
        if id(schema) not in self._merged:
            self._merger.check_room()
            self._merged[id(schema)] = schema, self._merger.merged(schema)
        return self._merged[id(schema)][1]

    def shown_fields(self, merged: Schema) -> dict[str, Schema]:
        listed = merged.get("properties", {})
        return {name: part for name, part in listed.items() if self.hidden_by not in self.merged(part)}

    def _value(self, merged: Schema, depth: int, walk: _Walk, unions: tuple[Schema, ...] = ()) -> Schema:
        """`unions` are the schemas that this is a branch of, which apply to the same value."""
        if id(merged) in walk.path:
            return self._cut(merged, RECURSIVE, walk)
        if len(walk.path) >= MAX_NESTING:
            return self._cut(merged, "", walk)
        if "properties" in merged and depth == 0:
            walk.is_whole = False
            return self._cut(merged, UNLISTED, walk)
        written = self._own_keywords(merged, walk)
        walk.path.append(id(merged))
        if "items" in merged:
            written["items"] = self._value(self.merged(merged["items"]), depth, walk)
        if shown := self.shown_fields(merged):
            walk.spend(sum(map(len, shown)))
            written["properties"] = {
                name: self._value(self.merged(part), depth - 1, walk) for name, part in shown.items()
            }
        # A branch's fields would count among a union's others.
        others = merged.get("additionalProperties")
        if isinstance(others, dict) and "anyOf" not in merged and not _have_fields(unions):
            written["additionalProperties"] = self._value(self.merged(others), depth, walk)
        if "anyOf" in merged:
            inside = (*unions, merged)
            branches = [self._value(self.merged(each), depth, walk, inside) for each in merged["anyOf"]]
            written["anyOf"] = list({msgspec.json.encode(each): each for each in branches}.values())
        walk.path.pop()
        self._add_rules(written, merged, unions)
        return written

    def _own_keywords(self, merged: Schema, walk: _Walk) -> Schema:
        limit = _effective_limit(walk.limit, merged)
        if (id(merged), limit) not in self._own:
            own = self._keywords(merged, limit)
            self._own[id(merged), limit] = own, _size(own)
        own, size = self._own[id(merged), limit]
        walk.spend(size)
        return dict(own)

    def _cut(self, merged: Schema, note: str, walk: _Walk) -> Schema:
        outline = self._outline(merged, walk.limit, note)
        walk.spend(_size(outline))
        return outline

    @abstractmethod
    def _keywords(self, merged: Schema, limit: int) -> Schema:
        """All but its subschemas, with a description of about `limit` characters at most."""

    @abstractmethod
    def _outline(self, merged: Schema, limit: int, note: str) -> Schema: ...

    @abstractmethod
    def _add_rules(self, written: Schema, merged: Schema, unions: tuple[Schema, ...]) -> None:
        """Those that depend on the subschemas that were written."""


class RequestWriter(Writer):
    """Accepts every value that the document does."""

    hidden_by = "readOnly"

    def _keywords(self, merged: Schema, limit: int) -> Schema:
        keywords, notes = constraints(merged)
        return keywords | _description(_shortened(merged, limit), *notes)

    def _outline(self, merged: Schema, limit: int, note: str) -> Schema:
        if not note and "properties" in merged:
            note = UNLISTED
        # Its branches, which are not read here, may belie its type.
        kind = {} if "anyOf" in merged else typed(merged)
        return kind | _description(_shortened(merged, limit), note)

    def _add_rules(self, written: Schema, merged: Schema, unions: tuple[Schema, ...]) -> None:
        listed, shown = merged.get("properties", {}), written.get("properties", {})
        # A name that is listed nowhere is likely a slip, and one that is read-only cannot be given.
        known = set(shown).union(*map(self.shown_fields, unions)) if "required" in merged else set()
        hidden = {name for each in (merged, *unions) for name in self._hidden_fields(each)} if known else ()
        required = [name for name in merged.get("required", ()) if name in known and name not in hidden]
        if required:
            written["required"] = list(dict.fromkeys(required))
        # Only where these are surely all the fields. Generators also close objects that are free-form.
        is_complete = shown and len(shown) == len(listed) and "anyOf" not in merged
        if merged.get("additionalProperties") is False and is_complete and not _have_fields(unions):
            written["additionalProperties"] = False
        if len(shown) < len(listed):
            written.pop("additionalProperties", None)
            written.pop("minProperties", None)
        if "anyOf" in written:
            # Authors write "object" above branches that are strings or arrays.
            if any(set(types_of(each)) - set(types_of(written)) for each in written["anyOf"]):
                written.pop("type", None)
            if merged.get("nullable") and {"type": "null"} not in written["anyOf"]:
                written["anyOf"].append({"type": "null"})

    def _hidden_fields(self, merged: Schema) -> set[str]:
        return set(merged.get("properties", ())).difference(self.shown_fields(merged))


class ResponseWriter(Writer):
    """Accepts every value. It gives names and descriptions, and has types only in words."""

    hidden_by = "writeOnly"

    def _keywords(self, merged: Schema, limit: int) -> Schema:
        types = " or ".join(types_of(typed(merged)))
        return _description(types and f"({types})", _shortened(merged, limit))

    def _outline(self, merged: Schema, limit: int, note: str) -> Schema:
        return self._keywords(merged, limit)

    def _add_rules(self, written: Schema, merged: Schema, unions: tuple[Schema, ...]) -> None:
        pass


def _effective(detail: Detail, merged: Schema) -> Detail:
    """Details that write a schema alike become equal, so that it is written once."""
    outer = _effective_limit(detail.outer, merged)
    if _SUBSCHEMAS.isdisjoint(merged):
        return Detail(min(detail.depth, 0), outer)
    return Detail(detail.depth, outer, detail.inner)


def _effective_limit(limit: int, merged: Schema) -> int:
    return min(limit, len(merged.get("description", "")))


def _have_fields(schemas: tuple[Schema, ...]) -> bool:
    return any("properties" in each for each in schemas)


def _shortened(merged: Schema, limit: int) -> str:
    whole: str = merged.get("description", "")
    text = whole[:limit].encode(errors="replace").decode().strip()
    if not text or len(whole) <= limit:
        return text
    sentences = text.replace(".\n", ". ").rpartition(". ")[0]
    if len(sentences) > limit // 3:
        return f"{sentences}."
    # The first few words of a sentence say too little to be worth their bytes.
    return "" if limit <= LABEL else f"{text.rsplit(' ', 1)[0]}..."


def _description(*sentences: str) -> Schema:
    text = " ".join(filter(None, sentences))
    return {"description": text} if text else {}


def _size(schema: Schema) -> int:
    return len(msgspec.json.encode(schema))
