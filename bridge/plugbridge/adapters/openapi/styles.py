"""OpenAPI's styles: how a value is written in a path, a query, a header, a cookie or a form."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote

from plugbridge.adapters.openapi.operation import Style
from plugbridge.adapters.openapi.values import Invalid, text

# A name is repeated for each member under it, so a megabyte of arguments could otherwise make gigabytes.
MAX_NAME_CHARACTERS = 1_000_000

T = TypeVar("T")
Escape = Callable[[str], str]
# A name that is not yet escaped, and a value that is.
Pair = tuple[str, str]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
# RFC 3986's reserved characters, less those that would end a value or change it: # & + ; [ ]
_HARMLESS_RESERVED = ":/?@!$'()*,="
_HEADER_VALUE = re.compile("([!-~]([ -~]*[!-~])?)?")


def escaped(value: str) -> str:
    return quote(value, safe="")


def escaped_for_cookie(value: str) -> str:
    """Many services do not decode a cookie, so what is harmless there stays as it is."""
    return quote(value, safe="!#$'()*/:<=>?@[]^`{|}")


def _escaped_but_reserved(value: str) -> str:
    """As in RFC 6570's reserved expansion, what is already percent-encoded passes."""
    return re.sub("%25(?=[0-9A-Fa-f]{2})", "%", quote(value, safe=_HARMLESS_RESERVED))


def query_pairs(name: str, value: Any, style: Style) -> list[Pair]:
    return pairs(name, value, style, _escaped_but_reserved if style.allow_reserved else escaped)


def joined(written: list[Pair], separator: str = "&") -> str:
    return separator.join(f"{escaped(name)}={value}" for name, value in written)


def bounded(named: Iterable[tuple[str, T]]) -> list[tuple[str, T]]:
    kept, size = [], 0
    for name, value in named:
        size += len(name)
        if size > MAX_NAME_CHARACTERS:
            raise Invalid(f"is too large: its names would take over {MAX_NAME_CHARACTERS:,} characters")
        kept.append((name, value))
    return kept


def pairs(name: str, value: Any, style: Style, escape: Escape) -> list[Pair]:
    """The styles that give names with values: form, the delimited ones and deepObject."""
    if style.name == "deepObject":
        return bounded((key, escape(item)) for key, item in _nested(name, value))
    if style.explode and isinstance(value, dict):
        return bounded((key, escape(text(each))) for key, item in value.items() for each in _listed(item))
    if style.explode and isinstance(value, list):
        return [(name, escape(text(item))) for item in _listed(value)]
    if style.name in _DELIMITERS and isinstance(value, list | dict):
        return [(name, escape(_delimited(_flat(value), _DELIMITERS[style.name])))]
    return [(name, _comma_separated(value, escape))]


def path_text(name: str, value: Any, style: Style) -> str:
    if not any(_flat(value)):
        raise Invalid("must not be empty, since it is part of the path")
    if style.name == "matrix":
        written = pairs(name, value, style, escaped)
        return "".join(f";{escaped(key)}={item}".removesuffix("=") for key, item in written)
    if style.name in _DELIMITERS:
        return pairs(name, value, Style(style.name, explode=False), escaped)[0][1]
    members = _members(value, style, escaped)
    if style.name != "label":
        return ",".join(members)
    if style.explode and isinstance(value, list | dict):
        return "." + _delimited(members, ".")
    return "." + ",".join(members)


def header_text(value: Any, style: Style) -> str:
    """A header has no escapes, so a value that would need one is refused."""
    if isinstance(value, dict) and style.explode and any("=" in key for key in value):
        raise Invalid('must have no "=" in a key')
    if isinstance(value, list | dict):
        written = _delimited(_members(value, style, str), _DELIMITERS.get(style.name, ","))
    else:
        written = text(value)
    if not _HEADER_VALUE.fullmatch(written.replace("\t", " ")):
        raise Invalid("is a header, so it must be one line of ASCII with no space at either end")
    return written


def ascii_json(written: str) -> str:
    """The same JSON, in characters that a header can hold."""
    return re.sub("[^ -~]", lambda match: json.dumps(match[0])[1:-1], written)


def _nested(name: str, value: Any) -> Iterator[Pair]:
    """OpenAPI defines one level. Deeper ones are written as Stripe, PHP and `qs` read them."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not key or "[" in key or "]" in key:
                raise Invalid("must have no key that is empty or holds a square bracket")
            if item is not None:
                yield from _nested(f"{name}[{key}]", item)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _nested(f"{name}[{index}]", item)
    else:
        yield name, "" if value == [] else text(value)


def _listed(value: Any) -> list[Any]:
    """As in RFC 6570, a null member is left out."""
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def _flat(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [each for key, item in value.items() if item is not None for each in (key, text(item))]
    return [text(item) for item in _listed(value)]


def _comma_separated(value: Any, escape: Escape) -> str:
    if isinstance(value, list | dict):
        # `allowReserved` would let a member's comma pass for a separator.
        return ",".join(_uncut(escape, member) for member in _flat(value))
    return escape(text(value))


def _uncut(escape: Escape, member: str) -> str:
    written = escape(member)
    if "," not in written:
        return written
    if escape is str:
        raise Invalid('must have no member that holds ",", which separates them')
    return written.replace(",", "%2C")


def _members(value: Any, style: Style, escape: Escape) -> list[str]:
    members = [escape(each) for each in _flat(value)]
    if style.explode and isinstance(value, dict):
        return [f"{key}={item}" for key, item in zip(members[::2], members[1::2], strict=True)]
    return members


def _delimited(members: list[str], delimiter: str) -> str:
    """For a delimiter that looks the same whether it is escaped or not."""
    if any(delimiter in member for member in members):
        raise Invalid(f"must have no member that holds {json.dumps(delimiter)}, which separates them")
    return delimiter.join(members)
