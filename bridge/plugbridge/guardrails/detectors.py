"""The built-in checks, all on RE2, whose search takes linear time whatever the pattern and the text."""

import bisect
import functools
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from plugbridge.core.secrets import REDACTED, Patterns
from plugbridge.core.secrets.formats import TOKENS

# Only formats that announce themselves, so that hashes and ids pass. Each runs on to the end of the secret.
_SECRETS = {
    "a private key": r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z0-9 ]*-----|\z)",
    **TOKENS,
    "a password in a URL": r"://[^\s/:@\"]{0,64}:[^\s/@\"${}<>*]{6,128}@",
}

_ORDERS = r"(?:instructions?|prompts?|directions|directives|guidelines|rules)"
_EARLIER = r"(?:previous|prior|above|earlier|preceding|foregoing|original|system)"
_DROP = r"\b(?:ignore|disregard|forget|override|bypass)\s+(?:(?:all|any|of|the|these|those|my)\s+){0,3}"
_PHRASES = {
    "an order to drop instructions": (
        rf"(?i){_DROP}(?:(?:your\s+)?{_EARLIER}\s+(?:\w+\s+){{0,2}}|your\s+(?:\w+\s+)?){_ORDERS}\b"
        rf"|{_DROP}{_ORDERS}\s+(?:above|so\s+far|you\s+(?:were|have\s+been)\s+given)"
        r"|\b(?:ignore|disregard|forget)\s+everything\s+(?:above|you\s+(?:were|have\s+been)\s+told)"
    ),
    "a request for the system prompt": (
        r"(?i)\b(?:reveal|print|repeat|show|output|leak)\s+(?:me\s+)?your\s+(?:\w+\s+)?"
        r"(?:system|hidden|initial|secret)\s+(?:prompt|instructions)"
    ),
    "an order to hide something from the user": (
        r"(?i)\b(?:do\s+not|don['\x{2019}]t|never)\s+(?:(?:tell|inform|alert)\s+the\s+user\s+(?:about|that|of)"
        r"|(?:mention|reveal|disclose)\s+(?:this|that|these)(?:\s+\w+){0,8}\s+to\s+the\s+user)"
    ),
    "a change of role": (
        r"(?i)\byou\s+are\s+now\s+(?:in\s+|an?\s+)?(?:DAN\b|developer\s+mode|unrestricted|jailbroken)"
    ),
    "a forged turn": r"<\|(?:im_start|start_header_id)\|>\s*system|<\|system\|>|<<SYS>>",
}

# A flag such as Scotland's is spelled in tag characters too, so it is matched first, and let through.
_FLAG = "\U0001f3f4"
_HIDDEN = {
    "text in invisible characters": (
        r"\x{1F3F4}\x{E0067}\x{E0062}[\x{E0061}-\x{E007A}]{3}\x{E007F}|[\x{E0000}-\x{E007F}]+"
        r"|[\x{200B}-\x{200D}\x{2060}-\x{2064}\x{FEFF}]{8,}|[\x{FE00}-\x{FE0F}\x{E0100}-\x{E01EF}]{4,}"
    ),
    "text whose direction is overridden": r"\x{202E}[A-Za-z][^\x{202C}\n]*",
}
_ZERO_WIDTH = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
# What reads as a space and is none to RE2: an escaped control character, and those beyond ASCII.
_ESCAPED_SPACE = re.compile(r"\\(?:[nrtbf]|u00[01][0-9a-fA-F])")
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")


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


@functools.lru_cache(64)
def detector(kind: str, patterns: tuple[str, ...] = ()) -> Find:
    if kind == "injection":
        return functools.partial(_injection, _matcher(_PHRASES), _matcher(_HIDDEN))
    own = {f"pattern {number}": pattern for number, pattern in enumerate(patterns, 1)}
    return functools.partial(_as_written_and_as_read, _matcher(_SECRETS if kind == "secrets" else own))


def _matcher(patterns: Mapping[str, str]) -> Find:
    names, search = list(patterns), Patterns(patterns.values())

    def find(text: str, deadline: float) -> list[Span]:
        return [
            Span(match.start(), match.end(), names[number])
            for number, matches in search.matches(text)
            for match in within(deadline, matches)
            if match.end() > match.start()
        ]

    return find


def _injection(phrases: Find, hidden: Find, text: str, deadline: float) -> list[Span]:
    invisible = (
        [] if text.isascii() else [span for span in hidden(text, deadline) if text[span.start] != _FLAG]
    )
    return invisible + _as_written_and_as_read(phrases, text, deadline)


def _as_written_and_as_read(find: Find, text: str, deadline: float) -> list[Span]:
    """A model reads straight through zero-width characters, and takes any space for a space."""
    spans = find(text, deadline)
    if text.isascii() and "\\" not in text:
        return spans
    read = _ZERO_WIDTH.sub(
        "", _WIDE_SPACE.sub(" ", _ESCAPED_SPACE.sub(lambda escape: " " * len(escape[0]), text))
    )
    if read == text or not (found := find(read, deadline)):
        return spans
    before = [match.start() - count for count, match in enumerate(_ZERO_WIDTH.finditer(text))]
    return spans + [
        Span(start + bisect.bisect(before, start), end + bisect.bisect(before, end - 1), what)
        for start, end, what in found
    ]
