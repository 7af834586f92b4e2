"""Turns a request's address and credential into an identity, or refuses it."""

import hashlib
import hmac
import ipaddress
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from plugbridge.config import Config
from plugbridge.config.access import ADMIN_SCOPE, BASE_SCOPE, DEFAULT_TENANT, IpNetwork, JwtConfig
from plugbridge.core.call import Caller, View

if TYPE_CHECKING:
    from plugbridge.access.jwts import Issuer

# A caller's own ids go into every log line and span of the call. A UUID has 36 characters.
MAX_ID_LENGTH = 256
FORWARDING_HEADERS = (
    "forwarded",
    "x-real-ip",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "via",
)

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True, slots=True)
class Identity:
    tenant: str = DEFAULT_TENANT
    user: str = "anonymous"
    scopes: tuple[str, ...] = (BASE_SCOPE,)
    tenants: tuple[str, ...] = ()
    """The others that it may act for."""
    toolsets: tuple[str, ...] | None = None
    """Those that its token is confined to, if it is."""
    groups: frozenset[str] | None = None
    """Set if they confine it, to the toolsets that name one of them."""
    view: View | None = None
    """Set by the transport: the toolsets that it may use, or the one that the client chose."""
    unrestricted: bool = False
    expires: float = field(default=math.inf, compare=False)
    """A static token's `expires`."""
    issuer: JwtConfig | None = None
    """Set if it comes from a JWT."""
    user_name: str = field(default="", compare=False)

    def as_caller(self, correlation_id: str = "", **of_call: Any) -> Caller:
        """With no arguments, it is all that is known before there is a call."""
        return Caller(
            tenant=self.tenant,
            user=self.user,
            user_name=self.user_name,
            scopes=self.scopes,
            unrestricted=self.unrestricted,
            view=self.view,
            correlation_id=correlation_id,
            **of_call,
        )


ANONYMOUS = Identity()


@dataclass(eq=False)
class Refusal(Exception):
    status: int
    error: str
    """OAuth's name for it, where there is one."""
    reason: str
    """It quotes nothing of the request. With 401 or `insufficient_scope`, it must be safe for a header."""


def bad_token(reason: str) -> Refusal:
    return Refusal(401, "invalid_token", reason)


class Authenticator:
    def __init__(self, config: Config, admin_key: str, previous: "Authenticator | None" = None) -> None:
        """`admin_key` counts only with no [auth]. The keys that `previous` has fetched are kept."""
        self._admin_key = admin_key
        self._auth = auth = config.auth
        self._proxies = config.http.trusted_proxies
        self._tokens = {
            token.sha256.lower(): Identity(
                token.tenant,
                token.user,
                token.scopes,
                token.tenants,
                token.toolsets,
                expires=math.inf if token.expires is None else token.expires,
            )
            for token in (auth.tokens if auth else ())
        }
        self._issuer: Issuer | None = None
        if auth and auth.jwt:
            from plugbridge.access import jwts

            known = previous._issuer if previous else None
            self._issuer = known if known and known.config == auth.jwt else jwts.Issuer(auth.jwt)

    async def identify(self, peer: IpAddress | None, headers: Mapping[str, str]) -> Identity:
        """Headers have lower-case names, and repeated ones are joined by commas."""
        if "authorization" not in headers:
            identity = self._by_address(peer, headers)
        elif self._auth is None and self._is_admin_key(headers["authorization"]):
            identity = replace(
                self._by_address(peer, headers), user="admin", scopes=(BASE_SCOPE, ADMIN_SCOPE)
            )
        else:
            identity = await self._by_token(headers["authorization"])
        if (tenant := headers.get("x-tenant-id", identity.tenant)) == identity.tenant:
            return identity
        if tenant not in identity.tenants:
            raise Refusal(403, "forbidden", "X-Tenant-Id names a tenant that this caller may not act for")
        return replace(identity, tenant=tenant, tenants=(identity.tenant, *identity.tenants))

    def _is_admin_key(self, header: str) -> bool:
        return hmac.compare_digest(header.encode(), f"Bearer {self._admin_key}".encode())

    def _by_address(self, peer: IpAddress | None, headers: Mapping[str, str]) -> Identity:
        if self._auth is None:
            if peer and peer.is_loopback and not is_forwarded(headers):
                return ANONYMOUS
            raise Refusal(403, "forbidden", "with no [auth], only direct callers on loopback are served")
        if is_within(client_address(peer, headers, self._proxies), self._auth.allow_ips):
            return ANONYMOUS
        if self._tokens or self._issuer:
            raise Refusal(401, "", "a bearer token is needed")
        raise Refusal(403, "forbidden", "this address is not allowed")

    async def _by_token(self, header: str) -> Identity:
        scheme, _, token = header.strip().partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise bad_token("Authorization must hold one Bearer token")
        # The lookup's timing could reveal part of a hash, but that does not help to find a token.
        if identity := self._tokens.get(hashlib.sha256(token.encode()).hexdigest()):
            if time.time() >= identity.expires:
                raise bad_token("the token has expired")
            return identity
        if self._issuer is None:
            raise bad_token("the token is not valid")
        return await self._issuer.identify(token)


def is_forwarded(headers: Mapping[str, str]) -> bool:
    return not headers.keys().isdisjoint(FORWARDING_HEADERS)


def is_within(address: IpAddress | None, networks: Iterable[IpNetwork]) -> bool:
    return address is not None and any(address in network for network in networks)


def client_address(
    peer: IpAddress | None, headers: Mapping[str, str], proxies: Sequence[IpNetwork]
) -> IpAddress | None:
    """None if it cannot be known. Each trusted proxy vouches only for the entry that it appended."""
    if not is_forwarded(headers):
        return peer
    if not is_within(peer, proxies):
        return None
    for hop in reversed(headers.get("x-forwarded-for", "").split(",")):
        if not is_within(address := parse_address(hop.strip()), proxies):
            break
    return address


def parse_address(text: str) -> IpAddress | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped if isinstance(address, ipaddress.IPv6Address) else None) or address
