"""Swagger 2.0's ways to say what OpenAPI 3 says otherwise. Carelessly converted documents keep some."""

from typing import Any

from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.listing import list_of, mapping_of, text_of
from plugbridge.adapters.openapi.operation import Body, Encoding, Media, Schema, Style
from plugbridge.adapters.openapi.values import JSON, MULTIPART, URLENCODED

# The two locations that make a body, in lower case.
BODY, FORM = "body", "formdata"

_DELIMITED = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
# What a parameter has in place of a schema.
_SCHEMA_KEYS = (
    *("type", "format", "items", "default", "enum", "pattern", "multipleOf", "uniqueItems", "x-nullable"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)


def is_true(value: Any) -> bool:
    """It may be in quotes, or be YAML 1.1's."""
    return str(value).lower() in ("true", "yes", "on")


def media_types(document: Document, operation: dict[str, Any], key: str) -> list[str]:
    """Those of `consumes` or `produces`. An operation's empty list clears the document's."""
    stated = document.root.get(key) if operation.get(key) is None else operation[key]
    return [each for each in map(text_of, list_of(stated)) if each]


def schema(parameter: dict[str, Any]) -> Schema:
    if isinstance(parameter.get("schema"), dict):
        return _with_files(parameter["schema"])
    return _with_files({key: parameter[key] for key in _SCHEMA_KEYS if parameter.get(key) is not None})


def _with_files(stated: Schema) -> Schema:
    if stated.get("type") == "file":
        return stated | {"type": "string", "format": "binary"}
    if mapping_of(stated.get("items")).get("type") == "file":
        return stated | {"items": _with_files(stated["items"])}
    return stated


def style(parameter: dict[str, Any]) -> Style:
    stated = text_of(parameter.get("collectionFormat"))
    if stated in _DELIMITED:
        return Style(_DELIMITED[stated], False)
    if parameter["in"] in ("path", "header"):
        return Style("simple", False)
    return Style("form", stated == "multi")


def body(parameters: list[dict[str, Any]], consumes: list[str]) -> Body | None:
    if whole := next((each for each in parameters if each["in"] == BODY), None):
        return Body(
            required=is_true(whole.get("required")),
            description=text_of(whole.get("description")),
            content=dict.fromkeys(consumes or [JSON], Media(schema=schema(whole))),
        )
    fields = {each["name"]: each for each in parameters if each["in"] == FORM}
    return _form(fields, consumes) if fields else None


def _form(fields: dict[str, dict[str, Any]], consumes: list[str]) -> Body:
    properties = {name: schema(each) | _description(each) for name, each in fields.items()}
    required = [name for name, each in fields.items() if is_true(each.get("required"))]
    media = Media(
        schema={"type": "object", "properties": properties, "required": required},
        encodings={
            name: Encoding(style=style(fields[name]))
            for name, each in properties.items()
            if each.get("type") == "array" and not _has_file(each)
        },
    )
    # `consumes` is often the document's, which names JSON even for a form.
    forms = [each for each in consumes if each.lower().startswith((URLENCODED, MULTIPART))]
    if any(map(_has_file, properties.values())):
        forms = [MULTIPART]
    return Body(required=bool(required), description="", content=dict.fromkeys(forms or [URLENCODED], media))


def _description(parameter: dict[str, Any]) -> Schema:
    return {"description": text} if (text := text_of(parameter.get("description"))) else {}


def _has_file(field: Schema) -> bool:
    return "binary" in (field.get("format"), mapping_of(field.get("items")).get("format"))
