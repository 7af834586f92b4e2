"""Reads one operation, of any version and with the usual mistakes, as an `Operation`."""

import re
from contextlib import suppress
from typing import Any, cast, get_args

from plugbridge.adapters.openapi import swagger
from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.listing import Listed, list_of, mapping_of, text_of
from plugbridge.adapters.openapi.operation import (
    Body,
    Encoding,
    Location,
    Media,
    Operation,
    Parameter,
    Schema,
    Style,
    Unservable,
)
from plugbridge.adapters.openapi.values import JSON

# By location. The first is the default.
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
_VARIABLE = re.compile(r"\{([^{}]+)\}")
# RFC 6570's "{?page,limit}", which API Blueprint leaves in a path.
_QUERY_TEMPLATE = re.compile(r"\{[?&]([^{}]*)\}")
_SUCCESS = re.compile(r"2(\d\d|XX)")

# A parameter as the document has it, by its location and name.
_Specs = dict[tuple[str, str], dict[str, Any]]


def operation_of(document: Document, listed: Listed, base_path: str = "") -> Operation:
    """Raises Unservable."""
    if listed.problem:
        raise Unservable(listed.problem)
    spec, specs = listed.spec, _specs(document, listed)
    path = _take_query(listed.path, specs)
    if re.search("[{}]", _VARIABLE.sub("", path)):
        raise Unservable("its path has a brace with no partner, or with no name in it")
    _match_variables(_VARIABLE.findall(path), specs)
    if "requestBody" in spec:
        body = _body(document, document.followed(spec["requestBody"]))
    else:
        body = swagger.body(list(specs.values()), swagger.media_types(document, spec, "consumes"))
    return Operation(
        method=listed.method,
        path=base_path + path,
        summary=text_of(spec.get("summary")) or text_of(listed.path_item.get("summary")),
        description=text_of(spec.get("description")) or text_of(listed.path_item.get("description")),
        deprecated=swagger.is_true(spec.get("deprecated")),
        parameters=tuple(_parameter(document, each) for each in specs.values() if each["in"] in _STYLES),
        body=body,
        responses=_responses(document, spec),
        response_headers=_response_headers(document, spec),
    )


def _specs(document: Document, listed: Listed) -> _Specs:
    specs: _Specs = {}
    for each in (*list_of(listed.path_item.get("parameters")), *list_of(listed.spec.get("parameters"))):
        if not (spec := document.followed(each)):
            continue
        name, location = text_of(spec.get("name")), text_of(spec.get("in")).lower()
        if not location and f"{{{name}}}" in listed.path:
            location = "path"
        if location == swagger.BODY:
            name = ""  # An operation's body replaces its path's, whatever they are called.
        elif not name or location not in (*get_args(Location), swagger.FORM):
            if swagger.is_true(spec.get("required")):
                raise Unservable(f'its required parameter "{name}" lacks a name, or a known place in `in`')
            continue
        specs[location, name.lower() if location == "header" else name] = spec | {
            "name": name,
            "in": location,
        }
    return specs


def _take_query(path: str, specs: _Specs) -> str:
    """Returns the path, with what is constant of its query. A fragment only tells two operations apart."""
    for names in _QUERY_TEMPLATE.findall(path):
        for name in re.findall(r"[^,*\s]+", names):
            _move_to_query(name, name, specs, required=False)
    path, _, query = _QUERY_TEMPLATE.sub("", path).partition("#")[0].partition("?")
    constants = []
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if variable := _VARIABLE.fullmatch(value):
            _move_to_query(variable[1], name, specs, required=True)
        elif value or ("query", name) not in specs:
            constants.append(pair)
    return f"{path}?{'&'.join(constants)}" if constants else path


def _move_to_query(variable: str, name: str, specs: _Specs, *, required: bool) -> None:
    stated = (
        specs.get(("query", name)) or specs.pop(("query", variable), None) or specs.get(("path", variable))
    )
    specs["query", name] = (stated or _plain(name, "query", required)) | {"name": name, "in": "query"}


