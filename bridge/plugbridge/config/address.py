"""Addresses and URLs of what is already running: plugins, stores and other services."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from .fields import Check, resolve_path

_UNIX = "unix:"
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|[A-Za-z0-9_.-]+):(?P<port>[0-9]{1,5})")
_MAX_PORT = 65_535
# gRPC reads "dns:80" as a resolver and a target, not as a host and a port.
_GRPC_SCHEMES = ("dns:", "ipv4:", "ipv6:", "unix-abstract:", "vsock:", "xds:")


def is_loopback(host: str) -> bool:
    """Whether `host`, a name or an IP address without a port, is this machine. No name is looked up."""
    if host.lower() == "localhost":
        return True
    try:
        ip = ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return False
    if isinstance(ip, ipaddress.IPv6Address) and ip.ipv4_mapped:
        return ip.ipv4_mapped.is_loopback
    return ip.is_loopback


def is_local(address: str) -> bool:
    """Whether traffic to a checked address stays on this machine."""
    return address.startswith(_UNIX) or is_loopback(address.rpartition(":")[0])


def check_address(address: str, folder: Path) -> str:
    """Return `address` as a gRPC target, with a socket's path made absolute."""
    if address.startswith(_UNIX):
        return f"{_UNIX}{resolve_path(address.removeprefix(_UNIX).removeprefix('//'), folder)}"
    match = _HOST_AND_PORT.fullmatch(address)
    if not match or address.startswith(_GRPC_SCHEMES):
        raise ValueError('not an address; write "host:port", "[::1]:port" or "unix:/path", with no "http://"')
    if not 0 < int(match["port"]) <= _MAX_PORT:
        raise ValueError(f"the port must be from 1 to {_MAX_PORT}")
    if match["ipv6"]:
        try:
            ipaddress.IPv6Address(match["ipv6"])
        except ValueError:
            raise ValueError('only an IPv6 address goes in brackets, as in "[::1]:50051"') from None
    return address


Address = Annotated[str, Check(check_address)]


def http_host(url: str) -> str | None:
    """The host of a well-formed HTTP or HTTPS URL. urlsplit's own errors may quote a password."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable()
    except ValueError:
        return None
    return parts.hostname if is_valid else None


def is_store_url(url: str) -> bool:
    """Whether redis-py can use it. Its own errors come late, and may quote the password."""
    try:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query, strict_parsing=True)).keys() if parts.query else set()
        if parts.scheme == "unix":
            return parts.path.startswith("/") and not options
        path_is_valid = re.fullmatch("(/[0-9]*)?", parts.path)
        usable = parts.hostname and parts.port != 0 and path_is_valid and not parts.fragment
    except ValueError:
        return False
    tls_options = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile"} if parts.scheme == "rediss" else set()
    return bool(usable) and parts.scheme in ("redis", "rediss") and options <= tls_options
