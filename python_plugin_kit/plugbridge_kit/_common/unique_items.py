"""A `uniqueItems` keyword for jsonschema-rs that takes linear time.

The engine's own keyword compares every pair of integers that round to the same float, which is quadratic
for neighbouring integers above 2^64.
"""

from decimal import Decimal
from typing import Any

import msgspec

NOT_UNIQUE = "has non-unique elements"

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class UniqueItems:
    """Pass it to the engine as `keywords={"uniqueItems": UniqueItems}`."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._wanted = value is True

    def validate(self, instance: Any) -> None:
        if self._wanted and isinstance(instance, list):
            # Items are compared as JSON text: integers can have colliding hashes, and in Python True == 1.
            texts = {_encode_sorted(_canonical(item)) for item in instance}
            if len(texts) < len(instance):
                raise ValueError(NOT_UNIQUE)


def _canonical(value: Any) -> Any:
    """Gives equal values one form: 1.0 is 1. A string becomes bytes, since it may hold a lone surrogate."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Decimal):
        if Decimal(repr(float(value))) == value:
            return _canonical(float(value))
        whole, denominator = value.as_integer_ratio()
        # No other value has this key, since `ascii` puts quotes around a name.
        return whole if denominator == 1 else {"ratio": f"{whole:x}/{denominator:x}"}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, dict):
        return {ascii(name): _canonical(item) for name, item in value.items()}
    return value
