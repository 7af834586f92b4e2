"""The proxy that a plugin would use if it had no sandbox. The sandbox's proxy goes through it."""

import base64
import ipaddress
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from plugbridge.config.sandbox import Destination, destinations_of
from plugbridge.plugins.runners.environment import PROXY_VARIABLES
from plugbridge.plugins.runners.sandbox.routes import address_in, authority_of

_SCHEME = re.compile(r"\w+://")


class Upstream(NamedTuple):
    address: Destination
    has_tls: bool
    authorization: str
    """Empty if it needs no password."""


def upstream_for(wanted: Destination, scheme: str, environment: Mapping[str, str]) -> Upstream | None:
    """Raises OSError if the variable names no HTTP proxy, since going round it could break a site's rules."""

    def setting(name: str) -> str:
        return environment.get(name, environment.get(name.upper(), "")).strip()

    name = f"{scheme}_proxy" if setting(f"{scheme}_proxy") else "all_proxy"
    url, exempt = setting(name), setting("no_proxy").lower().replace(",", " ").split()
    if not url or any(_covers(each, wanted) for each in exempt):
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        address = destinations_of(authority_of(parts))[0]
    except ValueError:  # Its message may quote the password.
        raise OSError(f"{name} must be the URL of an HTTP proxy, such as http://proxy.example:3128") from None
    authorization = ""
    if parts.username is not None:
        pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"
    return Upstream(address, parts.scheme == "https", authorization)


def without_passwords(environment: Mapping[str, str], but: Collection[str]) -> dict[str, str]:
    """The variables that name a proxy with a user or a password, each with only the proxy's address."""
    addresses = {}
    for name, url in environment.items():
        if name.lower() in PROXY_VARIABLES and name not in but and "@" in url:
            login, _, address = url.rpartition("@")
            scheme = _SCHEME.match(login)
            addresses[name] = f"{scheme[0] if scheme else ''}{address}"
    return addresses


def _covers(entry: str, wanted: Destination) -> bool:
    """An entry of no_proxy is "*", a network, or a domain or address that may have a port."""
    if entry == "*":
        return True
    if entry != wanted.name:
        entry = entry.removesuffix(f":{wanted.port}").strip("[]")
    if address := address_in(wanted.name):
        try:
            return address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    return f".{wanted.name}".endswith(f".{entry.lstrip('*.')}")
