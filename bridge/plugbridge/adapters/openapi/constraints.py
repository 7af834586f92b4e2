"""What a merged schema says of a value itself, leaving its fields, items and branches aside.

A rule that cannot be trusted or afforded goes into the description, where it refuses nothing.
"""

import functools
import json
import re
from typing import Any

import jsonschema_rs

from plugbridge.adapters.openapi.keywords import types_of
from plugbridge.adapters.openapi.operation import Schema

# Currencies and countries fit. Time zones, which a model knows anyway, do not.
MAX_ENUM_CHARACTERS = 2000
# Of a default, a pattern or a format. A longer one tells a model little.
MAX_VALUE_CHARACTERS = 300
# Enough values of an enum to show how they are spelt.
SHOWN_CHOICES = 8
# Documents repeat a few patterns many times, and compiling one can take milliseconds.
KEPT_PATTERNS = 4096

_RANGES = (
    (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")),
    (("minLength",), ("maxLength",)),
    (("minItems",), ("maxItems",)),
    (("minProperties",), ("maxProperties",)),
)
_TYPES_OF_VALUES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    list: ("array",),
    dict: ("object",),
}
# As a literal in JavaScript, or with the quotes of the source code that it came from.
_DELIMITED = re.compile(r"/.*/[a-z]*|\".*\"|'.*'", re.DOTALL)


def constraints(merged: Schema) -> tuple[Schema, list[str]]:
    """Keywords of JSON Schema 2020-12, and sentences for the description."""
    found = typed(merged) | _ranges(merged)
    found |= {key: merged[key] for key in ("multipleOf", "uniqueItems", "deprecated") if key in merged}
    notes: list[str] = []
    _add_choices(merged, found, notes)
    _add_pattern(merged, found, notes)
    _add_format(merged, found, notes)
    default = merged.get("default")
    is_usable = _fits(default, merged) and _as_json(default, MAX_VALUE_CHARACTERS)
    if is_usable and default in found.get("enum", [default]):
        found["default"] = default
    return found, notes


def typed(merged: Schema) -> Schema:
    types = types_of(merged)
    if types and merged.get("nullable") and "null" not in types:
        return {"type": [*types, "null"]}
    return {"type": merged["type"]} if types else {}


def _ranges(merged: Schema) -> Schema:
    found: Schema = {}
    for lower, upper in _RANGES:
        if merged.keys().isdisjoint(lower + upper):
            continue
        lows, highs = ({key: merged[key] for key in keys if key in merged} for keys in (lower, upper))
        if all(low <= high for low in lows.values() for high in highs.values()):
            found |= lows | highs
    return found


def _add_choices(merged: Schema, found: Schema, notes: list[str]) -> None:
    choices = [each for each in merged.get("enum", ()) if each is not None]
    if not choices:
        return
    if _as_json(choices, MAX_ENUM_CHARACTERS) and all(_fits(each, merged) for each in choices):
        found["enum"] = [*choices, None] if merged.get("nullable") else choices
    elif shown := _as_json(choices[:SHOWN_CHOICES], MAX_VALUE_CHARACTERS):
        notes.append(f"Values include {shown[1:-1]}.")


def _add_pattern(merged: Schema, found: Schema, notes: list[str]) -> None:
    pattern = merged.get("pattern")
    if not pattern or not _as_json(pattern, MAX_VALUE_CHARACTERS):
        return
    if not _DELIMITED.fullmatch(pattern) and _compiles(pattern):
        found["pattern"] = pattern
    else:
        notes.append(f"Matches {pattern}")


def _add_format(merged: Schema, found: Schema, notes: list[str]) -> None:
    name = merged.get("format")
    if name in ("byte", "base64") or merged.get("contentEncoding") == "base64":
        notes.append("Encoded as base64.")
    # Where a file can be sent, bodies.py has put its own schema. Inside JSON, this is only a string.
    elif name and name != "binary" and _as_json(name, MAX_VALUE_CHARACTERS):
        found["format"] = name


@functools.lru_cache(KEPT_PATTERNS)
def _compiles(pattern: str) -> bool:
    """Whether it runs in linear time. A stranger's pattern that backtracks could hold up calls."""
    try:
        jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=jsonschema_rs.RegexOptions())
    except ValueError:
        return False
    return True


def _fits(value: Any, merged: Schema) -> bool:
    declared, actual = types_of(merged), _TYPES_OF_VALUES.get(type(value), ())
    return any(not declared or each in declared for each in actual)


def _as_json(value: Any, limit: int) -> str:
    """Empty if it is longer, or is not JSON. It stops early, since YAML's aliases can make a value vast."""
    text = ""
    try:
        for piece in json.JSONEncoder(allow_nan=False, ensure_ascii=False).iterencode(value):
            text += piece
            if len(text) > limit:
                return ""
        text.encode()
    except (ValueError, TypeError):
        return ""
    return text
