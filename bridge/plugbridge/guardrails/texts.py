"""The texts in a JSON value, the spans of them that a guardrail objects to, and their redaction."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from plugbridge.core.secrets import REDACTED


class Span(NamedTuple):
    start: int
    end: int
    what: str
    """Names the kind of thing, for logs and errors. It never quotes the text."""


# Takes a text, and a deadline for `within`.
Find = Callable[[str, float], list[Span]]
T = TypeVar("T")


def within(deadline: float, items: Iterable[T]) -> Iterator[T]:
    """Raises TimeoutError once the thread's processor time has passed `deadline`."""
    for item in items:
        if deadline < math.inf and time.thread_time() > deadline:
            raise TimeoutError
        yield item


def redact(text: str, spans: Iterable[Span]) -> str:
    parts, position = [], 0
    for span in sorted(spans):
        if span.start >= position:
            parts += [text[position : span.start], REDACTED]
        position = max(position, span.end)
    return "".join(parts) + text[position:]


def texts_of(value: Any) -> list[str]:
    found: dict[str, None] = {}
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += reversed(item.values())
            pending += item
        elif isinstance(item, list):
            pending += reversed(item)
        elif item is not None and item != "" and not isinstance(item, bool):
            found[str(item)] = None
    return list(found)


def is_small(value: Any, max_values: int, max_characters: int) -> bool:
    """Its own time is bounded by `max_values`, however large the value is."""
    pending = [value]
    while pending and max_characters >= 0:
        item = pending.pop()
        if isinstance(item, dict | list):
            max_values -= len(item)
            if max_values < 0:
                return False
            pending += item
            if isinstance(item, dict):
                pending += item.values()
        elif isinstance(item, str):
            max_characters -= len(item)
        elif isinstance(item, int):
            max_characters -= item.bit_length() // 3
    return max_characters >= 0


def replaced(value: Any, changes: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        table: dict[str, Any] = {}
        for key, item in value.items():
            new = changes.get(key, key)
            # Two redacted keys must not become one.
            table[new if new == key or not (new in table or new in value) else f"{new} {len(table)}"] = (
                replaced(item, changes)
            )
        return table
    if isinstance(value, list):
        return [replaced(item, changes) for item in value]
    return value if value is None or isinstance(value, bool) else changes.get(str(value), value)
