"""What the schema of a plugin's settings says of each value: its types, its meaning and its secrecy."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from .document import IN_PLACE, REFERENCES, TYPE_NAMES, Document, Node, SchemaError, admits_objects
from .problems import Problem
from .validator import Validator

# It is compiled on the event loop. Hundreds of described settings take less.
MAX_SCHEMA_BYTES = 256 * 1024
# Each plugin has one, and its replicas and instances start many times.
KEPT_SCHEMAS = 64

# These only ask a question of the value, so they say nothing of what it is.
_DESCRIBING = IN_PLACE - {"not", "if"}
_OTHER_KEYS = "additionalProperties", "unevaluatedProperties"


class Shape:
    """All the subschemas that may apply to one value, through references and every alternative."""

    def __init__(self, document: Document, nodes: Iterable[Node], is_in_secret: bool = False) -> None:
        self._document = document
        self._nodes = list(_in_place(document, nodes))
        self.is_secret: bool = is_in_secret or any(each is True for each in self._all("writeOnly"))

    @property
    def is_described(self) -> bool:
        return any(node.keywords for node in self._nodes)

    @property
    def is_closed(self) -> bool:
        return any(each is False for key in _OTHER_KEYS for each in self._all(key))

    @property
    def places(self) -> frozenset[object]:
        """Where its subschemas are. A type that contains itself comes back to the same ones."""
        return frozenset(node.path for node in self._nodes)

    @property
    def types(self) -> list[str]:
        """By JSON Schema's names, less null, which TOML lacks."""
        names = [name for each in self._all("type") for name in ([each] if isinstance(each, str) else each)]
        names += (TYPE_NAMES[type(each)] for each in self.choices)
        return [name for name in dict.fromkeys(names) if name != "null"]

    @property
    def choices(self) -> list[Any]:
        found = [*self._all("const"), *(each for node in self._nodes for each in node.members("enum"))]
        return [each for each in found if each is not None]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for node in self._nodes for key in node.members("properties")))

    @property
    def description(self) -> str:
        return next((each for each in self._all("description") if isinstance(each, str)), "")

    @property
    def format(self) -> str:
        return next((each for each in self._all("format") if isinstance(each, str)), "")

    @property
    def default(self) -> Any:
        return next(self._all("default"), None)

    def requires(self, key: str) -> bool:
        return any(key in node.members("required") for node in self._nodes)

    def member(self, key: str) -> "Shape":
        parts = (part for node in self._nodes for part in self._properties(node, key))
        return Shape(self._document, parts, self.is_secret)

    def item(self, index: int) -> "Shape":
        parts = (part for node in self._nodes for part in self._items(node, index))
        return Shape(self._document, parts, self.is_secret)

    def _all(self, keyword: str) -> Iterator[Any]:
        return (node.keywords[keyword] for node in self._nodes if keyword in node.keywords)

    def _properties(self, node: Node, key: str) -> list[Node]:
        steps = [("properties", key)] if key in node.members("properties") else []
        steps += [
            ("patternProperties", each) for each in node.members("patternProperties") if _fits(each, key)
        ]
        if steps:
            return [self._document.child(node, *each) for each in steps]
        return self._held(node, *_OTHER_KEYS)

    def _items(self, node: Node, index: int) -> list[Node]:
        for keyword in ("prefixItems", "items"):
            if isinstance(first := node.keywords.get(keyword), list) and index < len(first):
                return [self._document.child(node, keyword, index)]
        return self._held(node, "items", "additionalItems", "unevaluatedItems")

    def _held(self, node: Node, *keywords: str) -> list[Node]:
        return [
            self._document.child(node, key) for key in keywords if isinstance(node.keywords.get(key), dict)
        ]


class SettingsSchema:
    def __init__(self, text: str) -> None:
        """Raises SchemaError."""
        if len(text) > MAX_SCHEMA_BYTES:
            raise SchemaError(f"it is larger than {MAX_SCHEMA_BYTES:,} bytes")
        try:
            schema = msgspec.json.decode(text)
        except (ValueError, RecursionError) as error:
            raise SchemaError(f"it is not JSON: {error}") from None
        self._validator = Validator(schema)
        if not admits_objects(schema):
            raise SchemaError('it does not have "type": "object"')
        document = Document(schema)
        self.root = Shape(document, [document.root])

    def problems(self, values: object, limit: int) -> list[Problem]:
        """None quotes a value."""
        return self._validator.locate(values, limit)


@functools.lru_cache(KEPT_SCHEMAS)
def settings_schema(text: str) -> SettingsSchema:
    return SettingsSchema(text)


def _in_place(document: Document, nodes: Iterable[Node]) -> Iterator[Node]:
    """The nearest come first, so that a field's description wins over that of its type."""
    pending, seen = list(nodes), set()
    for node in pending:
        if node.path not in seen:
            seen.add(node.path)
            pending += (target for key in REFERENCES if (target := document.target(node, key)))
            pending += (child for keyword, child in document.children(node) if keyword in _DESCRIBING)
            yield node


def _fits(pattern: str, key: str) -> bool:
    import re2  # On first use, so that plugins are launched first.

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.search(pattern, key, options) is not None
    except re2.error:
        return True  # It may mark a secret.
