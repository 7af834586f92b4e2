"""What a body is, whatever its Content-Type claims."""

import codecs
import math
import mimetypes
import re
from decimal import Decimal
from email.message import Message

import httpx2
import msgspec
import re2

from plugbridge.adapters.openapi.values import BYTES, essence

# The bridge refuses JSON with a number of more digits, or nearer to zero than this many places.
MAX_DIGITS = 4300
# Looking at more would hold up other calls.
MAX_EXTREME_NUMBERS = 10_000
# Of a file's name, as on most file systems.
MAX_NAME_CHARACTERS = 255
# Binary data shows itself within this many, as git also assumes.
SNIFFED_CHARACTERS = 8000

_TEXT_TYPES = re.compile(
    r"text/.*|.*[/+.-](json|ndjson|jsonl|json-seq|xml|yaml|toml|javascript|graphql|sql|urlencoded)"
)
# Any other type, such as GitHub's for a diff, is text if it reads as text.
_FILE_TYPES = re.compile(r"(image|audio|video|font)/.*|application/pdf")
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1a]")
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_MARKS = (codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16")
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
# Python has these too, but they are not charsets, and some take quadratic time.
_NOT_CHARSETS = "idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"
_STRUCTURE = re.compile(r"\s*[\[{]")
# A number that may be out of range. RE2 passes over megabytes many times faster than `re`.
_EXTREME_NUMBER = re2.compile(
    rb"\b([0-9.]+[eE](?:\+?[0-9]{3,}|-[0-9]{4,})|[0-9.]{200,}(?:[eE][+-]?[0-9]+)?)(?:[,\]}]|$)"
)


def media_type(response: httpx2.Response) -> str:
    named = essence(response.headers.get("content-type", ""))
    return named if _MEDIA_TYPE.fullmatch(named) else BYTES


def as_text(data: bytes, response: httpx2.Response) -> str | None:
    """None if it is a file. Bytes that are not of their charset are replaced."""
    kind = media_type(response)
    is_said_to_be_text = bool(_TEXT_TYPES.fullmatch(kind))
    if not is_said_to_be_text and _FILE_TYPES.fullmatch(kind):
        return None
    charset = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _charset(response)
    try:
        text = data.decode(charset)
    except ValueError:
        if not is_said_to_be_text or image_type(data):
            return None
        text = data.decode(charset, "replace")
    is_binary = "\0" in text or (not is_said_to_be_text and _CONTROL.search(text, 0, SNIFFED_CHARACTERS))
    return None if is_binary else text


def _charset(response: httpx2.Response) -> str:
    try:
        name = codecs.lookup(response.charset_encoding or "utf-8").name
        b" ".decode(name, "ignore")  # Refuses a codec that does not give text, such as zlib.
    except (LookupError, ValueError):
        return "utf-8"
    return "utf-8" if name in (*_NOT_CHARSETS, "ascii") else name


def as_json(text: str, response: httpx2.Response) -> msgspec.Raw | None:
    """Checked and made compact, but not parsed, which keeps its numbers exact and takes little time.

    Under another type, only an object or an array counts. A download with a name stays as it is written.
    """
    is_said_to_be_json = media_type(response).endswith("json")
    if not is_said_to_be_json and (not _STRUCTURE.match(text) or file_name(response)):
        return None
    try:
        compact = msgspec.json.format(text.encode(), indent=-1)
        return msgspec.Raw(compact) if _has_usable_numbers(compact) else None
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _has_usable_numbers(compact: bytes) -> bool:
    """A string may hold what looks like a bad one. The body then arrives as text, and nothing is lost."""
    for count, match in enumerate(_EXTREME_NUMBER.finditer(compact)):
        number = match[1].decode()
        if count == MAX_EXTREME_NUMBERS or len(number) > MAX_DIGITS:
            return False
        if not number.isdecimal() and (math.isinf(float(number)) or Decimal(number).adjusted() < -MAX_DIGITS):
            return False
    return True


def image_type(data: bytes) -> str | None:
    """Only what models take as images. Their APIs refuse a request with another, or with a wrong label."""
    return next((name for name, signature in _SIGNATURES.items() if signature.match(data)), None)


def file_type(response: httpx2.Response, name: str) -> str:
    kind = media_type(response)
    return (mimetypes.guess_type(name)[0] or kind) if kind == BYTES else kind


def file_name(response: httpx2.Response) -> str:
    """With no folders, since a client may save the file under it."""
    if "content-disposition" not in response.headers:
        return ""
    message = Message()
    # Python takes the first of the two, and `filename` is only the fallback for `filename*`.
    header = response.headers["content-disposition"]
    extended = re.search(r"(?i)filename\*=[^;]+", header)
    message["content-disposition"] = f"attachment; {extended[0]}" if extended else header
    try:
        name = message.get_filename("")
    except (ValueError, TypeError):
        return ""
    name = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1]))
    return name[-MAX_NAME_CHARACTERS:] if name.strip(".") else ""
