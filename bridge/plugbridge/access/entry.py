"""Whether the configuration in force lets an identity in, and to which toolsets."""

from functools import lru_cache

from plugbridge.access.authentication import Identity, Refusal
from plugbridge.config import Config
from plugbridge.config.access import BASE_SCOPE, METRICS_SCOPE
from plugbridge.telemetry.log import log

_MONITORING_PATHS = ("/status", "/metrics")
# The log is told of a user again only after this many others.
MAX_WARNED_USERS = 1024


def admit(identity: Identity, path: str, config: Config) -> tuple[str, ...] | None:
    """The toolsets that a request for this path is confined to, if it is. Raises Refusal."""
    if config.blocks(identity.tenant, identity.user):
        raise Refusal(403, "forbidden", "this user is blocked")
    if identity.user_name and config.blocks(identity.tenant, identity.user_name):
        _warn_of_blocked_name(identity.tenant, identity.user)
    # A monitor's token need not be able to call tools.
    if not (path in _MONITORING_PATHS and METRICS_SCOPE in identity.scopes):
        _check_required_scope(identity)
    allowed = _toolsets_of(identity, config)
    if not path.startswith("/mcp/"):
        return allowed
    asked_for = path.removeprefix("/mcp/")
    # One that is not the token's looks like one that does not exist.
    if asked_for not in config.toolsets or (allowed is not None and asked_for not in allowed):
        raise Refusal(404, "not_found", "this caller has no toolset of that name")
    for scope in config.toolsets[asked_for].scopes:
        if scope not in identity.scopes:
            raise _lacks_scope(scope)
    return (asked_for,)


@lru_cache(MAX_WARNED_USERS)
def _warn_of_blocked_name(tenant: str, user: str) -> None:
    log.warning("user %s/%s is let in, though blocked_users has their name; only an id blocks", tenant, user)


def _check_required_scope(identity: Identity) -> None:
    jwt = identity.issuer
    required, prefix = (jwt.required_scope, jwt.scope_prefix) if jwt else (BASE_SCOPE, "")
    if required and required not in identity.scopes:
        raise _lacks_scope(prefix + required)


def _toolsets_of(identity: Identity, config: Config) -> tuple[str, ...] | None:
    groups = identity.groups
    if groups is None:
        return identity.toolsets
    names = [name for name, toolset in config.toolsets.items() if not groups.isdisjoint(toolset.groups)]
    if not names:
        raise Refusal(403, "forbidden", "no toolset names any of the token's groups")
    return tuple(name for name in names if identity.toolsets is None or name in identity.toolsets)


def _lacks_scope(scope: str) -> Refusal:
    return Refusal(403, "insufficient_scope", f"the token lacks the scope {scope}")
