"""Keeps what the operator has set from the model, where the service echoes it."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

from plugbridge.adapters.openapi.headers import static_headers
from plugbridge.adapters.openapi.settings import Settings

# A shorter value is more likely a word than a secret, and hiding it everywhere would garble the text.
MIN_SECRET_CHARACTERS = 8
REDACTED = "[redacted]"

_PUBLIC_HEADERS = "accept", "accept-language", "content-type", "user-agent"
# As a link has them, also in HTML and in the JSON that Go writes.
_SEPARATORS = "?", "&", "&amp;", "\\u0026"


class Hider:
    def __init__(self, settings: Settings) -> None:
        self._fixed = {name: value for name, value in settings.fixed.items() if isinstance(value, str)}
        self._long_fixed = {name: value for name, value in self._fixed.items() if _is_long(value)}
        configured = [each for name, each in static_headers(settings).items() if name not in _PUBLIC_HEADERS]
        # As in "Bearer TOKEN" and "a=TOKEN; b=TOKEN".
        words = [word for each in configured for word in re.split(r"[\s;,]+(?:\w+=)?|^\w+=", each)]
        self._secrets = _forms(filter(_is_long, [*_strings(settings.fixed), *configured, *words]))
        parts = urlsplit(settings.base_url)
        prefixes = settings.base_url.rstrip("/"), f"{parts.scheme}://{parts.netloc}"
        self._own_url = re.compile(f"(?:{'|'.join(map(re.escape, prefixes))})(?![\\w:@-]|\\.\\w)")

    def in_words(self, text: str, credentials: Iterable[str]) -> str:
        """For a header or an error. The service's own links become paths, as its document has them."""
        text = _without_parameters(self._own_url.sub("", text), self._fixed)
        for form in (*_forms(credentials), *self._secrets):
            text = text.replace(form, REDACTED)
        return text

    def in_body(self, text: str) -> str:
        """Only links are changed, since the rest is the user's data."""
        return _without_parameters(text, self._long_fixed)


def _without_parameters(text: str, fixed: dict[str, str]) -> str:
    for name, value in fixed.items():
        text = _without_parameter(text, name, value)
    return text


def _without_parameter(text: str, name: str, value: str) -> str:
    def replacement(match: re.Match[str]) -> str:
        written = match[2].replace("\\/", "/")
        is_in_query = text.endswith(_SEPARATORS, 0, match.start())
        is_fixed = value in (unquote(written), unquote_plus(written))
        return match[1] + REDACTED if is_in_query and is_fixed else match[0]

    return re.sub(rf"""({re.escape(quote(name))}=)((?:[^\s&#"'<>\\]++|\\/)++)""", replacement, text)


def _is_long(value: str) -> bool:
    return len(value) >= MIN_SECRET_CHARACTERS


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _forms(values: Iterable[str]) -> list[str]:
    """The longest first, since one may hold another."""
    forms = {
        form
        for value in values
        for form in (value, quote(value), quote(value, ""), quote_plus(value), json.dumps(value)[1:-1])
    }
    return sorted(filter(None, forms), key=len, reverse=True)
