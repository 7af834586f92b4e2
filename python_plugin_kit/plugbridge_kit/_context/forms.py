"""A pydantic model as an elicitation form, which MCP limits to flat fields."""

from typing import Any, TypeVar

import pydantic

from plugbridge_kit._validation import unions
from plugbridge_kit._values.jsontext import dumps

M = TypeVar("M", bound=pydantic.BaseModel)

# A form is flat, but a `Json[...]` field can hold a recursive value. Answers are validated on the
# event loop, so this bounds how long one can block it.
MAX_READ_SECONDS = 0.1

_SCALARS = ("string", "number", "integer", "boolean")
_FORMATS = ("email", "uri", "date", "date-time")
_KEYWORDS = {"type", "title", "description", "default", "enum", "items", "format"}
_KEYWORDS |= {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"}


def form_schema(model: type[pydantic.BaseModel]) -> dict[str, Any]:
    """Constraints that a form cannot state are left out, and checked when the answer comes."""
    schema = model.model_json_schema()
    definitions = schema.get("$defs", {})
    fields = {name: _field(each, definitions) for name, each in schema.get("properties", {}).items()}
    for name, field in fields.items():
        items = field.get("items", {})
        if field.get("type") not in _SCALARS and not (items.get("type") == "string" and "enum" in items):
            raise TypeError(
                f"{model.__name__}.{name} cannot be a field of a form; "
                "use str, int, float, bool, a choice of strings, or a list of such choices"
            )
    nullable = _nullable(schema)
    required = [name for name in schema.get("required", []) if name not in nullable]
    return {"type": "object", "properties": fields, "required": required}


def read_form(model: type[M], content: dict[str, Any]) -> M:
    """A form has no null, so a field that is left blank stands for one."""
    schema = model.model_json_schema()
    blanks = dict.fromkeys(_nullable(schema).intersection(schema.get("required", ())))
    text = dumps(blanks | content)
    validator = unions.validator_for(model.__pydantic_core_schema__)
    if validator is None:
        return model.model_validate_json(text)
    try:
        form: M = unions.run_briefly(lambda: validator.validate_json(text), MAX_READ_SECONDS)
    except unions.TooCostly:
        raise ValueError("the answer takes too much work to check") from None
    return form


def _nullable(schema: dict[str, Any]) -> set[str]:
    fields = schema.get("properties", {})
    return {name for name, field in fields.items() if {"type": "null"} in field.get("anyOf", ())}


def _field(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if len(options) == 1:
        schema = options[0] | schema
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
    if "const" in schema:
        schema["enum"] = [schema["const"]]
    items = schema.get("items")
    if isinstance(items, dict):
        items = _field(items, definitions)
        schema["items"] = {key: items[key] for key in ("type", "enum") if key in items}
    if schema.get("format") not in _FORMATS:
        schema.pop("format", None)
    return {key: value for key, value in schema.items() if key in _KEYWORDS and value is not None}
