"""The parts of a text that a guardrail objects to."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

REDACTED = "[redacted]"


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
