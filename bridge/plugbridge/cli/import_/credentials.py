"""Finds what looks like a credential in a value. In doubt it is one: a mistake costs only a variable."""

import math
import re
from collections.abc import Iterator

from plugbridge.guardrails.detectors import detector

Span = tuple[int, int]

REFERENCE = re.compile(r"\$\{([^{}]*)\}")

# Matched against a name's words in lower case, joined by "_".
_SECRET_NAME = re.compile(
    r"(token|secrets?|passw(or)?d|passphrase|credentials?|authorization|cookies?|(api|access|private)keys?)(_|$)"
    r"|(^|_)(keys?|pass|pwd?|pat|auth|bearer|jwt|sig|signature|session)(_|$)"
)
# TOKEN_FILE and AUTH_MODE are about a credential, and hold none.
_ABOUT_NAME = re.compile(
    r"^no_|_(file|path|dir|url|uri|endpoint|host|port|type|mode|method|name|limit|timeout)$"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")

# Base64 may begin with a slash, but has no dot.
_NO_SECRET = re.compile(
    r"(?is)\s*|true|false|yes|no|on|off|none|null|[01]|(~|\.\.?|\$\{\w+\})/.*|/.*\.\w*[^=]*|[a-z]:\\.*"
)
_SCHEME = re.compile(r"(?i)(bearer|basic|token) +")

_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,64})"
# The ways to name a value inside a longer text.
_NAMED_VALUES = [
    re.compile(pattern)
    for pattern in (
        rf"(?s)^{_NAME}(=|:(?!//) *)(?P<value>.+)",  # A whole argument: --token=x, TOKEN=x or X-Api-Key: x
        rf"(?s)^--?[\w-]+={_NAME}(=|: *)(?P<value>.+)",  # --env=TOKEN=x
        rf"""{_NAME}=(?=(?P<value>"[^"]*"|'[^']*'|[^\s&;"']+))""",  # In a query, a DSN or a script
        rf"""["']{_NAME}["']\s*:\s*(?P<quote>["'])(?P<value>(\\.|(?!(?P=quote))[^\\])*)""",  # In JSON
        rf"""["']{_NAME}: *(?P<value>[^"']+)""",  # A quoted header in a script
        r"""(?<!\S)(?P<name>--[\w-]+) +(?P<value>"[^"]*"|'[^']*'|[^\s-]\S*)""",  # A flag in a script
        r"\$\{(?P<name>\w+):-(?P<value>[^}]+)",  # A variable's default
    )
]
_VALUES = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:@]*:(?!\d+/)(?P<value>[^\s\"]+)@",  # A password in a URL
        r"https?://(?P<value>[^\s/:@]+)@",  # A token in place of its user
        r"(?i)\bbearer +(?P<value>[^\s\"']+)",
        r"(?i)https?://\S*?[/=](?P<value>[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})",  # A private link
    )
]
# A key of no known format is a long run in which letters and digits take turns, as they do in no word.
_RUN = re.compile(r"[\w+-]{20,}=*", re.ASCII)
_DIGITS_AMID_LETTERS = re.compile(r"(?<=[A-Za-z])[0-9]+(?=[A-Za-z])")
_MIN_TURNS = 3
_DIGEST_LEADS = ("sha256:", "@", "#")


def find_credentials(text: str, name: str = "") -> list[Span]:
    """In order, and apart. `name` is that of the variable, header or flag whose value `text` is."""
    spans: list[Span] = []
    for start, end in sorted(_widened(text, *span) for span in _spans(text, name)):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _widened(text: str, start: int, end: int) -> Span:
    """Half of a `${...}` would mean nothing."""
    for match in REFERENCE.finditer(text):
        if match.start() < end and start < match.end():
            start, end = min(start, match.start()), max(end, match.end())
    return start, end


def _spans(text: str, name: str) -> Iterator[Span]:
    yield from _by_name(name, text, 0)
    for pattern in _NAMED_VALUES:
        for match in pattern.finditer(text):
            yield from _by_name(match["name"], match["value"], match.start("value"))
    yield from (match.span("value") for pattern in _VALUES for match in pattern.finditer(text))
    for span in detector("secrets")(text, math.inf):
        # Its span for a password in a URL takes in the user's name too.
        if not text.startswith("://", span.start):
            yield span.start, span.end
    for run in _RUN.finditer(text):
        is_random = len(_DIGITS_AMID_LETTERS.findall(run[0])) >= _MIN_TURNS
        if is_random and not text.endswith(_DIGEST_LEADS, 0, run.start()):
            yield run.span()


def _by_name(name: str, value: str, start: int) -> Iterator[Span]:
    words = "_".join(_WORD.findall(name)).lower()
    if not _SECRET_NAME.search(words) or _ABOUT_NAME.search(words) or _NO_SECRET.fullmatch(value):
        return
    end = start + len(value)
    if len(value) > 2 and value[0] == value[-1] and value[0] in "\"'":
        start, end = start + 1, end - 1
    scheme = _SCHEME.match(value)
    if scheme:
        start += scheme.end()
    if start < end:
        yield start, end
