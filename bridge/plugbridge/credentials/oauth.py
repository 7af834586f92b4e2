"""Credentials that users get by OAuth. The MCP SDK speaks it, and refreshes under a lock in the store."""

import hashlib
import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from mcp.client import oauth as sdk

from plugbridge.config.credentials import OAuthConfig, ServerCredential
from plugbridge.core.errors import CallError
from plugbridge.core.shares import User
from plugbridge.credentials.sources import Source, Status, Token
from plugbridge.credentials.store import FOREVER, SealedStore, Slot, slot_of
from plugbridge.telemetry.log import log
from plugbridge_kit._common.logfmt import one_line
from plugbridge_kit._common.redaction import without_credentials

# As much of a provider's own words as a user is shown.
MAX_QUOTED_CHARACTERS = 300
# The SDK repeats a failure to every call until it tries again. The log repeats it no sooner than this.
REPORT_INTERVAL = 60.0

_STATUSES: dict[str, Status] = {"authorized": "connected", "expired": "expired", "not_authorized": "missing"}
# The SDK does not say whose unfinished sign-in it stores, and each user has only so much room.
_signing_in = ContextVar[User]("signing_in", default=("", ""))


class _OAuth(Source):
    has_provider = True

    def __init__(
        self,
        name: str,
        url: str,
        client_secret: str | None,
        store: SealedStore,
        sign_ins: SealedStore,
        key_purpose: str,
    ) -> None:
        """The tokens belong to `url`. If that changes, users connect again."""
        super().__init__(name, store, key_purpose)
        self._url = url
        self._client_secret = client_secret
        self._sign_ins = sign_ins
        self._reported, self._reported_at = "", 0.0
        self._app = sdk.OAuthApp("plugbridge", store=self, server_settings=self._settings)

    async def _settings(self, context: sdk.AuthContext) -> sdk.ServerSettings:
        raise NotImplementedError

    def _redirect_uri(self, page_url: str) -> str:
        """Each credential has its own, so one provider cannot be sent another's code."""
        return f"{page_url}/callback"

    async def token(self, user: User, rejected: str | None = None) -> Token | None:
        if pasted := await super().token(user, rejected):
            return pasted
        auth = self._auth(user)
        with self._explaining():
            try:
                await auth.get_access_token(rejected_token=rejected)
            except sdk.AuthorizationRequiredError as error:
                if error.error_code:  # GitHub and Slack refuse a wrong client secret in the same way.
                    self._report(f"tenant {user[0]}'s user {user[1]} must connect again: {error}")
                return None
            except sdk.OAuthError as error:
                if error.reason == "too_many_authorizations":  # That guards against loops with no person.
                    return None
                raise
            tokens = await auth.get_tokens()
        return Token(tokens.access_token, tokens.expires_at or math.inf) if tokens else None

    async def status(self, user: User) -> Status:
        if await self._key(user):
            return "connected"
        with self._explaining():
            return _STATUSES[(await self._auth(user).status()).state]

    async def begin(self, user: User, browser: str, page_url: str) -> str:
        _signing_in.set(user)
        with self._explaining():
            request = await self._auth(user).start_authorization(
                session_id=browser, redirect_uri=self._redirect_uri(page_url)
            )
        return request.url

    async def finish(self, user: User, browser: str, callback_url: str) -> None:
        _signing_in.set(user)
        with self._explaining():
            try:
                await self._auth(user).finish_authorization(callback_url, session_id=browser)
            except sdk.AuthorizationFailedError as error:
                raise self._not_signed_in(error, callback_url) from None

    def _not_signed_in(self, error: sdk.AuthorizationFailedError, callback_url: str) -> CallError:
        if error.response is not None:  # The provider would not trade the code: seldom the user's fault.
            self._report(str(error))
        # A provider may quote what it was sent.
        sent = [self._client_secret, dict(parse_qsl(urlsplit(callback_url).query)).get("code")]
        said = without_credentials(error.description or "", filter(None, sent))[:MAX_QUOTED_CHARACTERS]
        return CallError("invalid_argument", f"{error}.{said and f' The provider said: {said}'}")

    def _report(self, failure: str) -> None:
        if failure != self._reported or time.monotonic() > self._reported_at + REPORT_INTERVAL:
            self._reported, self._reported_at = failure, time.monotonic()
            log.warning("OAuth failed for the credential %s: %s", self._name, one_line(failure))

    def _auth(self, user: User) -> sdk.UserAuth:
        return self._app.auth(self._url, user_id=json.dumps(user), account=self._name)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sdk.PreRegistrationRequiredError as error:
            raise CallError(
                "unavailable",
                f"{error.issuer} does not let the bridge register itself. The operator must register it, "
                f'and set oauth = {{ client_id = "..." }} under [plugins.{self._name}].',
            ) from None
        except sdk.OAuthError as error:
            if isinstance(error.__cause__, CallError):
                raise error.__cause__ from None
            if error.reason == "insecure_server_url":
                raise CallError(
                    "unavailable",
                    "OAuth needs https, unless the bridge is on loopback. "
                    "The operator must serve it so, and set [http] public_url.",
                ) from None
            self._report(str(error))
            is_passing = isinstance(error, sdk.OAuthUnavailableError)
            raise CallError(
                "unavailable",
                f"The provider of the credential {self._name} cannot be used: {error}.",
                retryable=is_passing,
                retry_after=error.retry_after,
                suggestion="Try again later." if is_passing else "Tell the bridge's operator.",
            ) from None

    # The next two make this the SDK's OAuthStore.

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        store, slot = self._place(key)
        return await store.get(slot)

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        store, slot = self._place(key)
        return await store.compare_and_set(slot, expected, value, ttl or FOREVER)

    def _place(self, key: sdk.StoreKey) -> tuple[SealedStore, Slot]:
        user = tuple(json.loads(key.context.user_id)) if key.context else _signing_in.get()
        if key.kind == "tokens":
            return self._store, slot_of(user, self._name, f"oauth {self._url}")
        id = hashlib.sha256(f"{self._name} {key}".encode()).hexdigest()
        return self._sign_ins, Slot(id, key.kind, user, self._name)


