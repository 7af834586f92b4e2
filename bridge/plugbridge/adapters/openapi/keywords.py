"""Reads one schema's own keywords, in any version's spelling, and leaves out those that are mistakes.

The result is spelt as in OpenAPI 3.0, but with numbers for exclusive bounds and only `anyOf` for unions.
Subschemas are left as the document has them. Reading a result again changes nothing.
"""

import math
from typing import Any

from plugbridge.adapters.openapi.operation import Schema

TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")

_TEXTS = ("description", "format", "pattern", "contentEncoding", "contentMediaType")
_FLAGS = ("nullable", "readOnly", "writeOnly", "deprecated", "uniqueItems")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
# Validators hold a count in 64 bits, and generators write their largest integer to mean no limit.
_UNLIMITED = 2**31 - 1
# These are dropped, and may name fields that `properties` does not.
_MORE_FIELDS = ("patternProperties", "then", "else", "dependentSchemas", "dependencies", "discriminator")


def own_keywords(schema: Schema) -> Schema:
    found: Schema = {key: schema[key] for key in _TEXTS if isinstance(schema.get(key), str) and schema[key]}
    found |= {key: True for key in _FLAGS if schema.get(key) in (True, "true")}
    found |= {key: schema[key] for key in _COUNTS if _is_count(schema.get(key))}
    if schema.get("x-nullable") in (True, "true"):
        found["nullable"] = True
    if "default" in schema:
        found["default"] = schema["default"]
    return found | _type(schema) | _choices(schema) | _bounds(schema) | _items(schema) | _fields(schema)


def types_of(schema: Schema) -> list[Any]:
    return as_list(schema.get("type"))


def as_list(value: Any) -> list[Any]:
    """Authors write null for an empty list, and leave the brackets off a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _type(schema: Schema) -> Schema:
    names = ["null" if each is None else str(each).lower() for each in types_of(schema)]
    found: Schema = {}
    if "file" in names:
        return {"type": "string", "format": "binary"}
    if schema.get("format") == "int-or-string":  # Kubernetes calls it a string.
        names += ["string", "integer"]
    if "null" in names:
        found["nullable"] = True
    if names and all(name in TYPES for name in names):
        others = [name for name in dict.fromkeys(names) if name != "null"] or ["null"]
        found["type"] = others[0] if len(others) == 1 else others
    return found


def _choices(schema: Schema) -> Schema:
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if not isinstance(choices, list) or not choices:
        return {}
    return {"enum": choices, "nullable": True} if None in choices else {"enum": choices}


def _bounds(schema: Schema) -> Schema:
    found: Schema = {}
    for inclusive, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if _is_number(schema.get(inclusive)):
            found[exclusive if schema.get(exclusive) is True else inclusive] = schema[inclusive]
        if _is_number(schema.get(exclusive)):
            found[exclusive] = schema[exclusive]
    # Services and validators round fractions differently.
    if _is_count(schema.get("multipleOf")) and schema["multipleOf"] > 1:
        found["multipleOf"] = schema["multipleOf"]
    return found


def _items(schema: Schema) -> Schema:
    items = schema.get("items")
    if isinstance(items, list):
        members, rest = items, schema.get("additionalItems")
    else:
        members, rest = as_list(schema.get("prefixItems")), items
    if members:
        return {"items": {"anyOf": members if rest is False else [*members, rest]}}
    return {"items": rest} if isinstance(rest, dict) else {}


def _fields(schema: Schema) -> Schema:
    found: Schema = {}
    required = [name for name in as_list(schema.get("required")) if isinstance(name, str)]
    listed = schema.get("properties")
    if isinstance(listed, dict) and listed:
        properties = {str(name): part if isinstance(part, dict) else {} for name, part in listed.items()}
        required += [name for name, part in properties.items() if part.get("required") is True]
        found["properties"] = properties
    if required:
        found["required"] = required
    others = schema.get("additionalProperties")
    if any(key in schema for key in _MORE_FIELDS):
        found["additionalProperties"] = True
    elif isinstance(others, dict | bool):
        found["additionalProperties"] = True if others == {} else others
    return found


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < _UNLIMITED
