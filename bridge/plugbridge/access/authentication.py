"""Turns a request's address and credential into an identity, or refuses it."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from plugbridge.access.addresses import client_address, is_forwarded, is_within
from plugbridge.config import Config
from plugbridge.config.access import BASE_SCOPE, DEFAULT_TENANT, JwtConfig
from plugbridge_kit._jwt import BadToken, KeysUnavailable, Verifier


@dataclass(frozen=True, slots=True)
class Identity:
    tenant: str = DEFAULT_TENANT
    user: str = "anonymous"
    scopes: tuple[str, ...] = (BASE_SCOPE,)
    tenants: tuple[str, ...] = ()
    """The others that it may act for."""


@dataclass(eq=False)
class Refusal(Exception):
    status: int
    error: str
    """OAuth's name for it, where there is one."""
    reason: str
    """Fixed text, safe for a header and a log."""


class Authenticator:
    def __init__(self, config: Config, previous: "Authenticator | None" = None) -> None:
        """It keeps the keys that `previous` has fetched, if they still apply."""
        self._auth = auth = config.auth
        self._proxies = config.http.trusted_proxies
        self._tokens = {token.sha256.lower(): token for token in auth.tokens} if auth else {}
        self._jwt: JwtConfig | None = auth.jwt if auth else None
        self._verifier: Verifier | None = None
        if previous and previous._jwt == self._jwt:
            self._verifier = previous._verifier
        elif jwt := self._jwt:
            self._verifier = Verifier(jwt.jwks_url, jwt.issuer, jwt.audience)

    async def identify(self, peer: str, headers: Mapping[str, str]) -> Identity:
        """Headers have lower-case names, and repeated ones are joined by commas."""
        if "authorization" in headers:
            identity = await self._by_token(headers["authorization"])
        else:
            identity = self._by_address(peer, headers)
        if BASE_SCOPE not in identity.scopes:
            raise Refusal(403, "insufficient_scope", f"the token lacks the scope {BASE_SCOPE}")
        if (tenant := headers.get("x-tenant-id", identity.tenant)) == identity.tenant:
            return identity
        if tenant not in identity.tenants:
            raise Refusal(403, "forbidden", "X-Tenant-Id names a tenant that this caller may not act for")
        return Identity(tenant, identity.user, identity.scopes, (identity.tenant, *identity.tenants))

    def _by_address(self, peer: str, headers: Mapping[str, str]) -> Identity:
        address = client_address(peer, headers, self._proxies)
        if self._auth is None:
            if address and address.is_loopback and not is_forwarded(headers):
                return Identity()
            raise Refusal(403, "forbidden", "with no [auth], only direct callers on loopback are served")
        if is_within(address, self._auth.allow_ips):
            return Identity()
        if self._tokens or self._jwt:
            raise Refusal(401, "", "a bearer token is needed")
        raise Refusal(403, "forbidden", "this address is not allowed")

    async def _by_token(self, header: str) -> Identity:
        scheme, _, token = header.strip().partition(" ")
        token = token.strip()
        try:
            if scheme.lower() != "bearer" or not token:
                raise BadToken("Authorization must hold one Bearer token")
            # The lookup's timing can tell only of a hash, which leads to no token.
            if known := self._tokens.get(hashlib.sha256(token.encode()).hexdigest()):
                if known.expires is not None and time.time() >= known.expires:
                    raise BadToken("the token has expired")
                return Identity(known.tenant, known.user, known.scopes, known.tenants)
            if self._verifier is None or self._jwt is None:
                raise BadToken("the token is not valid")
            return _from_claims(await self._verifier.claims(token), self._jwt)
        except BadToken as error:
            raise Refusal(401, "invalid_token", str(error)) from None
        except KeysUnavailable as error:
            raise Refusal(503, "temporarily_unavailable", str(error)) from None


def _from_claims(claims: dict[str, Any], config: JwtConfig) -> Identity:
    tenants = claims.get(config.tenant_claim) if config.tenant_claim else DEFAULT_TENANT
    tenants = [
        str(each) if type(each) is int else each
        for each in (tenants if isinstance(tenants, list) else [tenants])
    ]
    if not tenants or not all(map(_is_name, tenants)):
        raise BadToken("the token names no tenant")
    if not _is_name(claims["sub"]):
        raise BadToken("the token names no user")
    granted = claims.get("scope") or claims.get("scp") or ()
    scopes = granted.split() if isinstance(granted, str) else granted if isinstance(granted, list) else ()
    words = (scope for scope in scopes if _is_name(scope) and " " not in scope)
    return Identity(tenants[0], claims["sub"], tuple(words), tuple(tenants[1:]))


def _is_name(value: object) -> bool:
    return isinstance(value, str) and value != "" and value.isprintable()
