"""jsonschema-rs, set up to fetch nothing and to do bounded work.

It is native code that nothing can interrupt, and it recurses on the process's own stack.
"""

import copy
from typing import Any
from urllib.parse import quote

import jsonschema_rs as rs

from plugbridge_kit._common.unique_items import UniqueItems

from .document import (
    IN_PLACE,
    REFERENCES,
    Document,
    Node,
    Path,
    Schema,
    SchemaError,
    as_object,
    pointer,
    shorten,
)

# Patterns run in linear time, unless one needs lookaround or backreferences. Then each backtrack can rescan
# its string, so the limit on backtracks falls as the value grows, keeping their product near this: a second.
PATTERN_WORK = 500_000_000
# A few fixed limits, since each needs its own compiled copy. Ordinary patterns stay below the lowest.
BACKTRACK_LIMITS = (100_000, 10_000, 1_000, 100)
# Each level of a value may use a chain this long, and together they must fit on the native stack.
MAX_CHAIN = 32
# Subschemas applied to one value. Forty definitions that each use the next one twice would apply 10^12.
MAX_APPLIED = 100_000

_URI_PUNCTUATION = "%#/?:@!$&'()*+,;="
_ROOT_URI = "json-schema:///root"


def backtrack_limit(size: int) -> int:
    """The limit for a value whose JSON takes `size` bytes."""
    return next((limit for limit in BACKTRACK_LIMITS if limit * size <= PATTERN_WORK), BACKTRACK_LIMITS[-1])


class Engine:
    """One schema, compiled. With no `backtracks`, a pattern that needs them is a SchemaError."""

    def __init__(self, schema: Schema, backtracks: int | None) -> None:
        self._schema = schema
        self._dialect = {key: value for key, value in as_object(schema).items() if key == "$schema"}
        self._backtracks = backtracks
        self._registry: rs.Registry | None = None
        self.root = self._compile(schema)
        self._subschemas: dict[Path, rs.Validator] = {(): self.root}
        self._fragments: dict[tuple[Path, str], rs.Validator] = {}

    def subschema(self, path: Path) -> rs.Validator:
        """The subschema at `path`, compiled when first needed."""
        if path not in self._subschemas:
            if self._registry is None:
                self._registry = rs.Registry([(_ROOT_URI, self._schema)], retriever=_refuse)
            reference = {"$ref": f"{_ROOT_URI}#{pointer(path)}"}
            self._subschemas[path] = self._compile(self._dialect | reference, self._registry)
        return self._subschemas[path]

    def fragment(self, path: Path, name: str, keywords: dict[str, Any]) -> rs.Validator:
        """Some keywords from the subschema at `path`, compiled alone and kept under `name`."""
        if (path, name) not in self._fragments:
            self._fragments[path, name] = self._compile(self._dialect | keywords)
        return self._fragments[path, name]

    def _compile(self, schema: Schema, registry: rs.Registry | None = None) -> rs.Validator:
        limit = self._backtracks
        try:
            return rs.validator_for(
                schema,
                validate_formats=False,
                retriever=_refuse,
                registry=registry,
                mask="the value",
                keywords={"uniqueItems": UniqueItems},
                pattern_options=rs.FancyRegexOptions(backtrack_limit=limit) if limit else rs.RegexOptions(),
            )
        except rs.ValidationError as error:
            where = f"{_place(tuple(error.instance_path))}: " if error.instance_path else ""
            raise SchemaError(shorten(where + _reason(error))) from None
        except (ValueError, rs.ReferencingError) as error:
            raise SchemaError(shorten(str(error))) from None


def _reason(error: rs.ValidationError) -> str:
    if "retrieving it failed" in error.message:
        resource = error.message.removeprefix("Resource ").partition(" is not present")[0]
        return f"a $ref leads outside the schema, to {resource}; move that schema under $defs"
    if error.kind.name == "anyOf":
        # The engine's words would be about the meta-schema, which the author never sees.
        return "not a valid value for this keyword"
    return error.message


def _refuse(uri: str) -> Any:
    raise ValueError("only references within the schema are followed")


def prepare_references(document: Document) -> Schema:
    """Returns the schema as the engine should get it. Raises SchemaError if validating could be endless."""
    schema: Schema = document.root.schema
    measured: dict[Path, tuple[int, int]] = {}
    for node in document.nodes():
        _measure(document, node, (), measured)
        # The engine refuses "#/$defs/Page<Note>", which is no URI, though authors and generators write it.
        written = node.keywords.get("$ref")
        if isinstance(written, str) and (quoted := quote(written, safe=_URI_PUNCTUATION)) != written:
            if schema is document.root.schema:
                schema = copy.deepcopy(schema)
            document.child(document.root._replace(schema=schema), *node.path).schema["$ref"] = quoted
    return schema


def _measure(
    document: Document, node: Node, chain: tuple[Path, ...], measured: dict[Path, tuple[int, int]]
) -> tuple[int, int]:
    """The longest chain from `node`, and the number of subschemas that it applies."""
    if node.path in chain:
        raise _error(node, "refers to itself without entering a property or an item")
    if len(chain) > MAX_CHAIN:
        raise _error(node, f"is behind more than {MAX_CHAIN} references and combinations in a row")
    if node.path not in measured:
        active = document.active(node)
        parts = [child for key, child in document.children(node) if key in IN_PLACE and key in active]
        parts += [target for key in REFERENCES if key in active and (target := document.target(node, key))]
        sizes = [_measure(document, part, (*chain, node.path), measured) for part in parts]
        length = max((length + 1 for length, _ in sizes), default=0)
        applied = 1 + sum(applied for _, applied in sizes)
        if length > MAX_CHAIN:
            raise _error(node, f"chains more than {MAX_CHAIN} references and combinations in a row")
        if applied > MAX_APPLIED:
            raise _error(node, f"applies more than {MAX_APPLIED:,} subschemas to one value")
        measured[node.path] = length, applied
    return measured[node.path]


def _error(node: Node, problem: str) -> SchemaError:
    return SchemaError(f"{_place(node.path)} {problem}")


def _place(path: Path) -> str:
    return shorten(f"#{pointer(path)}", 80)
