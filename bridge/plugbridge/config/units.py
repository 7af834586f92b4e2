"""Durations and sizes, as people write them."""

import re
from typing import NamedTuple

# Longer than any real wait, and far below where timers and gRPC deadlines overflow.
MAX_DURATION = 365 * 86_400

_QUANTITY = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*([a-zA-Z]*)\s*")
_MILLISECONDS = {"": 1000, "ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
# What a signed 64-bit length holds; the comparison also refuses infinity.
_MAX_SIZE = 2**63 - 1


def parse_duration(text: object) -> float:
    """Return the seconds in "500ms", "30s", "2m" or a plain number; raise ValueError for anything else."""
    milliseconds = _quantity(text, _MILLISECONDS)
    if milliseconds is None:
        raise ValueError('not a duration; write "500ms", "30s", "2m", "1h" or a number of seconds')
    if not 0 < milliseconds <= MAX_DURATION * 1000:
        raise ValueError('a duration must be above zero and at most a year, such as "30s"')
    return milliseconds / 1000


def parse_size(text: object) -> int:
    """Return the bytes in "16MiB", "500KB" or a plain number; raise ValueError for anything else."""
    size = _quantity(text, _BYTES)
    if size is None:
        raise ValueError('not a size; write "500KB", "16MiB", "1GiB" or a number of bytes')
    if not 1 <= size <= _MAX_SIZE:
        raise ValueError('a size must be finite and at least one byte, such as "16MiB"')
    return round(size)


def _quantity(value: object, units: dict[str, int]) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value * units[""]
    if isinstance(value, str) and (match := _QUANTITY.fullmatch(value)) and match[2].lower() in units:
        return float(match[1]) * units[match[2].lower()]
    return None


class Rate(NamedTuple):
    calls: int
    unit: str

    @property
    def seconds(self) -> int:
        return _PERIODS[self.unit]

    def __str__(self) -> str:
        return f"{self.calls}/{self.unit}"


_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}


def parse_rate(value: object) -> Rate:
    found = re.fullmatch(rf" *([1-9][0-9]{{0,8}}) */ *({'|'.join(_PERIODS)}) *", str(value))
    if not found:
        raise ValueError('write a count for a second, minute, hour or day, such as "60/minute"')
    return Rate(int(found[1]), found[2])
