"""Shrinks JSON to its shape, its counts and its first items. A worker process runs this."""

from itertools import islice
from typing import Any, NamedTuple

from plugbridge.core import jsontext


class _Detail(NamedTuple):
    items: int
    members: int
    characters: int
    depth: int


# From the most to the least. A model learns more from all of an object's keys than from further items.
_DETAILS = (
    _Detail(100, 200, 1000, 8),
    _Detail(30, 100, 400, 8),
    _Detail(10, 100, 200, 6),
    _Detail(5, 50, 100, 6),
    _Detail(3, 30, 80, 5),
    _Detail(2, 20, 60, 4),
    _Detail(1, 12, 40, 4),
    _Detail(1, 8, 30, 2),
    _Detail(1, 4, 20, 1),
)


def outline(text: str, size: int) -> str:
    """JSON of at most `size` bytes; or an empty string if the text is not JSON, or no outline fits."""
    try:
        value = jsontext.decode(text)
    except (ValueError, RecursionError):
        return ""
    for detail in _DETAILS:
        encoded = jsontext.encode(_shrunk(value, detail, detail.depth))
        if len(encoded) <= size:
            return encoded.decode()
    return ""


def _shrunk(value: Any, detail: _Detail, depth: int) -> Any:
    if isinstance(value, str) and len(value) > detail.characters:
        return f"{value[: detail.characters]}... ({len(value):,} characters in all)"
    if isinstance(value, list) and value:
        if not depth:
            return f"... ({len(value):,} items)"
        # A short list of plain values is usually one row, or its column names, and means little in part.
        is_row = len(value) <= detail.members and not any(isinstance(each, list | dict) for each in value)
        items = [_shrunk(each, detail, depth - 1) for each in (value if is_row else value[: detail.items])]
        if len(items) < len(value):
            items.append(f"... ({len(value):,} items in all)")
        return items
    if isinstance(value, dict) and value:
        if not depth:
            return f"... ({len(value):,} keys)"
        members = {
            key: _shrunk(each, detail, depth - 1) for key, each in islice(value.items(), detail.members)
        }
        if len(members) < len(value):
            members["..."] = f"({len(value):,} keys in all)"
        return members
    return value
