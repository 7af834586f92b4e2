"""A document, and the way from a `$ref` to what it names."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, Self
from urllib.parse import quote, unquote, urljoin, urlsplit, urlunsplit

from jsonpointer import JsonPointer, JsonPointerException

from plugbridge.adapters.openapi.operation import Schema, Unservable
from plugbridge.adapters.openapi.parsing import Unreadable, parse
from plugbridge.adapters.openapi.sources import File, Source, is_same_origin
from plugbridge.adapters.settings import Unusable

# For a document and its files together. The largest public ones have about 40 MB.
MAX_BYTES = 64 * 1024 * 1024
# More than a large service has with a file for each operation and schema.
MAX_FILES = 5000
# References that lead only to references. A longer chain is taken for a circle.
MAX_HOPS = 32

METHODS = "get", "put", "post", "delete", "options", "head", "patch", "trace"
Version = Literal["2.0", "3.0", "3.1"]

_VERSIONS: dict[str, Version] = {
    "2": "2.0",
    "2.0": "2.0",
    "3": "3.0",
    "3.0": "3.0",
    "3.1": "3.1",
    "3.2": "3.1",
}
_TYPES = "object", "array", "string", "integer", "number", "boolean", "null", "file"
# Keys, with the types of their values, that mark a schema, a parameter, a body, a response or an operation.
_MARKS: dict[str, type] = {
    **dict.fromkeys(("$ref", "in", "format", "pattern"), str),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "enum", "type", "required", "parameters"), list),
    **dict.fromkeys(("properties", "additionalProperties", "items", "not", "schema", "content"), dict),
    "responses": dict,
    "operationId": str,
}
# What a response with no body, or a schema of any value or of one, may consist of.
_UNMARKED = {
    "description",
    "summary",
    "title",
    "headers",
    "nullable",
    "const",
    "example",
    "examples",
    "deprecated",
}


class Document:
    """Each `$ref` in it reads "#/pointer" or, for another file, "path/from/the/document#/pointer".

    Another file is read when a reference first leads to it.
    """

    def __init__(self, root: Any, source: Source, file: File) -> None:
        """`file` is what `root` was parsed from."""
        self.version = _version(root)
        self.root: dict[str, Any] = root
        self._source = source
        self._room = MAX_BYTES - len(file.data)
        self._files: dict[str, Any] = {"": root}
        self._bases = {"": file.url}
        self._problems: dict[str, str] = {}
        self._anchors: dict[str, Any] = {}
        self._kept: dict[str, Any] | None = None
        self._rewrite(root, "", set())

    @classmethod
    def load(cls, source: Source) -> Self:
        """Raises Unusable."""
        try:
            file = _read(source, source.url, MAX_BYTES)
            return cls(parse(file.data), source, file)
        except Unreadable as problem:
            raise Unusable(f"the document in `openapi` {problem}") from None

    def resolve(self, ref: str) -> Any:
        """What it names, which may be a reference in turn. Raises Unservable."""
        if self._kept is None:
            return self._target(ref, MAX_HOPS)
        if ref not in self._kept:
            raise Unservable(f"the reference {ref} leads to nothing")
        return self._kept[ref]

    def keep_only(self, schemas: Iterable[Schema]) -> None:
        """Frees all but what these lead to. That is read now, so that no call waits for a file or a URL."""
        kept: dict[str, Any] = {}
        waiting: list[Any] = list(schemas)
        while waiting:
            value = waiting.pop()
            if isinstance(value, list):
                waiting += value
            elif isinstance(value, dict):
                waiting += value.values()
                for ref in (value.get("$ref"), *_subtypes(value).values()):
                    if isinstance(ref, str) and ref not in kept:
                        with suppress(Unservable):
                            kept[ref] = self.resolve(ref)
                            waiting.append(kept[ref])
        self._kept = kept
        self.root, self._files, self._anchors = {}, {}, {}

    def followed(self, value: Any) -> dict[str, Any]:
        """An object other than a schema, itself or by its references. Anything else is an empty one."""
        for _ in range(MAX_HOPS):
            if not isinstance(value, dict):
                return {}
            if not isinstance(ref := value.get("$ref"), str):
                return value
            # Only 3.1 gives siblings a meaning, but in any version the author meant them to count.
            siblings = {key: each for key, each in value.items() if key != "$ref" and each is not None}
            target = self.resolve(ref)
            value = target | siblings if isinstance(target, dict) else siblings
        raise Unservable(f"the reference {ref} leads round in a circle")

    def _target(self, ref: str, hops: int) -> Any:
        target = self._find(ref, hops)
        if not isinstance(target, dict | bool):
            raise Unservable(f"the reference {ref} does not lead to an object")
        # The file may be anything that lies beside the document, such as a service account's key.
        if isinstance(target, dict) and not ref.startswith("#") and not _is_openapi(target):
            raise Unservable(f"the reference {ref} leads to something that is not OpenAPI")
        return target

    def _find(self, ref: str, hops: int) -> Any:
        file, _, pointer = ref.partition("#")
        value = self._file(file)
        if ref in self._anchors:
            return self._anchors[ref]
        try:
            walker = JsonPointer(pointer)
            for index, part in enumerate(walker.parts):
                # As in `schemas: {$ref: schemas/index.yaml}`.
                if isinstance(value, dict) and part not in value and hops and _is_reference(value):
                    rest = JsonPointer.from_parts(walker.parts[index:]).path
                    return self._target(value["$ref"] + rest, hops - 1)
                value = walker.walk(value if isinstance(value, dict | list) else {}, part)
        except JsonPointerException:
            raise Unservable(f"the reference {ref} leads to nothing") from None
        return value

    def _file(self, name: str) -> Any:
        if name not in self._files and name not in self._problems:
            try:
                if len(self._files) + len(self._problems) > MAX_FILES:
                    raise Unreadable(f"is past the limit of {MAX_FILES:,} files; bundle them into one")
                data, self._bases[name] = _read(self._source, urljoin(self._source.url, name), self._room)
                self._room -= len(data)
                self._files[name] = parse(data)
                self._rewrite(self._files[name], name, set())
            except Unreadable as problem:
                self._problems[name] = str(problem)
            except ValueError:
                self._problems[name] = "is not a path or a URL"
        if name in self._problems:
            raise Unservable(f"it refers to {name}, which {self._problems[name]}")
        return self._files[name]

    def _rewrite(self, value: Any, file: str, seen: set[int]) -> None:
        # YAML's aliases put one object in several places.
        if not isinstance(value, dict | list) or id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, dict):
            if _is_reference(value):
                value["$ref"] = self._canonical(value["$ref"], file)
            if isinstance(anchor := value.get("$anchor"), str):
                self._anchors[f"{file}#{anchor}"] = value
            if mapping := _subtypes(value):
                value["mapping"] = {key: self._subtype(ref, file) for key, ref in mapping.items()}
        for item in value.values() if isinstance(value, dict) else value:
            self._rewrite(item, file, seen)

    def _subtype(self, ref: str, file: str) -> str:
        """A discriminator has references, or the bare names of schemas."""
        if re.search(r"[#/]|\.(json|ya?ml)$", ref):
            return self._canonical(ref, file)
        return f"#/components/schemas/{ref}"

    def _canonical(self, ref: str, file: str) -> str:
        place, _, pointer = ref.strip().partition("#")
        try:
            return f"{self._name(place, file) if place else file}#{unquote(pointer)}"
        except ValueError:
            return f"{place}#{pointer}"

    def _name(self, place: str, file: str) -> str:
        """It is relative where it can be, since a model may be shown it."""
        own = self._source.url
        url = urljoin(self._bases[file], place.replace("\\", "/"))
        if not is_same_origin(url, own):
            return url
        parts, own_parts = urlsplit(url), urlsplit(own)
        path, own_path = unquote(parts.path) or "/", unquote(own_parts.path) or "/"
        if (path, parts.query) == (own_path, own_parts.query):
            return ""
        relative = posixpath.relpath(posixpath.join("/", path), posixpath.dirname(own_path))
        return urlunsplit(("", "", quote(relative), parts.query, ""))


def _read(source: Source, url: str, room: int) -> File:
    file = source.read(url, room)
    if len(file.data) > room:
        raise Unreadable(f"is past the limit of {MAX_BYTES // 2**20} MiB for a document and its files")
    return file


def _version(root: Any) -> Version:
    stated = root.get("openapi") or root.get("swagger") if isinstance(root, dict) else None
    if not stated:
        raise Unreadable('is not OpenAPI: it has no "openapi" or "swagger" key at its top')
    number = re.match(r"\d(\.\d+)?", str(stated).strip())
    if not number or number[0] not in _VERSIONS:
        raise Unreadable("is of an unknown version; convert it to Swagger 2.0, or OpenAPI 3.0 or 3.1")
    return _VERSIONS[number[0]]


def _is_reference(value: dict[str, Any]) -> bool:
    return isinstance(value.get("$ref"), str)


def _subtypes(value: dict[str, Any]) -> dict[str, str]:
    """Empty unless it is a discriminator, as opposed to an object with properties of these names."""
    mapping = value.get("mapping")
    if not isinstance(value.get("propertyName"), str) or not isinstance(mapping, dict):
        return {}
    return {key: ref for key, ref in mapping.items() if isinstance(ref, str)}


def _is_openapi(value: dict[str, Any]) -> bool:
    return (
        value.get("type") in _TYPES
        or any(isinstance(value.get(key), kind) for key, kind in _MARKS.items())
        or any(isinstance(value.get(key), dict) and _is_openapi(value[key]) for key in METHODS)
        or all(key in _UNMARKED or key.startswith(("/", "x-")) for key in value)
    )