def _match_variables(variables: list[str], specs: _Specs) -> None:
    """The path decides which of its parameters there are."""
    for location, name in list(specs):
        if location == "path" and name not in variables:
            del specs[location, name]
    for name in variables:
        specs.setdefault(("path", name), _plain(name, "path", True))


def _plain(name: str, location: str, required: bool) -> dict[str, Any]:
    return {"name": name, "in": location, "required": required, "schema": {"type": "string"}}


def _parameter(document: Document, spec: dict[str, Any]) -> Parameter:
    location = spec["in"]
    media_type, media = next(iter(mapping_of(spec.get("content")).items()), ("", spec))
    if document.version == "2.0" or "collectionFormat" in spec:
        style = swagger.style(spec)
    else:
        style = _style(spec, location)
    return Parameter(
        name=spec["name"],
        location=cast(Location, location),
        required=location == "path" or swagger.is_true(spec.get("required")),
        description=text_of(spec.get("description")),
        schema=swagger.schema(document.followed(media)),
        style=style,
        media_type=media_type,
    )


def _style(spec: dict[str, Any], location: str) -> Style:
    """A style that the location cannot have is a slip, such as "form" for a header."""
    name = spec["style"] if spec.get("style") in _STYLES[location] else _STYLES[location][0]
    explode = (
        name in ("form", "deepObject") if spec.get("explode") is None else swagger.is_true(spec["explode"])
    )
    return Style(name, explode, location == "query" and swagger.is_true(spec.get("allowReserved")))


def _body(document: Document, spec: dict[str, Any]) -> Body | None:
    content = {}
    for media_type, each in mapping_of(spec.get("content")).items():
        media = document.followed(each)
        encodings = {
            name: _encoding(mapping_of(how)) for name, how in mapping_of(media.get("encoding")).items()
        }
        content[media_type] = Media(schema=mapping_of(media.get("schema")), encodings=encodings)
    required = swagger.is_true(spec.get("required"))
    if not content and (required or "schema" in spec):
        content = {JSON: Media(schema=mapping_of(spec.get("schema")))}
    if not content:
        return None
    return Body(required=required, description=text_of(spec.get("description")), content=content)


def _encoding(spec: dict[str, Any]) -> Encoding:
    has_style = any(spec.get(key) is not None for key in ("style", "explode", "allowReserved"))
    return Encoding(
        media_type=text_of(spec.get("contentType")), style=_style(spec, "query") if has_style else None
    )


def _responses(document: Document, spec: dict[str, Any]) -> dict[str, dict[str, Schema]]:
    stated = mapping_of(spec.get("responses"))
    successes = {
        status.upper(): each for status, each in stated.items() if _SUCCESS.fullmatch(status.upper())
    }
    if not successes and "default" in stated:
        successes = {"2XX": stated["default"]}
    produces = swagger.media_types(document, spec, "produces")
    return {status: _response(document, each, produces) for status, each in successes.items()}


def _response_headers(document: Document, spec: dict[str, Any]) -> tuple[str, ...]:
    names: list[str] = []
    for status, stated in mapping_of(spec.get("responses")).items():
        if not status.startswith(("4", "5")):
            with suppress(Unservable):
                names += mapping_of(document.followed(stated).get("headers"))
    return tuple(dict.fromkeys(names))


def _response(document: Document, stated: Any, produces: list[str]) -> dict[str, Schema]:
    try:
        spec = document.followed(stated)
        if isinstance(spec.get("schema"), dict):
            return dict.fromkeys(produces or [JSON], spec["schema"])
        content = mapping_of(spec.get("content"))
        return {name: mapping_of(document.followed(each).get("schema")) for name, each in content.items()}
    except Unservable:
        # A call works without knowing what will come back.
        return {"*/*": {}}
