"""Identities from an issuer's JWTs. It is imported only if one is configured."""

from typing import Any

from plugbridge.access.authentication import Identity, Refusal, bad_token
from plugbridge.config.access import DEFAULT_TENANT, JwtConfig
from plugbridge_kit._common.jwt import BadToken, KeysUnavailable, Verifier


class Issuer:
    def __init__(self, config: JwtConfig) -> None:
        self.config = config
        self._verifier = Verifier(config.jwks_url, config.issuer, config.audience)

    async def identify(self, token: str) -> Identity:
        try:
            return _from_claims(await self._verifier.claims(token), self.config)
        except BadToken as error:
            raise bad_token(str(error)) from None
        except KeysUnavailable as error:
            raise Refusal(503, "temporarily_unavailable", str(error)) from None


def _from_claims(claims: dict[str, Any], config: JwtConfig) -> Identity:
    tenants = claims.get(config.tenant_claim) if config.tenant_claim else DEFAULT_TENANT
    tenants = [
        str(each) if type(each) is int else each
        for each in (tenants if isinstance(tenants, list) else [tenants])
    ]
    if not tenants or not all(map(_is_name, tenants)):
        raise bad_token("the token names no tenant")
    if not _is_name(claims["sub"]):
        raise bad_token("the token names no user")
    granted = claims.get("scope") or claims.get("scp") or ()
    scopes = granted.split() if isinstance(granted, str) else granted if isinstance(granted, list) else ()
    words = (scope for scope in scopes if _is_name(scope) and " " not in scope)
    return Identity(tenants[0], claims["sub"], tuple(words), tuple(tenants[1:]))


def _is_name(value: object) -> bool:
    return isinstance(value, str) and value != "" and value.isprintable()
