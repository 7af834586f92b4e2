"""Reads a JSON number without changing its digits."""

import math
from decimal import Decimal, InvalidOperation

import msgspec

# Python's own limit for an integer. Exact arithmetic on a longer number takes quadratic time.
MAX_DIGITS = 4300

_encode = msgspec.json.Encoder().encode


def read_number(text: str) -> float | Decimal:
    """A `float_hook` for msgspec: a float if that is written back with the same digits, or else a Decimal.

    Raises ValueError for a number that is too long, or too large for a float.
    """
    if len(text) > MAX_DIGITS:
        raise ValueError(f"a number has over {MAX_DIGITS:,} digits")
    number = float(text)
    written = _encode(number).decode()
    if written == text:
        return number
    try:
        exact = Decimal(text)
    except InvalidOperation:
        raise ValueError("a number is out of range") from None
    if math.isinf(number) or not exact.is_finite() or abs(exact.adjusted()) > MAX_DIGITS:
        raise ValueError("a number is out of range")
    # 1e-07 and 1e-7 have the same digits. 19.90 and 19.9 do not.
    return number if exact.compare_total(Decimal(written)) == 0 else exact
