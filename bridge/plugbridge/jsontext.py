"""JSON that keeps every integer, and refuses NaN, infinities and deep nesting."""

import gc
import math
from typing import Any

import msgspec

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode

# Visiting one value takes about as long as searching this much text.
BYTES_A_VISIT = 200


class TooDeep(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"JSON nested more than {limit} deep (limits.json_depth)")


def dumps(value: Any) -> str:
    return encode(value).decode()


def show(value: Any) -> str:
    """A value as a model reads it: a string as itself, anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def loads(text: str, max_depth: int) -> Any:
    """Raises TooDeep, or another ValueError for text that is not JSON."""
    try:
        value = decode(text)
    except RecursionError:
        raise TooDeep(max_depth) from None
    if not _walk(value, max_depth, len(text)) and text.count("[") + text.count("{") > max_depth:
        _walk(value, max_depth)
    return value


def checked(value: Any, max_depth: int) -> bytes:
    """Encodes a value that another parser let in. Raises as `loads` does."""
    encoded = encode(value)
    # The encoder writes NaN and the infinities as null, so text with no null holds none of them.
    if not _walk(value, max_depth, len(encoded)) and (
        b"null" in encoded or encoded.count(b"[") + encoded.count(b"{") > max_depth
    ):
        _walk(value, max_depth)
    return encoded


def _walk(value: Any, max_depth: int, size: float = math.inf) -> bool:
    """Given the `size` of its text, it gives up and returns False where searching that is quicker."""
    level = [value]
    for _ in range(max_depth + 1):
        if (size := size - len(level) * BYTES_A_VISIT) < 0:
            return False
        kinds = set(map(type, level))
        if float in kinds and not all(math.isfinite(item) for item in level if type(item) is float):
            raise ValueError("NaN and the infinities are not JSON numbers")
        if dict not in kinds and list not in kinds:
            return True
        # The items of every list and the values of every dict. It is quicker than a loop.
        level = gc.get_referents(*level)
    raise TooDeep(max_depth)
