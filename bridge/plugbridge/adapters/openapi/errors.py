"""What a status of failure, or a lost connection, means for a call.

No code here is `internal` or `invalid_response`, which count toward the breaker. One user's request that
makes the service fail must not shut the others out.
"""

import socket
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import httpx2

from plugbridge.adapters.openapi import delays, reading
from plugbridge.adapters.openapi.client import MAX_REDIRECTS, Exchange
from plugbridge.adapters.openapi.complaints import MAX_CHARACTERS, complaint
from plugbridge.adapters.openapi.methods import READ_ONLY, REPEATABLE
from plugbridge_kit import CredentialRefused, ToolError

# An error's body only explains its status, so it is given little room and time.
MAX_BODY_BYTES = 32 * 1024
BODY_SECONDS = 2.0

# The statuses with which a service turns a request away, so that it has had no effect.
_REFUSALS = {
    **dict.fromkeys((400, 406, 411, 415, 416, 422), "invalid_argument"),
    401: "unauthenticated",
    **dict.fromkeys((403, 451), "permission_denied"),
    **dict.fromkeys((404, 410), "not_found"),
    **dict.fromkeys((405, 501), "unimplemented"),
    **dict.fromkeys((407, 421), "unavailable"),
    409: "conflict",
    **dict.fromkeys((412, 423, 428), "failed_precondition"),
    **dict.fromkeys((413, 414, 431), "too_large"),
    429: "rate_limited",
}
_CHECK_FIRST = "Check whether the call took effect before repeating it."
_NEVER_SENT = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.LocalProtocolError


def is_failure(response: httpx2.Response, exchange: Exchange) -> bool:
    """A redirect that was not followed is a result if it says where the answer is, as for a download."""
    if response.has_redirect_location:
        is_answered = exchange.method in READ_ONLY or response.status_code in (302, 303)
        return not is_answered or exchange.redirects == MAX_REDIRECTS
    return not 200 <= response.status_code < 400


async def status_error(
    response: httpx2.Response, exchange: Exchange, credentials: Sequence[str], hide: Callable[[str], str]
) -> ToolError:
    """`credentials` names the user's own that were sent."""
    status = response.status_code
    if status == 401 and credentials:
        # The contract has room for one name. The bridge knows which others were sent with it.
        return CredentialRefused(credentials[0], safe_to_repeat=not exchange.has_run)
    if response.has_redirect_location:
        return _redirected(response, exchange, hide)
    code = "rate_limited" if delays.is_rate_limited(response) else _REFUSALS.get(status)
    may_have_run = exchange.has_run or code is None
    # Even a 503 may be a proxy's, which lost the service after it had passed the request on.
    code = code or ("unavailable" if status >= 500 or status == 408 else "http_error")
    is_passing = code in ("unavailable", "rate_limited") and status != 407
    is_safe = not may_have_run or _is_repeatable(exchange)
    said = f"{_lead(exchange)} answered HTTP {status}. {await _words(response, hide)}"
    suggestion = "" if is_safe else _CHECK_FIRST
    if status == 401 and is_safe:
        suggestion = "The bridge's operator must check the credential in `headers`."
    return ToolError(
        said.strip(),
        code=code,
        retryable=is_passing and is_safe,
        may_have_run=may_have_run,
        suggestion=suggestion,
        retry_after=delays.retry_after(response),
        details={"http_status": status},
    )


def connection_error(error: httpx2.RequestError, exchange: Exchange) -> ToolError:
    if isinstance(error, _NEVER_SENT) and not exchange.has_run:
        return ToolError(
            f"The service cannot be reached: {why_unreachable(error)}. Nothing was sent.",
            code="unavailable",
            retryable=not isinstance(error, httpx2.LocalProtocolError),
            may_have_run=False,
        )
    is_safe = _is_repeatable(exchange)
    return ToolError(
        f"The service's answer did not arrive: {why_unreachable(error)}.",
        code="unavailable",
        retryable=is_safe,
        suggestion="" if is_safe else _CHECK_FIRST,
    )


def why_unreachable(error: httpx2.RequestError) -> str:
    """In our own words, since the library's may quote the address or a header."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its certificate is not trusted, has expired or is for another name; check `tls`"
        if isinstance(cause, ssl.SSLError) and cause.reason:
            return f"TLS failed with {cause.reason}; check the URL's scheme, and `tls`"
        if isinstance(cause, socket.gaierror):
            return "its host's name was not found"
        cause = cause.__cause__ or cause.__context__
    reasons: dict[type[Exception], str] = {
        httpx2.ConnectTimeout: "connecting timed out",
        httpx2.ConnectError: "no connection could be made",
        httpx2.ProxyError: "the proxy refused to connect to it",
        httpx2.LocalProtocolError: "a header or a credential has characters that HTTP does not allow",
        httpx2.DecodingError: "its compressed body is corrupt",
    }
    return reasons.get(type(error), "the connection was lost, or did not carry HTTP")


def _is_repeatable(exchange: Exchange) -> bool:
    """After a write has run, the method is that of the request for its outcome."""
    return exchange.method in REPEATABLE and not exchange.has_run


def _lead(exchange: Exchange) -> str:
    if exchange.has_run:
        return "The service took the request and redirected to its outcome, where it"
    return "The service"


async def _words(response: httpx2.Response, hide: Callable[[str], str]) -> str:
    words = ""
    # A body that cannot be read must not cost the error its code.
    with suppress(httpx2.RequestError):
        received = await reading.read(response, MAX_BODY_BYTES, BODY_SECONDS)
        words = complaint(received.data[:MAX_BODY_BYTES], response, hide)
    # RFC 6750 has the reason here, such as the scope that is missing.
    challenge = response.headers.get("www-authenticate", "")
    return f"{words} {hide(challenge)[:MAX_CHARACTERS]}".strip() if "error" in challenge else words


def _redirected(response: httpx2.Response, exchange: Exchange, hide: Callable[[str], str]) -> ToolError:
    location = hide(response.headers["location"])[:MAX_CHARACTERS]
    details: dict[str, Any] = {"http_status": response.status_code, "location": location}
    why = f"after {MAX_REDIRECTS} others" if exchange.redirects == MAX_REDIRECTS else "for this request"
    return ToolError(
        f"{_lead(exchange)} redirected to {location}, which is not followed {why}.",
        code="redirected",
        may_have_run=exchange.has_run or response.status_code in (302, 303),
        details=details,
    )
