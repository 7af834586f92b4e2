"""JSON that keeps the digits of every number, and refuses NaN, infinities and deep nesting.

A number that a float would change, such as 19.90, is a Decimal. Other encoders write a Decimal as a string,
so arguments and results are written only by this module.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from plugbridge_kit._common.numbers import read_number

# JSON with more bytes than this, not counting long strings at its top level, is bulky.
# Whatever is smaller takes the event loop some tens of milliseconds at worst.
BULKY_BYTES = 32 * 1024


class Json:
    """A call's arguments, a result or a chunk: one JSON value, which may be too bulky to parse.

    A megabyte of JSON can be half a million values, and each pass over them would hold up every other call.
    So a bulky value stays text on its whole way through the bridge, and `Checker` has a worker look inside.
    All but `value` and `rounded` are cheap at any size.
    """

    __slots__ = ("_text", "_value", "is_bulky")

    def __init__(self, value: Any) -> None:
        self._value = value
        self._text: str | bytes | None = None
        self.is_bulky = False

    @classmethod
    def read(cls, text: str | bytes | Raw) -> "Json":
        """It never raises. Text from a client or a plugin must pass `Checker.verify` before it is used."""
        self = cls(None)
        self._text = bytes(text) if isinstance(text, Raw) else text
        self.is_bulky = is_bulky(text)
        return self

    @classmethod
    def of_members(cls, members: Mapping[str, "Json"]) -> "Json":
        if any(each.is_bulky for each in members.values()):
            return cls.read(encode(members))
        return cls({name: each.value for name, each in members.items()})

    @classmethod
    def of_items(cls, items: Sequence["Json"]) -> "Json":
        if any(each.is_bulky for each in items):
            return cls.read(encode(items))
        return cls([each.value for each in items])

    @property
    def data(self) -> bytes:
        """As JSON text, in UTF-8."""
        if self._text is None:
            return encode(self._value)
        return self._text.encode() if isinstance(self._text, str) else self._text

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def value(self) -> Any:
        """Parsed here and now, however bulky it is. Do not change it."""
        if self._text is None:
            return self._value
        value = decode(self._text)
        if not self.is_bulky:
            self._value, self._text = value, None
        return value

    @property
    def rounded(self) -> Any:
        """The value with floats in place of Decimals, for the bridge's own use."""
        return _decode_rounded(self.data)

    @property
    def is_object(self) -> bool:
        return self.data.startswith(b"{") if self.is_bulky else isinstance(self.value, dict)

    @property
    def is_string(self) -> bool:
        return not self.is_bulky and isinstance(self.value, str)

    def members(self) -> dict[str, "Json"]:
        """For an object with few members."""
        if self.is_bulky:
            return {name: Json.read(text) for name, text in _decode_members(self.data).items()}
        return {name: Json(value) for name, value in self.value.items()}

    def items(self) -> list["Json"]:
        """For an array with few items."""
        if self.is_bulky:
            return [Json.read(text) for text in _decode_items(self.data)]
        return [Json(value) for value in self.value]


def _embedded(value: object) -> object:
    """Lets a Json stand anywhere in what is encoded."""
    if not isinstance(value, Json):
        raise TypeError(f"{type(value).__name__} is not JSON")
    return Raw(value.data) if value.is_bulky else value.value


_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=_embedded)
encode = _encoder.encode
encode_into = _encoder.encode_into
encode_sorted = msgspec.json.Encoder(decimal_format="number", enc_hook=_embedded, order="sorted").encode
decode = msgspec.json.Decoder(float_hook=read_number).decode
_decode_rounded = msgspec.json.Decoder().decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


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


def loads(text: str | bytes, max_depth: int, parse: Callable[[Any], Any] = _decode_rounded) -> Any:
    """Raises TooDeep, or another ValueError for text that is not JSON. Fractions become floats."""
    try:
        value = parse(text)
    except RecursionError:
        raise TooDeep(max_depth) from None
    check(value, max_depth)
    return value


def load_exactly(text: str, max_depth: int) -> Any:
    """As `loads`, but numbers keep their digits."""
    return loads(text, max_depth, decode)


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
    """Whether a value of this type is anywhere in it."""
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
