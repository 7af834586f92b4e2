"""OpenAPI documents that are written in a test."""

from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.parsing import Unreadable
from plugbridge.adapters.openapi.sources import File


def document_of(root, source=None):
    """It is of 3.0, unless it says otherwise. With no `source`, it has no other files."""
    source = source or _NoFiles()
    return Document(root if "swagger" in root else {"openapi": "3.0"} | root, source, File(b"", source.url))


class _NoFiles:
    url = "file:///openapi.json"

    def read(self, url, limit):
        raise Unreadable("does not exist")