class ProviderOAuth(_OAuth):
    """`[credentials.<name>.oauth]`: a provider whose endpoints the operator has given."""

    def __init__(self, name: str, config: OAuthConfig, store: SealedStore, sign_ins: SealedStore) -> None:
        super().__init__(name, config.token_url, config.client_secret, store, sign_ins, "key")
        self._config = config

    async def _settings(self, context: sdk.AuthContext) -> sdk.ServerSettings:
        config = self._config
        issuer = urlsplit(config.token_url)._replace(path="", query="", fragment="").geturl()
        endpoints = sdk.AuthorizationServerMetadata(
            issuer=issuer,
            authorization_endpoint=config.authorization_url,
            token_endpoint=config.token_url,
            code_challenge_methods_supported=("S256",),
        )
        return sdk.ServerSettings(
            client=sdk.RegisteredClient(
                issuer=issuer,
                client_id=config.client_id,
                client_secret=config.client_secret,
                metadata=endpoints,
            ),
            scopes=config.scopes,
            allow_fixed_redirect_uri=True,
            # The token is not for an MCP server.
            authorization_params={"resource": None},
            token_params={"resource": None},
        )

    async def finish(self, user: User, browser: str, callback_url: str) -> None:
        """The operator names no issuer to compare `iss` with. The callback's own path does that job."""
        parts = urlsplit(callback_url)
        query = [pair for pair in parse_qsl(parts.query, keep_blank_values=True) if pair[0] != "iss"]
        await super().finish(user, browser, parts._replace(query=urlencode(query)).geturl())


class ServerOAuth(_OAuth):
    """An MCP server's `oauth`: the server names its provider, which may let the bridge register itself."""

    def __init__(
        self, name: str, config: ServerCredential, store: SealedStore, sign_ins: SealedStore
    ) -> None:
        super().__init__(name, config.url, config.oauth.client_secret, store, sign_ins, f"key {config.url}")
        self._config = config
        self._issuer = config.oauth.issuer
        """Where the bridge has its client. If the operator did not say, a sign-in finds out."""

    async def begin(self, user: User, browser: str, page_url: str) -> str:
        await self._find_issuer()
        return await super().begin(user, browser, page_url)

    async def finish(self, user: User, browser: str, callback_url: str) -> None:
        await self._find_issuer()
        await super().finish(user, browser, callback_url)

    async def revoke(self, user: User) -> None:
        with self._explaining():
            await self._auth(user).delete_tokens()

    async def _find_issuer(self) -> None:
        if self._config.oauth.client_id and self._issuer is None:
            step = sdk.StepContext(server_url=self._url, settings=self._settings_at(None))
            with self._explaining():
                self._issuer = (await sdk.OAuthSteps().discover(step)).authorization_server.issuer

    def _redirect_uri(self, page_url: str) -> str:
        """A server may name another provider at any time, unless the bridge has a client at just one."""
        uri = super()._redirect_uri(page_url)
        return uri if self._config.oauth.client_id else f"{uri}/{{issuer_hash}}"

    async def _settings(self, context: sdk.AuthContext) -> sdk.ServerSettings:
        """Stored tokens name their own issuer, so using them does not depend on the server being up."""
        if self._issuer or self._config.oauth.client_id is None:
            return self._settings_at(self._issuer)
        reader = sdk.OAuthApp("plugbridge", store=self)
        tokens = await reader.auth(self._url, user_id=context.user_id, account=context.account).get_tokens()
        return self._settings_at(tokens.authorization_server.issuer if tokens else None)

    def _settings_at(self, issuer: str | None) -> sdk.ServerSettings:
        oauth, client = self._config.oauth, None
        if oauth.client_id and issuer:
            client = sdk.RegisteredClient(
                issuer=issuer, client_id=oauth.client_id, client_secret=oauth.client_secret
            )
        return sdk.ServerSettings(
            client=client,
            issuer=oauth.issuer,
            scopes=oauth.scopes,
            allow_fixed_redirect_uri=client is not None,
            allow_insecure_http=self._config.insecure,
        )
