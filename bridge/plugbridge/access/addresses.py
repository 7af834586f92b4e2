"""Where a request really comes from."""

import functools
import ipaddress
from collections.abc import Iterable, Mapping, Sequence

from plugbridge.config.access import IpNetwork

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

_FORWARDING = ("forwarded", "x-real-ip", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "via")


def is_forwarded(headers: Mapping[str, str]) -> bool:
    return any(name in headers for name in _FORWARDING)


def is_within(address: IpAddress | None, networks: Iterable[IpNetwork]) -> bool:
    return address is not None and any(address in network for network in networks)


def client_address(peer: str, headers: Mapping[str, str], proxies: Sequence[IpNetwork]) -> IpAddress | None:
    """None if it cannot be known. Each trusted proxy vouches only for the entry that it appended."""
    address = _parse(peer)
    if not is_forwarded(headers):
        return address
    if not is_within(address, proxies):
        return None
    for hop in reversed(headers.get("x-forwarded-for", "").split(",")):
        if not is_within(address := _parse(hop.strip()), proxies):
            break
    return address


@functools.lru_cache(1024)
def _parse(text: str) -> IpAddress | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped if isinstance(address, ipaddress.IPv6Address) else None) or address
