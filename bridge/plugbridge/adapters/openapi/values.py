"""How one JSON value becomes text, with a number's digits unchanged."""

from decimal import Decimal
from typing import Any

import msgspec

_JSON = msgspec.json.Encoder(decimal_format="number")


class Invalid(Exception):
    """Why a value cannot be sent. It reads on from the name of its argument."""


def json_text(value: Any) -> str:
    return _JSON.encode(value).decode()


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
