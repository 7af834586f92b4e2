"""What every adapter is told. The bridge has checked it, and passes it as JSON."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import quote

import msgspec
from msgspec import Struct

# As large as a result that the bridge stores by default.
MAX_RESPONSE_BYTES = 64 * 1024 * 1024
# Enough names in an error to show how a pattern is spelled.
MAX_SHOWN = 10

# The bridge writes a placeholder between NULs.
_PLACEHOLDER = re.compile("\0(.*?)\0")
_CREDENTIAL = "credential:"


class Unusable(Exception):
    """Why the service cannot be served, and the fix."""


class Tls(Struct):
    ca: str | None
    cert: str | None
    key: str | None
    server_name: str | None


class ServiceSettings(Struct, kw_only=True):
    include: list[str]
    exclude: list[str]
    fixed: dict[str, Any]
    output_schemas: bool
    tls: Tls | None
    schema_depth: int | None = None

    @classmethod
    def from_bridge(cls) -> Self:
        return msgspec.json.decode(os.environ["PLUGBRIDGE_ADAPTER"], type=cls)


def credentials_in(headers: Mapping[str, str]) -> list[str]:
    """The names of the users' credentials that the operator's headers take."""
    named = {each for value in headers.values() for each in _PLACEHOLDER.findall(value)}
    return sorted(each.removeprefix(_CREDENTIAL) for each in named if each.startswith(_CREDENTIAL))


def filled_headers(
    headers: Mapping[str, str], tenant: str = "", user: str = "", credentials: Mapping[str, str] = {}
) -> list[tuple[str, str]]:
    """An id is percent-encoded, so that it stays text. A header whose credential is missing is left out."""
    values = {"caller:tenant": quote(tenant, "@:|+=/"), "caller:user": quote(user, "@:|+=/")}
    values |= {_CREDENTIAL + name: value for name, value in credentials.items()}
    return [
        (name.lower(), _PLACEHOLDER.sub(lambda match: values[match[1]], value))
        for name, value in headers.items()
        if all(each in values for each in _PLACEHOLDER.findall(value))
    ]


def relay_for(address: str) -> str | None:
    """In a sandbox, the bridge takes the connections to a service, at "unix:PATH"."""
    relays: dict[str, str] = json.loads(os.environ.get("PLUGBRIDGE_RELAYS", "{}"))
    return relays.get(address)
