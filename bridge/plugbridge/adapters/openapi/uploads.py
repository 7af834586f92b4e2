"""A file that a model gives. It is always the content itself, never a path or a URL to read."""

import base64
import mimetypes
import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from plugbridge.adapters.openapi.operation import Schema
from plugbridge.adapters.openapi.values import BYTES, Invalid, essence

_TOKEN = r"[\w.+!#$&^-]+"
MEDIA_TYPE = re.compile(rf'{_TOKEN}/{_TOKEN}( *; *{_TOKEN}=({_TOKEN}|"[ !#-\[\]-~]*"))*', re.ASCII)
# Parsers disagree on how these are escaped in a part's header.
UNSAFE_IN_PART = re.compile(r'["\\\x00-\x1f\x7f]')

# Python's own table, so that a request does not depend on the machine's.
_KNOWN_TYPES = mimetypes.MimeTypes().types_map[True]


class Upload(NamedTuple):
    filename: str | None
    content: bytes
    media_type: str | None


def file_schema(accepted: list[str], *, named: bool) -> Schema:
    """`accepted` has the media types that the document allows, which may be ranges such as image/*."""
    properties: dict[str, Schema] = {
        "text": {"type": "string", "description": "The file's content, if it is text. Not a path or URL."},
        "base64": {"type": "string", "description": "In place of text: the file's bytes, in base64."},
    }
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if named:
        properties["filename"] = {"type": "string", "description": "Such as notes.txt."}
        schema["required"] = ["filename"]
    if len(accepted) > 1 or "*" in accepted[0]:
        choices = "Such as image/png" if "*/*" in accepted else " or ".join(accepted)
        properties["media_type"] = {"type": "string", "description": f"{choices}."}
    return schema


def upload(value: Any, accepted: list[str], *, named: bool) -> Upload:
    if not isinstance(value, dict) or not all(isinstance(each, str) for each in value.values()):
        raise Invalid('must be a file, such as {"text": "its content"}')
    filename = None
    if named:
        filename = value.get("filename", "")
        if filename in ("", ".", "..") or "/" in filename or UNSAFE_IN_PART.search(filename):
            raise Invalid("needs a filename with no folder, quotation mark or control character")
    return Upload(filename, _content(value), _media_type(value, accepted))


def _content(file: dict[str, str]) -> bytes:
    # Some models fill in every field, and leave empty the one that they do not mean.
    if not file.keys() & {"text", "base64"} or (file.get("text") and file.get("base64")):
        raise Invalid("needs the file's content in either text or base64")
    if not file.get("base64"):
        return file.get("text", "").encode()
    digits = "".join(file["base64"].split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise Invalid("has base64 that is not valid") from None


def _media_type(file: dict[str, str], accepted: list[str]) -> str:
    def is_accepted(media_type: str) -> bool:
        allowed = any(fnmatchcase(essence(media_type), essence(each)) for each in accepted)
        return allowed and bool(MEDIA_TYPE.fullmatch(media_type))

    if file.get("media_type"):
        candidates = [file["media_type"]]
    else:
        suffix = "." + file.get("filename", "").rpartition(".")[2].lower()
        candidates = [_KNOWN_TYPES.get(suffix, ""), BYTES, *accepted]
    for candidate in filter(is_accepted, candidates):
        return candidate
    raise Invalid(f"needs a media_type that is one of: {', '.join(accepted)}")
