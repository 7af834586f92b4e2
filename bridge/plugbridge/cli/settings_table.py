"""A schema of settings as lines of TOML. Every line is a comment, so nothing is set until it is chosen."""

import json
import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from plugbridge.config.entry import joined, literal
from plugbridge.plugins.settings.mistakes import TYPE_WORDS
from plugbridge.plugins.settings.values import leaves, mapped
from plugbridge.schemas.settings import Shape
from plugbridge_kit._common.logfmt import one_line

WIDTH = 100
# Types that refer to each other can spell out millions of keys.
MAX_LINES = 5000

_EMPTY: dict[str, Any] = {"integer": 0, "number": 0.0, "boolean": False, "array": [], "object": {}}

Mask = Callable[[str], str]


def table_for(root: Shape, mask: Mask = str) -> list[str]:
    lines = _members(root, "", root.default, (root.places,), mask)
    return [one_line(line) for line in islice(lines, MAX_LINES)]


def _members(
    table: Shape, prefix: str, defaults: Any, outer: tuple[object, ...], mask: Mask
) -> Iterator[str]:
    for name in table.keys:
        shape, key = table.member(name), joined(prefix, name)
        default = defaults.get(name, shape.default) if isinstance(defaults, dict) else shape.default
        yield ""
        yield from _comment(mask(shape.description))
        yield from _comment(mask(_facts(shape, table.requires(name))))
        if shape.keys and shape.places not in outer:
            yield from _members(shape, key, default, (*outer, shape.places), mask)
            continue
        item = shape.item(0)
        for inner in item.keys:
            member = item.member(inner)
            yield from _comment(
                mask(f"- {inner}: {member.description} {_facts(member, item.requires(inner))}")
            )
        yield f"#{key} = {_toml(_example(shape, key, default), mask)}"


def _comment(text: str) -> Iterator[str]:
    for line in text.strip().splitlines():
        for part in textwrap.wrap(line, WIDTH, break_long_words=False, break_on_hyphens=False):
            yield f"# {part}"


def _facts(shape: Shape, is_required: bool) -> str:
    kind = " or ".join(TYPE_WORDS.get(name, name) for name in shape.types) or "any value"
    if shape.choices and not shape.is_secret:
        kind += ", such as " if len(shape.types) > 1 else ": "
        kind += " or ".join(json.dumps(each, ensure_ascii=False) for each in shape.choices)
    return f"{'Required' if is_required else 'Optional'}; {kind}{'; a secret' if shape.is_secret else ''}."


class _Reference(str):
    """A string whose ${...} is meant."""


def _example(shape: Shape, key: str, default: Any) -> Any:
    """Its default, or else something of the right type to write over."""
    secrets = mapped(default, shape, lambda value, part, _: value if part.is_secret else None)
    if default is not None and not any(leaves(secrets)):
        return default
    kind = next(iter(shape.types), "string")
    if kind == "array" and (item := shape.item(0)).keys:
        required = filter(item.requires, item.keys)
        return [{name: _blank(item.member(name), name) for name in required}]
    return _blank(shape, key)


def _blank(shape: Shape, key: str) -> Any:
    kind = next(iter(shape.types), "string")
    if shape.is_secret and kind not in ("array", "object"):
        name = "_".join(re.findall("[A-Za-z][A-Za-z0-9]*", key)).upper() or "SECRET"
        return _Reference(f"${{{name}}}")
    return shape.choices[0] if shape.choices and not shape.is_secret else _EMPTY.get(kind, "")


def _toml(value: Any, mask: Mask) -> str:
    """On one line, which a library for writing TOML does not promise."""
    if isinstance(value, dict):
        pairs = [
            f"{joined('', key)} = {_toml(each, mask)}" for key, each in value.items() if each is not None
        ]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(_toml(each, mask) for each in value if each is not None)}]"
    if isinstance(value, str) and not isinstance(value, _Reference):
        # An author's default must not read the operator's variables or files.
        value = literal(mask(value))
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
