"""How long a service asks its caller to wait."""

import email.utils
import re
import time
from contextlib import suppress
from datetime import UTC, datetime

import httpx2

# A longer wait is more likely a mistake than a quota.
MAX_SECONDS = 31 * 24 * 3600.0
# A reset is a moment from this number on, and a moment in milliseconds from 1,000 times it.
_EPOCH_SECONDS = 10**9

_PREFIXES = "x-ratelimit", "ratelimit", "x-rate-limit"
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?")
# In the IETF's drafts of the RateLimit header.
_RESET_FIELD = re.compile(r"[;,]\s*(?:t|reset)=([0-9]{1,20})")


def is_rate_limited(response: httpx2.Response) -> bool:
    """GitHub and others say so with a 403."""
    if response.status_code != 403:
        return response.status_code == 429
    return "retry-after" in response.headers or "0" in _values(response, "remaining")


def retry_after(response: httpx2.Response) -> float | None:
    said = [response.headers.get("retry-after", "")]
    # Services send the reset with every response.
    if is_rate_limited(response):
        said += _values(response, "reset-after") + _values(response, "reset")
        said += _RESET_FIELD.findall(response.headers.get("ratelimit", ""))
    # By the service's own clock, which may differ from ours.
    now = _moment(response.headers.get("date", "")) or time.time()
    for text in said:
        if (seconds := _seconds(text, now)) is not None:
            return min(max(seconds, 0), MAX_SECONDS)
    return None


def _values(response: httpx2.Response, suffix: str) -> list[str]:
    return [response.headers.get(f"{prefix}-{suffix}", "") for prefix in _PREFIXES]


def _seconds(text: str, now: float) -> float | None:
    if not _NUMBER.fullmatch(text):
        moment = _moment(text)
        return None if moment is None else moment - now
    number = float(text)
    if number >= 1000 * _EPOCH_SECONDS:
        number /= 1000
    return number - now if number >= _EPOCH_SECONDS else number


def _moment(text: str) -> float | None:
    for parse in (email.utils.parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
