"""The operations that a document lists, before their details are read."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from plugbridge.adapters.openapi.document import METHODS, Document
from plugbridge.adapters.openapi.operation import Unservable
from plugbridge.adapters.settings import Unusable


class Listed(NamedTuple):
    method: str
    """In upper case. It is empty for a path whose operations cannot be read."""
    path: str
    """As the document has it, but with a leading slash."""
    spec: dict[str, Any]
    path_item: dict[str, Any]
    problem: str = ""
    """Why `spec` could not be read."""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}".strip()

    @property
    def id(self) -> str:
        return text_of(self.spec.get("operationId"))

    @property
    def tags(self) -> list[str]:
        tags = self.spec.get("tags")
        return [text_of(each) for each in (tags if isinstance(tags, list) else [tags]) if each is not None]


def listed(document: Document) -> list[Listed]:
    try:
        paths = document.followed(document.root.get("paths"))
    except Unservable as problem:
        raise Unusable(f"the document's paths cannot be read: {problem}") from None
    found: dict[str, Listed] = {}
    for path, item in paths.items():
        if not path.startswith("x-"):
            for each in _of_path(document, "/" + path.strip().removeprefix("/"), item):
                found.setdefault(each.route, each)
    return list(found.values())


def _of_path(document: Document, path: str, item: Any) -> Iterator[Listed]:
    try:
        item = document.followed(item)
    except Unservable as problem:
        yield Listed("", path, {}, {}, str(problem))
        return
    for method, spec in item.items():
        if method.lower() in METHODS:
            try:
                yield Listed(method.upper(), path, document.followed(spec), item)
            except Unservable as problem:
                yield Listed(method.upper(), path, spec, item, str(problem))


def text_of(value: Any) -> str:
    """YAML makes a number of a name such as 404, and null of an empty description."""
    return str(value).strip() if isinstance(value, str | int | float) else ""


def mapping_of(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def list_of(value: Any) -> list[Any]:
    """One item is often written without its list."""
    if isinstance(value, list):
        return value
    return [value] if value else []
