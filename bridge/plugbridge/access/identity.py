"""What authentication comes to: an identity, or a refusal."""

from dataclasses import dataclass

from plugbridge.config.access import BASE_SCOPE, DEFAULT_TENANT


@dataclass(frozen=True, slots=True)
class Identity:
    tenant: str = DEFAULT_TENANT
    user: str = "anonymous"
    scopes: tuple[str, ...] = (BASE_SCOPE,)
    tenants: tuple[str, ...] = ()
    """The others that it may act for."""


ANONYMOUS = Identity()


@dataclass(eq=False)
class Refusal(Exception):
    status: int
    error: str
    """OAuth's name for it, where there is one."""
    reason: str
    """Fixed text, safe for a header and a log."""


def bad_token(reason: str) -> Refusal:
    return Refusal(401, "invalid_token", reason)
