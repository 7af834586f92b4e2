"""The parts of a text that a guardrail objects to."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

REDACTED = "[redacted]"


class Span(NamedTuple):
    start: int
    end: int
    what: str
    """Names the kind of thing, for logs and errors. It never quotes the text."""


Find = Callable[[str], list[Span]]


def redact(text: str, spans: Iterable[Span]) -> str:
    parts, position = [], 0
    for span in sorted(spans):
        if span.start >= position:
            parts += [text[position : span.start], REDACTED]
        position = max(position, span.end)
    return "".join(parts) + text[position:]
