"""Chooses a body's media type, and writes the body in it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpx2

from plugbridge.adapters.openapi import styles, uploads
from plugbridge.adapters.openapi.keys import check_keys
from plugbridge.adapters.openapi.operation import Body, Encoding, Media, Schema, Style, Unservable
from plugbridge.adapters.openapi.reserved import refuse_taken
from plugbridge.adapters.openapi.schemas import Schemas
from plugbridge.adapters.openapi.shapes import Shape
from plugbridge.adapters.openapi.uploads import MEDIA_TYPE, UNSAFE_IN_PART, Upload
from plugbridge.adapters.openapi.values import (
    BYTES,
    JSON,
    MULTIPART,
    URLENCODED,
    Invalid,
    essence,
    is_json,
    json_text,
    text,
    text_as,
)

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"

_TEXT = re.compile(r"text/.*|.*[/+.-](xml|yaml|toml|ndjson|jsonl|graphql|sql|jwt|javascript)")


class Written(NamedTuple):
    media_type: str
    content: bytes


class Writer(ABC):
    """One way to write a body."""

    # Whether the body is made of named fields, and whether a service may read them as it reads the query.
    has_fields = False
    is_form = False

    def __init__(self, media_type: str, media: Media, schemas: Schemas) -> None:
        self.media_type = media_type
        self.media = media
        self.shape = Shape(schemas, media.schema)

    def schema(self) -> Schema:
        """What the model gives for the whole body."""
        return self.media.schema

    def field_schema(self, name: str, schema: Schema) -> Schema:
        return schema

    def files(self) -> set[str]:
        """The fields that are sent as files."""
        return set()

    def check(self, value: Any, taken: list[str]) -> None:
        """Refuses a whole body that would set one of these names."""
        if isinstance(value, dict):
            refuse_taken(value, taken)

    def check_field(self, name: str, value: Any, taken: list[str]) -> None:  # noqa: B027
        """Likewise for one field."""

    @abstractmethod
    def write(self, value: Any) -> Written: ...


class JsonWriter(Writer):
    has_fields = True

    def check(self, value: Any, taken: list[str]) -> None:
        super().check(value, taken)
        if essence(self.media_type) == JSON_PATCH and isinstance(value, list) and taken:
            steps = [step for step in value if isinstance(step, dict) and step.get("op") != "test"]
            pointers = [step.get("path") for step in steps]
            pointers += [step.get("from") for step in steps if step.get("op") == "move"]
            if "" in pointers:
                raise Invalid("must not replace the whole document")
            refuse_taken((str(each).removeprefix("/").partition("/")[0] for each in pointers), taken)

    def write(self, value: Any) -> Written:
        return Written(self.media_type, json_text(value).encode())


class FormWriter(Writer):
    has_fields = True
    is_form = True

    def schema(self) -> Schema:
        return {"type": "object"} if self.shape.is_untyped else self.media.schema

    def check(self, value: Any, taken: list[str]) -> None:
        if not isinstance(value, dict):
            raise Invalid("must be an object")
        super().check(value, taken)
        for name, item in value.items():
            self.check_field(name, item, taken)

    def check_field(self, name: str, value: Any, taken: list[str]) -> None:
        if style := self._style(name):
            others = [each for each in self.shape.properties if each != name]
            check_keys(name, value, style, self.shape.field(name), [*taken, *others])

    def write(self, value: Any) -> Written:
        written: list[styles.Pair] = []
        for name, item in value.items():
            if item is None:
                continue
            if style := self._style(name):
                written += styles.query_pairs(name, item, style)
            else:
                written += [(name, styles.escaped(each)) for each, _ in self._texts(name, item)]
        return Written(URLENCODED, styles.joined(styles.bounded(written)).encode())

    def _encoding(self, name: str) -> Encoding:
        return self.media.encodings.get(name, Encoding())

    def _style(self, name: str) -> Style | None:
        return self._encoding(name).style

    def _texts(self, name: str, value: Any) -> Iterator[tuple[str, str | None]]:
        """A field with no style, as texts with their media types. An array repeats its name."""
        declared = self._encoding(name).media_type.partition(",")[0].strip()
        if not MEDIA_TYPE.fullmatch(declared):
            declared = ""
        # Services that ask for an array as JSON read one JSON array.
        items = value if isinstance(value, list) and not is_json(declared) else [value]
        for item in items:
            if isinstance(item, dict | list):
                yield json_text(item), declared if is_json(declared) else JSON
            elif item is not None:
                yield text_as(declared, item), declared or None


class MultipartWriter(FormWriter):
    def files(self) -> set[str]:
        return set(filter(self._is_file, self.shape.properties))

    def field_schema(self, name: str, schema: Schema) -> Schema:
        if not self._is_file(name):
            return schema
        shape = self.shape.field(name)
        file = uploads.file_schema(self._accepted(name), named=True)
        if shape.has_type("array"):
            file = {"type": "array", "items": file}
        return file | {key: each[key] for each in shape.branches[:1] for key in each.keys() & {"description"}}

    def check_field(self, name: str, value: Any, taken: list[str]) -> None:
        # Written here too, so that a refusal names its argument.
        for part in dict(self._parts(name, value)):
            if not part or UNSAFE_IN_PART.search(part):
                raise Invalid("must have no name that is empty, or holds a quotation mark or a line break")
        if not self._is_file(name):
            super().check_field(name, value, taken)

    def write(self, value: Any) -> Written:
        parts = styles.bounded(part for name, item in value.items() for part in self._parts(name, item))
        if not parts:
            # The library writes nothing at all for an empty form.
            return Written(f"{MULTIPART}; boundary=empty", b"--empty--\r\n")
        encoded = httpx2.Request("POST", "/", files=parts)
        return Written(encoded.headers["content-type"], encoded.read())

    def _parts(self, name: str, value: Any) -> list[tuple[str, Upload]]:
        if value is None:
            return []
        if self._is_file(name):
            files = value if isinstance(value, list) else [value]
            return [(name, uploads.upload(file, self._accepted(name), named=True)) for file in files]
        if style := self._style(name):
            written = styles.pairs(name, value, style, str)
            return [(key, Upload(None, item.encode(), None)) for key, item in written]
        return [(name, Upload(None, item.encode(), kind)) for item, kind in self._texts(name, value)]

    def _is_file(self, name: str) -> bool:
        if name not in self.shape.properties:
            return False
        shape = self.shape.field(name)
        if shape.has_type("array") and not shape.is_binary:
            shape = shape.items
        # Some documents, such as Stripe's, call a file a string and say no more.
        if (
            name == "file"
            and shape.has_type("string")
            and not shape.says("format", "enum", "contentEncoding")
        ):
            return True
        # In OpenAPI 3.1, a part with no type is raw bytes.
        return shape.is_binary or (shape.is_untyped and not is_json(self._encoding(name).media_type))

    def _accepted(self, name: str) -> list[str]:
        listed = [each.strip() for each in self._encoding(name).media_type.split(",") if each.strip()]
        return listed or ["*/*"]


class TextWriter(Writer):
    def schema(self) -> Schema:
        if self.shape.has_type("string") and not self.shape.is_binary:
            return self.media.schema
        description = f"The body, as {essence(self.media_type)} text."
        if self.shape.properties:
            description += f" Its fields: {', '.join(self.shape.properties)}."
        return {"type": "string", "description": description}

    def write(self, value: Any) -> Written:
        charset = "; charset=utf-8" if self.media_type.startswith("text/") else ""
        return Written(self.media_type + charset, text(value).encode())


class BytesWriter(Writer):
    def __init__(self, accepted: list[str], media: Media, schemas: Schemas) -> None:
        super().__init__(accepted[0], media, schemas)
        self._accepted = accepted

    def schema(self) -> Schema:
        return uploads.file_schema(self._accepted, named=False)

    def check(self, value: Any, taken: list[str]) -> None:
        """Under these media types, a service would read the file as fields that nobody has checked."""
        chosen = essence(self.write(value).media_type)
        if chosen == URLENCODED or chosen.startswith("multipart/") or (taken and is_json(chosen)):
            raise Invalid(f"must not have the media_type {chosen}; use {BYTES}")

    def write(self, value: Any) -> Written:
        file = uploads.upload(value, self._accepted, named=False)
        return Written(file.media_type or BYTES, file.content)


def writer_for(body: Body, schemas: Schemas) -> Writer:
    """The way that lets a model say the most. Raises Unservable if there is none."""
    ranked: list[tuple[int, Writer]] = []
    raw: dict[str, Media] = {}
    for declared, media in body.content.items():
        kind, shape = essence(declared), Shape(schemas, media.schema)
        media_type = _without_charset(declared)
        if kind in (URLENCODED, MULTIPART):
            if shape.is_object or shape.is_untyped:
                form = FormWriter if kind == URLENCODED else MultipartWriter
                ranked.append((4 if kind == URLENCODED else 5, form(kind, media, schemas)))
        elif kind.startswith("multipart/") or not MEDIA_TYPE.fullmatch(media_type.replace("*", "x")):
            continue
        elif is_json(kind) and not shape.is_binary:
            rank = {JSON: 0, MERGE_PATCH: 1, JSON_PATCH: 3}.get(kind, 2)
            ranked.append((rank, JsonWriter(JSON if "*" in kind else media_type, media, schemas)))
        elif kind in ("*/*", "application/*") and not (shape.is_binary or shape.is_untyped):
            if shape.has_type("string") and kind == "*/*":
                ranked.append((7, TextWriter("text/plain", media, schemas)))
            else:
                ranked.append((6, JsonWriter(JSON, media, schemas)))
        elif is_json(kind) or _TEXT.fullmatch(kind):
            ranked.append((7, TextWriter("text/plain" if "*" in kind else media_type, media, schemas)))
        else:
            raw[media_type] = media
    if raw:
        ranked.append((8, BytesWriter(list(raw), next(iter(raw.values())), schemas)))
    if not ranked:
        raise Unservable(f"its body cannot be written as {' or '.join(body.content) or 'anything'}")
    writers = [writer for _, writer in sorted(ranked, key=lambda each: each[0])]
    # The same fields are often offered in several types, of which only multipart can carry the files.
    for writer in writers:
        if any(writers[0].shape.field(name).is_binary for name in writer.files()):
            return writer
    return writers[0]


def upload_beside(chosen: Writer, body: Body, schemas: Schemas) -> Writer | None:
    """The body's multipart form, if it has files for which the chosen one has no fields."""
    for declared, media in body.content.items():
        if essence(declared) == MULTIPART:
            upload = MultipartWriter(MULTIPART, media, schemas)
            if (files := upload.files()) and files.isdisjoint(chosen.shape.properties):
                return upload
    return None


def _without_charset(media_type: str) -> str:
    """Text is always sent in UTF-8. Other parameters, such as a version, are the service's to ask for."""
    parameters = [each.strip() for each in media_type.split(";")[1:]]
    kept = [each for each in parameters if each and not each.lower().startswith("charset=")]
    return "; ".join([essence(media_type), *kept])
