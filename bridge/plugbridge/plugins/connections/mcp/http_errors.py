"""What an HTTP status of failure means for a call, and for a start."""

import email.utils
import re
import time
from contextlib import suppress
from datetime import UTC

from msgspec import Raw, Struct
from msgspec.json import decode

from plugbridge.core.call import Call
from plugbridge.core.errors import CHECK_FIRST, CallError, RefusedCredential
from plugbridge.plugins.connections.mcp.exchange import INVALID_REQUEST, METHOD_NOT_FOUND, NULL, RpcError
from plugbridge.plugins.runners import Refusal

# A longer Retry-After is more likely a mistake than a quota.
MAX_RETRY_AFTER = 31 * 24 * 3600.0

# The statuses with which a server turns a request away before it runs: the error's code, and what to say.
_REFUSALS = {
    401: ("unauthenticated", "; check the credential in `headers`"),
    403: ("permission_denied", "; check what the credential in `headers` may do"),
    413: ("too_large", ", since the request is too large for it"),
    429: ("rate_limited", ", since it has had too many requests"),
}
_MORE_SCOPE = (
    "Tell the user to connect a credential that has it. "
    "For OAuth, the bridge's operator must first add it to `scopes`."
)
# In WWW-Authenticate, as RFC 6750 has them. A longer list of scopes is not quoted.
_LACKS_SCOPE = re.compile(r'(?i)\berror\s*=\s*"?insufficient_scope\b')
_SCOPE = re.compile(r'(?i)(?:^|[\s,])scope\s*=\s*(?:"([ !#-~]{1,400})"|([\w.:/-]{1,400}))', re.ASCII)


class _Error(Struct):
    code: int
    message: str
    data: Raw = NULL


class _Body(Struct):
    error: _Error
    id: int | str | None = None


class HttpError(RpcError):
    """A response with a status of failure. Its body may hold a JSON-RPC error, whose code it then has."""

    def __init__(
        self,
        status: int,
        retry_after: str = "",
        body: bytes = b"",
        *,
        challenge: str = "",
        credentials: tuple[str, ...] = (),
    ) -> None:
        """`credentials` names the users' credentials that the plugin's headers take."""
        self.status = status
        self.retry_after = _seconds(retry_after)
        self._credentials = credentials
        self._lacks_scope = status == 403 and bool(_LACKS_SCOPE.search(challenge))
        named = _SCOPE.search(challenge) if self._lacks_scope else None
        self._scope = (named[1] or named[2]) if named else ""
        self.reason = f"answered HTTP {status}{self._explanation()}"
        """To follow the plugin's name in a sentence."""
        self.words = ""
        """The message of the JSON-RPC error."""
        self.names_request = False
        try:
            said = decode(body, type=_Body)
        except (ValueError, RecursionError):
            code = METHOD_NOT_FOUND if status == 404 else INVALID_REQUEST
            super().__init__(code, f"The MCP server {self.reason}.")
        else:
            super().__init__(said.error.code, said.error.message, said.error.data)
            self.words, self.names_request = said.error.message, said.id is not None

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status in (408, 429) or self.status >= 500

    @property
    def is_about_credentials(self) -> bool:
        """Whether a user's own credential was missing, or did not do."""
        return bool(self._credentials) and self.status in (401, 403)

    def for_start(self) -> Refusal | None:
        if self.status not in _REFUSALS and not self.is_passing:
            return None
        code = _REFUSALS[self.status][0] if self.status in _REFUSALS else "unavailable"
        details, is_about = {"http_status": self.status}, self.is_about_credentials
        return Refusal(code, self.is_passing, self.retry_after, details, is_about_credentials=is_about)

    def for_call(self, call: Call) -> CallError | None:
        """None if the status adds nothing to the JSON-RPC error. No error from here is a breaker's fault."""
        message = f"Plugin {call.target.plugin} {self.reason}. {self.words}".strip()
        details = {"http_status": self.status, **({"scope": self._scope} if self._scope else {})}
        if self.status in _REFUSALS:
            has_run = call.resume is not None  # In an earlier round.
            is_refused = self.status == 401 and self.is_about_credentials
            return CallError(
                _REFUSALS[self.status][0],
                message,
                retryable=self.is_passing and (call.safe_to_repeat or not has_run),
                may_have_run=has_run,
                source="plugin",
                suggestion=_MORE_SCOPE if self._lacks_scope and self._credentials else "",
                retry_after=self.retry_after,
                details=details,
                refused=RefusedCredential(self._credentials, not has_run) if is_refused else None,
            )
        # Some servers send every error of a handler with the status 500.
        if not self.is_passing or (self.status == 500 and self.names_request):
            return None
        # Even a 503 may be a proxy's, which lost the server after it had passed the request on.
        return CallError(
            "unavailable",
            message,
            retryable=call.safe_to_repeat,
            may_have_run=True,
            suggestion="" if call.safe_to_repeat else CHECK_FIRST,
            retry_after=self.retry_after,
            details=details,
        )

    def _explanation(self) -> str:
        names = " or ".join(self._credentials)
        whose = f"the user's credential {names}" if names else "the credential in `headers`"
        if self._lacks_scope:
            return f", since {whose} lacks {f'the scope {self._scope}' if self._scope else 'a scope'}"
        if self.is_about_credentials:
            return (
                f", since it wants a valid credential {names}"
                if self.status == 401
                else f"; check what {whose} may do"
            )
        return _REFUSALS[self.status][1] if self.status in _REFUSALS else ""


def _seconds(retry_after: str) -> float | None:
    """Reads a number of seconds or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.replace(".", "", 1).isdecimal():
            seconds = float(retry_after)
        else:
            moment = email.utils.parsedate_to_datetime(retry_after)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
        return min(max(seconds, 0), MAX_RETRY_AFTER)
    return None
