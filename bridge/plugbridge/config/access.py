"""The tables that say who may call, how often, and how the bridge proves itself to plugins."""

import datetime
import ipaddress
import re
import unicodedata
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Struct

from .address import is_loopback
from .fields import Check, File, KeyRuleError, Parse, SecretFile, matching, must, not_empty
from .units import Rate, parse_rate

# Every caller over HTTP needs it, unless `required_scope` names another for JWTs.
BASE_SCOPE = "mcp"
# For approvals and the console. It is never advertised to clients.
ADMIN_SCOPE = "plugbridge:admin"
# For a monitoring system, which must see all of /status and /metrics.
METRICS_SCOPE = "plugbridge:metrics"
DEFAULT_TENANT = "default"
# RFC 6749's scope-token, which can go into a header as it is.
SCOPE = r"[!#-\[\]-~]+"

IpNetwork = ipaddress.IPv4Network | ipaddress.IPv6Network


def _network(value: object) -> IpNetwork:
    try:
        return ipaddress.ip_network(value if isinstance(value, str) else "")
    except ValueError:
        raise ValueError('write an address or a network, such as "192.0.2.7" or "192.0.2.0/24"') from None


def _moment(value: object) -> float:
    try:
        moment = datetime.datetime.fromisoformat(str(value) if isinstance(value, str | datetime.date) else "")
    except ValueError:
        raise ValueError("write a date or a moment, such as 2030-01-31 or 2030-01-31T12:00:00Z") from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _url(text: str, _folder: Path) -> str:
    parts = urlsplit(text)
    if not re.fullmatch(SCOPE, text) or not parts.hostname or parts.port == 0:
        raise ValueError('write a URL in ASCII, such as "https://mcp.example.com/mcp"')
    if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(parts.hostname)):
        raise ValueError("the URL must begin with https://, unless it is on loopback")
    return text


def _contents(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None


def _private_key(file: Path, _folder: Path) -> bytes:
    """The key itself is kept, so that a reload sees a new one under the same name."""
    from .keys import load_signing_key

    load_signing_key(pem := _contents(file))
    return pem


def _folded(name: str) -> str:
    """An id as people type it. If that makes two ids alike, blocking both is the safer mistake."""
    return unicodedata.normalize("NFC", name).strip().casefold()


Network = Annotated[IpNetwork, Parse(_network)]
Url = Annotated[str, Check(_url)]
Scope = Annotated[str, matching(SCOPE, "a scope is one word of ASCII, with no quotes or backslashes")]
ScopeOrEmpty = Annotated[
    str, matching(f"({SCOPE})?", 'write one word of ASCII, with no quotes or backslashes, or "" for none')
]
Name = Annotated[str, matching(r"[^\x00-\x1f\x7f\ud800-\udfff]+", "must be some printable text")]
BlockedUser = Annotated[
    Name, must(_folded, 'write a user\'s id, or "tenant/id"'), Check(lambda name, _folder: _folded(name))
]
ClientSecret = Annotated[str, matching("[ -~]+", "must be one line of ASCII, and not empty", secret=True)]
SigningKey = Annotated[SecretFile, Check(_private_key)]
_IS_PEM = must(lambda file: b"-----BEGIN" in _contents(file), "the file is not PEM; convert it with openssl")
PemFile = Annotated[File, _IS_PEM]
_HASH_FIX = "must be the token's hash in 64 hex digits; see plugbridge token new"


class RateLimit(Struct, frozen=True, kw_only=True):
    per_tenant: Annotated[Rate, Parse(parse_rate)] | None = None
    per_user: Annotated[Rate, Parse(parse_rate)] | None = None


class TokenConfig(Struct, frozen=True, kw_only=True):
    """One of `[auth] tokens`."""

    # Secret, since the token itself may have been pasted here.
    sha256: Annotated[str, matching("[0-9a-fA-F]{64}", _HASH_FIX, secret=True)]
    user: Name
    tenant: Name = DEFAULT_TENANT
    tenants: tuple[Name, ...] = ()
    scopes: tuple[Scope, ...] = (BASE_SCOPE,)
    toolsets: tuple[Name, ...] | None = None
    expires: Annotated[float, Parse(_moment)] | None = None


class JwtConfig(Struct, frozen=True, kw_only=True):
    """`[auth.jwt]`."""

    issuer: Name
    audience: Name
    jwks_url: Url
    tenant_claim: Name | None = None
    toolsets_claim: Name | None = None
    groups_claim: Name | None = None
    name_claim: Name | None = None
    audience_claim: Name = "aud"
    required_scope: ScopeOrEmpty = BASE_SCOPE
    scope_claims: tuple[Name, ...] = ("scope", "scp")
    scope_prefix: ScopeOrEmpty = ""
    client_id: Name | None = None
    client_secret: ClientSecret | None = None

    def __post_init__(self) -> None:
        if self.client_secret and not self.client_id:
            raise KeyRuleError("client_secret", "needs client_id beside it")
        if self.client_id:
            try:
                _url(self.issuer, Path())
            except ValueError:
                message = "with client_id, it must be the provider's URL, and begin with https://"
                raise KeyRuleError("issuer", message) from None
        if self.required_scope and not self.scope_claims:
            raise KeyRuleError(
                "scope_claims",
                'the list is empty, so no token has required_scope; name a claim, such as "scope"',
            )
        if self.scope_prefix and self.required_scope.startswith(self.scope_prefix):
            raise KeyRuleError(
                "required_scope",
                "begins with scope_prefix, which the bridge adds; write it without the prefix",
            )


class AuthConfig(Struct, frozen=True, kw_only=True):
    """`[auth]`. An empty one lets nobody in."""

    allow_ips: tuple[Network, ...] = ()
    tokens: tuple[TokenConfig, ...] = ()
    jwt: JwtConfig | None = None
    blocked_users: tuple[BlockedUser, ...] = ()

    def __post_init__(self) -> None:
        if len({token.sha256.lower() for token in self.tokens}) < len(self.tokens):
            raise KeyRuleError("tokens", "two have the same sha256; remove one")

    def blocks(self, tenant: str, user: str) -> bool:
        """An id alone is blocked in every tenant. "tenant/id" is how the log writes one tenant's user."""
        blocked = self.blocked_users
        return bool(blocked) and (_folded(user) in blocked or _folded(f"{tenant}/{user}") in blocked)


class IdentityConfig(Struct, frozen=True, kw_only=True):
    """`[identity]`. After `load`, `signing_key` holds PEM text."""

    issuer: Name
    signing_key: SigningKey | Annotated[tuple[SigningKey, ...], not_empty("give at least one file")]

    @property
    def keys(self) -> tuple[bytes, ...]:
        keys: object = self.signing_key
        return (keys,) if isinstance(keys, bytes) else keys  # type: ignore[return-value]


class TlsConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.tls]`."""

    ca: PemFile | None = None
    cert: PemFile | None = None
    key: Annotated[SecretFile, _IS_PEM] | None = None
    server_name: Name | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("mutual TLS needs both cert and key; add the other")

    @property
    def files(self) -> tuple[Path | None, Path | None, Path | None]:
        return self.ca, self.key, self.cert
