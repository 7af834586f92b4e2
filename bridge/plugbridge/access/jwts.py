"""Identities from an issuer's JWTs. It is imported only if one is configured."""

from typing import Any

from plugbridge.access.authentication import Identity, Refusal, bad_token
from plugbridge.config.access import DEFAULT_TENANT, JwtConfig
from plugbridge_kit._common.jwt import BadToken, KeysUnavailable, Verifier

# OpenID Connect defines these for ID tokens.
_ID_TOKEN_CLAIMS = ("nonce", "at_hash", "c_hash")
# Room for a full name or an email address. It goes into every record of the user's calls.
MAX_NAME_CHARACTERS = 80


class Issuer:
    def __init__(self, config: JwtConfig) -> None:
        self.config = config
        self._verifier = Verifier(config.jwks_url, config.issuer, config.audience, config.audience_claim)

    async def identify(self, token: str) -> Identity:
        try:
            return _from_claims(await self._verifier.claims(token), self.config)
        except BadToken as error:
            raise bad_token(str(error)) from None
        except KeysUnavailable as error:
            raise Refusal(503, "temporarily_unavailable", str(error)) from None


def _from_claims(claims: dict[str, Any], config: JwtConfig) -> Identity:
    if _is_id_token(claims):
        raise bad_token("this is an ID token; send the access token")
    tenants = _claim(claims, config.tenant_claim) if config.tenant_claim else DEFAULT_TENANT
    tenants = [
        str(each) if type(each) is int else each
        for each in (tenants if isinstance(tenants, list) else [tenants])
    ]
    if not tenants or not all(map(_is_name, tenants)):
        raise bad_token("the token names no tenant")
    if not _is_name(claims["sub"]):
        raise bad_token("the token names no user")
    toolsets = None
    # Once the claim is configured, every token is confined, and one without it sees nothing.
    if config.toolsets_claim is not None:
        toolsets = tuple(dict.fromkeys(_words(_claim(claims, config.toolsets_claim))))
    return Identity(
        tenant=tenants[0],
        user=claims["sub"],
        user_name=_one_line(_claim(claims, config.name_claim)) if config.name_claim else "",
        scopes=_scopes(claims, config),
        tenants=tuple(tenants[1:]),
        toolsets=toolsets,
        groups=_groups(claims, config.groups_claim) if config.groups_claim else None,
        issuer=config,
    )


def _groups(claims: dict[str, Any], name: str) -> frozenset[str]:
    """Text is one group, since a group's name may hold any separator.

    The refusal is no 401, which would have the client sign in again, only to get the same token.
    """
    claim = _claim(claims, name)
    groups = [claim] if isinstance(claim, str) else claim
    if isinstance(groups, list) and all(isinstance(each, str) for each in groups):
        return frozenset(groups)
    if claim is not None:
        problem = f"the token's claim {name} is neither text nor a list of texts"
    elif claims.get("hasgroups") or _claim(claims, f"_claim_names.{name}"):
        # Entra ID does this beyond 200 groups, and expects the service to ask Microsoft Graph.
        problem = "the identity provider left the groups out of the token, since the user has too many"
    else:
        problem = f"the token has no claim {name}, which must hold the user's groups"
    raise Refusal(403, "forbidden", problem)


def _claim(claims: dict[str, Any], name: str) -> Any:
    """A dot leads into a nested object, as in "realm_access.roles". A key may have dots too, like a URL."""
    if name in claims:
        return claims[name]
    for key, value in claims.items():
        rest = name.removeprefix(f"{key}.")
        if rest != name and isinstance(value, dict) and (found := _claim(value, rest)) is not None:
            return found
    return None


def _one_line(claim: object) -> str:
    """Without what could move a terminal's cursor, or reverse the text beside it."""
    if not isinstance(claim, str):
        return ""
    printable = "".join(each if each.isprintable() else " " for each in claim[:MAX_NAME_CHARACTERS])
    return " ".join(printable.split())


def _words(claim: object) -> list[str]:
    """A value of a wrong type grants nothing."""
    if isinstance(claim, str):
        return claim.split()
    if isinstance(claim, list):
        return [word for word in claim if isinstance(word, str)]
    return []


def _is_id_token(claims: dict[str, Any]) -> bool:
    """An ID token grants nothing, yet it can have the right audience, and roles.

    No claim marks every ID token, so this knows the standard's claims and some providers' own.
    """
    # Only access tokens have these. Some have a nonce as well.
    if claims.get("scope") or claims.get("scp"):
        return False
    # Cognito and Keycloak say what a token is.
    if claims.get("token_use") == "id" or claims.get("typ") == "ID":
        return True
    # Entra ID's access tokens name the client that asked for them, and its ID tokens do not.
    if "tid" in claims and "ver" in claims and "azp" not in claims and "appid" not in claims:
        return True
    return any(name in claims for name in _ID_TOKEN_CLAIMS)


def _scopes(claims: dict[str, Any], config: JwtConfig) -> tuple[str, ...]:
    """The scopes in all of `scope_claims`, without the prefix."""
    words: list[str] = []
    for name in config.scope_claims:
        # These are two spellings of one claim, and the standard one wins.
        if name == "scp" and "scope" in config.scope_claims and claims.get("scope"):
            continue
        words += _words(_claim(claims, name))
    scopes = dict.fromkeys(word.removeprefix(config.scope_prefix) for word in words)
    return tuple(scope for scope in scopes if _is_name(scope) and " " not in scope)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and value != "" and value.isprintable()
