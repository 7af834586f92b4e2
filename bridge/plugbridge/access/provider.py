"""Gets a person's access token from the identity provider, as their MCP client would.

The MCP SDK speaks OAuth. Its client is slow to import, so this is imported when someone first signs in.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client import oauth as sdk

from plugbridge.config.access import JwtConfig
from plugbridge.config.address import is_loopback
from plugbridge.config.units import Rate
from plugbridge.core.errors import CallError
from plugbridge.state.windows import LocalWindows
from plugbridge.telemetry.log import log
from plugbridge_kit._common.logfmt import one_line

# Someone is waiting, and the console gives up after ten seconds.
DISCOVERY_TIMEOUT = 8.0
# Anyone can begin a sign-in, which must not make a request to the provider each time.
DISCOVERY_SECONDS = 300.0
# Nor while the provider is down. A person who tries again takes about this long.
RETRY_SECONDS = 2.0
# Anyone can also claim to have come back from the provider, which the bridge can only check by asking it.
MAX_RETURNS = Rate(20, "second")
# As much of a provider's own words as a visitor is shown.
MAX_QUOTED_CHARACTERS = 300

_UNUSABLE = "The identity provider cannot be used now. The bridge's log says why."
_discovered: dict[str, tuple[sdk.AuthorizationServerMetadata | None, float]] = {}
_returns = LocalWindows()


class Attempt(NamedTuple):
    """The secrets of one sign-in. Only its browser keeps them, so no other can finish it."""

    state: str
    verifier: str


class Provider:
    """Its methods raise CallError."""

    def __init__(self, config: JwtConfig, resource: str, scopes: Sequence[str], redirect_uri: str) -> None:
        assert config.client_id
        self._issuer = config.issuer
        self._resource = resource
        # Providers refuse a request with no scope at all.
        self._scopes = tuple(scopes) or ("openid",)
        self._redirect_uri = redirect_uri
        self._client = sdk.RegisteredClient(
            issuer=config.issuer, client_id=config.client_id, client_secret=config.client_secret
        )
        settings = sdk.ServerSettings(
            client=self._client,
            redirect_uri=redirect_uri,
            # There is one provider, so none can be sent another's code.
            allow_fixed_redirect_uri=True,
            # Entra ID and Cognito have it, and do not say so.
            assume_pkce_support=True,
        )
        self._context = sdk.StepContext(server_url=resource, settings=settings)

    async def begin(self) -> tuple[str, Attempt]:
        """The URL to send the browser to."""
        with _explaining():
            pending = await self._start()
        return pending.url, Attempt(pending.state, pending.code_verifier)

    async def finish(self, attempt: Attempt, query: str) -> str:
        """`query` is what the browser came back with. The token has yet to be checked."""
        if await _returns.take([(self._issuer, MAX_RETURNS)]):
            raise CallError("unavailable", "Too many people are signing in. Try again in a few seconds.")
        with _explaining():
            secrets = {"state": attempt.state, "code_verifier": attempt.verifier}
            pending = (await self._start()).model_copy(update=secrets)
            callback_url = f"{self._redirect_uri}?{query}"
            tokens = await sdk.OAuthSteps().finish_authorization(self._context, pending, callback_url)
        return tokens.access_token

    async def _start(self) -> sdk.PendingAuthorization:
        discovery = sdk.Discovery(authorization_server=await _discover(self._issuer), resource=self._resource)
        return await sdk.OAuthSteps().start_authorization(
            self._context, discovery, self._client, self._scopes
        )


async def _discover(issuer: str) -> sdk.AuthorizationServerMetadata:
    """The SDK's own discovery begins at an MCP server, which here would be the bridge itself."""
    known, until = _discovered.get(issuer, (None, -math.inf))
    if time.monotonic() < until:
        if known is None:
            raise CallError("unavailable", _UNUSABLE)
        return known
    url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    try:
        with anyio.fail_after(DISCOVERY_TIMEOUT):
            async with httpx2.AsyncClient(timeout=None) as client:
                response = (await client.get(url)).raise_for_status()
        metadata = sdk.AuthorizationServerMetadata.model_validate_json(response.content)
        if metadata.issuer != issuer:
            raise ValueError(f"it names the issuer {metadata.issuer!r}, unlike auth.jwt.issuer")
        if not (_is_safe(metadata.token_endpoint) and _is_safe(metadata.authorization_endpoint or "")):
            raise ValueError("its endpoints must begin with https://")
    except (httpx2.HTTPError, TimeoutError, ValueError) as error:
        _discovered[issuer] = None, time.monotonic() + RETRY_SECONDS
        raise _unusable(f"{url}: {str(error) or type(error).__name__}") from None
    _discovered[issuer] = metadata, time.monotonic() + DISCOVERY_SECONDS
    return metadata


def _is_safe(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except sdk.AuthorizationFailedError as error:
        said = f" The provider said: {error.description[:MAX_QUOTED_CHARACTERS]}" if error.description else ""
        raise CallError("invalid_argument", f"You are not signed in. {error}.{said}") from None
    except sdk.OAuthError as error:
        raise _unusable(str(error)) from None


def _unusable(reason: str) -> CallError:
    log.warning("cannot sign in at the identity provider: %s", one_line(reason))
    return CallError("unavailable", _UNUSABLE)
