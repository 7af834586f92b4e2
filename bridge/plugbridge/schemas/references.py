"""Prepares references for the engine, and refuses those that would make validating one value endless.

Validation is native code that nothing can interrupt, and it recurses on the process's own stack.
"""

import copy
from urllib.parse import quote

from .document import IN_PLACE, REFERENCES, Document, Node, Path, Schema, pointer
from .errors import SchemaError, shorten

# Each level of a value may use a chain this long, and together they must fit on the native stack.
MAX_CHAIN = 32
# Subschemas applied to one value. Forty definitions that each use the next one twice would apply 10^12.
MAX_APPLIED = 100_000

_URI_PUNCTUATION = "%#/?:@!$&'()*+,;="


def prepare_references(document: Document) -> Schema:
    """Returns the schema as the engine should get it, or raises SchemaError."""
    nodes = list(document.nodes())
    _check(document, nodes)
    return _escaped(document, nodes)


def _escaped(document: Document, nodes: list[Node]) -> Schema:
    """The engine refuses "#/$defs/Page<Note>", which is no URI, though authors and generators write it."""
    escaped = {
        node.path: quoted
        for node in nodes
        if isinstance(written := node.keywords.get("$ref"), str)
        and (quoted := quote(written, safe=_URI_PUNCTUATION)) != written
    }
    schema: Schema = document.root.schema
    if escaped:
        schema = copy.deepcopy(schema)
        for path, reference in escaped.items():
            document.child(document.root._replace(schema=schema), *path).schema["$ref"] = reference
    return schema


def _check(document: Document, nodes: list[Node]) -> None:
    measured: dict[Path, tuple[int, int]] = {}

    def measure(node: Node, chain: tuple[Path, ...]) -> tuple[int, int]:
        """The longest chain from `node`, and the number of subschemas that it applies."""
        if node.path in chain:
            raise _error(node, "refers to itself without entering a property or an item")
        if len(chain) > MAX_CHAIN:
            raise _error(node, f"is behind more than {MAX_CHAIN} references and combinations in a row")
        if node.path not in measured:
            active = document.active(node)
            parts = [child for key, child in document.children(node) if key in IN_PLACE and key in active]
            parts += [
                target for key in REFERENCES if key in active and (target := document.target(node, key))
            ]
            sizes = [measure(part, (*chain, node.path)) for part in parts]
            length = max((length + 1 for length, _ in sizes), default=0)
            applied = 1 + sum(applied for _, applied in sizes)
            if length > MAX_CHAIN:
                raise _error(node, f"chains more than {MAX_CHAIN} references and combinations in a row")
            if applied > MAX_APPLIED:
                raise _error(node, f"applies more than {MAX_APPLIED:,} subschemas to one value")
            measured[node.path] = length, applied
        return measured[node.path]

    for node in nodes:
        measure(node, ())


def _error(node: Node, problem: str) -> SchemaError:
    return SchemaError(f"{shorten('#' + pointer(node.path), 80)} {problem}")
