"""Finds the service's own words in the body of an error."""

from collections.abc import Callable
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any

import httpx2
import msgspec

from plugbridge.adapters.openapi import contents

# Room for a list of fields that are wrong. The model reads all of it.
MAX_CHARACTERS = 2000
# A page's title and first lines say what happened. The rest is menus.
MAX_PAGE_CHARACTERS = 300

# Where problem+json, OAuth and the common frameworks have their message.
_MESSAGE_KEYS = "detail", "message", "error_description", "errorMessage", "Message", "msg", "error", "title"


def complaint(data: bytes, response: httpx2.Response, hide: Callable[[str], str]) -> str:
    """Secrets are hidden before it is cut, or the start of one could be left."""
    text = (contents.as_text(data, response) or "").strip()
    try:
        words = _from_json(msgspec.json.decode(text), hide)
    except (ValueError, RecursionError):
        if contents.media_type(response) == "text/html" or text.lower().startswith(("<!doctype h", "<html")):
            return _cut(hide(_Page.words_of(text)), MAX_PAGE_CHARACTERS)
        words = hide(text)
    return _cut(words, MAX_CHARACTERS)


def _from_json(value: Any, hide: Callable[[str], str]) -> str:
    """The message, and then the rest, which often names the field or has the service's own code."""
    if isinstance(value, str):
        return hide(value)
    message = _take_message(value) or (isinstance(value, dict) and _take_message(value.get("error")))
    if isinstance(value, dict):
        value = {key: each for key, each in value.items() if each not in (None, "", [], {})}
    rest = msgspec.json.encode(value).decode() if value else ""
    return hide(f"{message or ''} {rest}".strip())


def _take_message(value: Any) -> str:
    if isinstance(value, dict):
        for key in _MESSAGE_KEYS:
            if isinstance(value.get(key), str) and value[key]:
                return str(value.pop(key))
    return ""


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []
        self._is_code = False

    @classmethod
    def words_of(cls, html: str) -> str:
        page = cls()
        with suppress(AssertionError, ValueError):  # As for "<![x", in some versions of Python.
            page.feed(html)
        return " ".join(dict.fromkeys(filter(None, page._lines)))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_code = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self._is_code = False

    def handle_data(self, data: str) -> None:
        if not self._is_code:
            self._lines.append(" ".join(data.split()))
