"""Where a document and the files that it refers to come from, and where they may not."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from plugbridge.adapters.openapi.parsing import Unreadable

# So that a reference cannot name the bridge's configuration, an env file or a key.
_ENDINGS = ".json", ".yaml", ".yml"


class File(NamedTuple):
    data: bytes
    url: str
    """Where it was found, after any redirects. Its references are relative to that."""


class Source(Protocol):
    url: str
    """The document's own."""

    def read(self, url: str, limit: int) -> File:
        """It may stop once it has more than `limit` bytes. Raises Unreadable."""


class Folder:
    """The files beside and below a document."""

    def __init__(self, document: str) -> None:
        self._document = Path(os.path.realpath(document))
        self.url = self._document.as_uri()

    def read(self, url: str, limit: int) -> File:
        try:
            path = self._document if url == self.url else self._referred(url)
            # Opening a pipe would wait for ever.
            if not path.is_file():
                raise Unreadable("does not exist, or is not a file")
            with path.open("rb") as file:
                return File(file.read(min(limit + 1, path.stat().st_size)), url)
        except OSError as error:
            raise Unreadable(f"cannot be read: {error.strerror}") from None

    def _referred(self, url: str) -> Path:
        parts, folder = urlsplit(url), self._document.parent
        name = unquote(parts.path)
        if parts.scheme != "file" or parts.netloc or "\0" in name:
            raise Unreadable("is not a file; save it beside the document, and refer to it there")
        path = Path(os.path.realpath(name))
        if not path.is_relative_to(folder):
            raise Unreadable("is outside the document's folder; move it there")
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if is_hidden or path.suffix.lower() not in _ENDINGS:
            raise Unreadable(f"is hidden, or ends in none of {', '.join(_ENDINGS)}; rename it")
        return path


class Origin:
    """What is served at a document's scheme, host and port."""

    def __init__(self, url: str, get: Callable[[str, int], File]) -> None:
        self.url = url
        self._get = get

    def read(self, url: str, limit: int) -> File:
        if not is_same_origin(url, self.url):
            raise Unreadable("is at another origin than the document; save both in one folder")
        return self._get(url, limit)


def is_same_origin(one: str, other: str) -> bool:
    try:
        return _origin(one) == _origin(other)
    except ValueError:
        return False


def _origin(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    return (
        parts.scheme,
        parts.username,
        parts.hostname,
        parts.port or (443 if parts.scheme == "https" else 80),
    )
