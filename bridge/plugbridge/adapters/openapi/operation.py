"""An operation and its request, in one form for every version of OpenAPI. Only schemas still hold `$ref`s."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

# As the document has it.
Schema = dict[str, Any]
Location = Literal["path", "query", "header", "cookie"]


class Unservable(Exception):
    """Why one operation is left out."""


class Style(Struct, frozen=True):
    """How a value is written. The defaults for its location have been applied."""

    name: str
    """One of OpenAPI 3's, or "tabDelimited" for Swagger's tsv."""
    explode: bool
    allow_reserved: bool = False


class Parameter(Struct, frozen=True, kw_only=True):
    name: str
    location: Location
    required: bool
    description: str
    schema: Schema
    style: Style
    media_type: str = ""
    """If set, the value is written as this, and then as a string in its style."""


class Encoding(Struct, frozen=True, kw_only=True):
    """How one field of a form is written."""

    media_type: str = ""
    style: Style | None = None


class Media(Struct, frozen=True, kw_only=True):
    schema: Schema
    encodings: dict[str, Encoding] = {}


class Body(Struct, frozen=True, kw_only=True):
    required: bool
    description: str
    content: dict[str, Media]
    """By media type, in the document's order."""


class Operation(Struct, frozen=True, kw_only=True):
    method: str
    """In upper case."""
    path: str
    """To follow `base_url`."""
    summary: str
    description: str
    deprecated: bool
    parameters: tuple[Parameter, ...]
    """Those of its path too."""
    body: Body | None
    responses: dict[str, dict[str, Schema]]
    """Its successes, by status and then by media type."""
    response_headers: tuple[str, ...] = ()
    """The names of the headers that its successes declare."""


class Request(NamedTuple):
    """All that a call's arguments decide."""

    target: str
    """The path and the query, percent-encoded, to follow `base_url`."""
    headers: list[tuple[str, str]]
    """With Content-Type and Cookie."""
    body: bytes | None
