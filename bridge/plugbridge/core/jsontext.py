"""JSON that keeps the digits of every number, and refuses NaN, infinities and deep nesting.

A number that a float would change, such as 19.90, is a Decimal. Other encoders write a Decimal as a string,
so arguments and results are written only by this module.

A megabyte of JSON can be half a million values, and each pass over them would hold up every other call.
So a bulky value stays text, as `Raw`, on its whole way through the bridge. Only worker processes parse it.
"""

import math
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from plugbridge_kit._common.numbers import read_number

_encoder = msgspec.json.Encoder(decimal_format="number")
encode = _encoder.encode
encode_into = _encoder.encode_into
encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode
decode = msgspec.json.Decoder(float_hook=read_number).decode
_decode_rounded = msgspec.json.Decoder().decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode

# JSON with more bytes than this, not counting long strings at its top level, is bulky.
# Whatever is smaller takes the event loop some tens of milliseconds at worst.
BULKY_BYTES = 32 * 1024
# The problem that `rewrite` reports in place of TooDeep.
TOO_DEEP = "too deep"


class TooDeep(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"JSON nested more than {limit} deep (limits.json_depth)")


def dumps(value: Any) -> str:
    return encode(value).decode()


def show(value: Any) -> str:
    """A value as a model reads it: a string as itself, anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def indented(value: Any) -> str:
    return msgspec.json.format(encode(value)).decode()


def loads(text: str | bytes, max_depth: int, *, exact: bool = False) -> Any:
    """Raises TooDeep, or another ValueError for text that is not JSON. Only `exact` gives Decimals."""
    try:
        value = decode(text) if exact else _decode_rounded(text)
    except RecursionError:
        raise TooDeep(max_depth) from None
    check(value, max_depth)
    return value


def check(value: Any, max_depth: int) -> None:
    """For a value that another parser let in. Raises as `loads` does."""
    level = [value]
    for _ in range(max_depth + 1):
        below: list[Any] = []
        is_deepest = True
        for item in level:
            kind = type(item)
            if kind is dict or kind is list:
                below += item.values() if kind is dict else item
                is_deepest = False
            elif kind is float and not math.isfinite(item):
                raise ValueError("NaN and the infinities are not JSON numbers")
        if is_deepest:
            return
        level = below
    raise TooDeep(max_depth)


def holds(value: Any, kind: type) -> bool:
    """Whether a value of this type is anywhere in it. It does not look into a Raw."""
    pending = [value]
    for item in pending:  # Grows as it is read.
        if type(item) is kind:
            return True
        if type(item) is dict:
            pending += item.values()
        elif type(item) is list:
            pending += item
    return False


def is_bulky(text: str | bytes | Raw) -> bool:
    """False too for text that is no JSON object or array, whose parser will soon say so."""
    if len(text) <= BULKY_BYTES:
        return False
    data = text.encode() if isinstance(text, str) else text
    try:
        values = _decode_members(data).values()
    except msgspec.ValidationError:
        return bytes(data).lstrip().startswith(b"[")
    except (ValueError, RecursionError):
        return False
    return not is_mostly_strings(len(data), values)


def is_mostly_strings(size: int, values: Collection[Raw]) -> bool:
    """Whether JSON of this size is not bulky, once the strings among these values of it are left out."""
    if len(values) * len('"":,') > BULKY_BYTES:
        return False
    return size - sum(len(value) for value in values if memoryview(value)[0] == ord('"')) <= BULKY_BYTES


def unless_bulky(text: bytes | Raw) -> Any:
    """The value of JSON that has been checked, or that JSON as Raw if it is bulky."""
    return Raw(bytes(text)) if is_bulky(text) else decode(text)


def items(array: list[Any] | Raw) -> list[Any]:
    """The items of a short array, of which only the bulky ones are Raw."""
    return list(map(unless_bulky, _decode_items(array))) if isinstance(array, Raw) else array


def members(value: dict[str, Any] | Raw) -> dict[str, Any]:
    """The members of an object, which are Raw if it is."""
    return _decode_members(value) if isinstance(value, Raw) else value


def parsed(value: Any) -> Any:
    """For a value that the bridge itself uses. It has no Raw, and floats in place of Decimals."""
    if isinstance(value, Raw) or holds(value, Decimal):
        return _decode_rounded(encode(value))
    return value


def is_object(value: Any) -> bool:
    return memoryview(value)[0] == ord("{") if isinstance(value, Raw) else isinstance(value, dict)


def rewrite(text: str, max_depth: int) -> tuple[str, str]:
    """Checks bulky JSON, in a worker. Returns it on one line and with no repeated keys, or else the problem.

    A plugin whose parser chose another of two repeated keys would get a value that nobody had validated.
    """
    try:
        return dumps(loads(text, max_depth, exact=True)), ""
    except TooDeep:
        return "", TOO_DEEP
    except ValueError as error:
        return "", str(error)
