"""How one JSON value becomes text, with a number's digits unchanged."""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

# Written out in full, a number with a larger exponent would take any amount of memory. No double has one.
MAX_EXPONENT = 400

JSON = "application/json"
URLENCODED = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
BYTES = "application/octet-stream"

_ENCODER = msgspec.json.Encoder(decimal_format="number")


class Invalid(Exception):
    """Why a value cannot be sent. It reads on from the name of its argument."""


def exact_arguments(arguments_json: str) -> dict[str, Any]:
    """The kit's own reading has floats, which make 19.9 of 19.90 and round a long amount."""
    return _EXACT.decode(arguments_json)


def _exact_number(digits: str) -> Decimal | float:
    with suppress(InvalidOperation):
        if abs((number := Decimal(digits)).adjusted()) <= MAX_EXPONENT:
            return number
    return float(digits)


_EXACT = msgspec.json.Decoder(dict[str, Any], float_hook=_exact_number)


def json_text(value: Any) -> str:
    return _ENCODER.encode(value).decode()


def text(value: Any) -> str:
    """No style says how to write an array or an object inside another, so those are JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, float | Decimal):
        # Few services read an exponent outside JSON.
        return format(Decimal(str(value)), "f")
    return json_text(value)


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def text_as(media_type: str, value: Any) -> str:
    return json_text(value) if is_json(media_type) else text(value)
