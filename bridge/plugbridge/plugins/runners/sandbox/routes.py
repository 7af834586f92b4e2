"""Where a sandbox may connect to."""

import errno
import ipaddress
import re
import socket
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple
from urllib.parse import SplitResult

from plugbridge.config.sandbox import Destination

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

# A resolver reads "127.1", "0x7f000001" and "2130706433" as addresses. No real name ends in a number.
_NUMERIC = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")
# A connection to the first of these goes to loopback, and some systems treat the rest alike.
_THIS_NETWORK = ipaddress.ip_network("0.0.0.0/8")
_PORTS = {"http": 80, "https": 443}


class Refused(Exception):
    def __init__(self, destination: Destination, reason: str, remedy: Destination | None) -> None:
        """`reason` follows the destination in a sentence. Listing `remedy` would allow it."""
        super().__init__(f"{destination} {reason}")
        self.destination = destination
        self.remedy = remedy


class Routes(NamedTuple):
    listed: Collection[Destination] = ()
    services: Collection[Destination] = ()
    """Those that the operator named for the plugin in other keys. Their names may lead anywhere."""
    bridge_ports: Collection[int] = ()
    """Those at which the bridge itself listens."""
    on_refused: Callable[[Refused], None] = lambda refusal: None
    bridge_hosts: Callable[[], Collection[Destination]] = tuple
    """Those that lead to the bridge through a reverse proxy."""
    gateway: str = ""
    """The one listener of the bridge's that it may reach, if it may call a model."""

    def check_name(self, wanted: Destination) -> None:
        """Raises Refused. This comes before any lookup, which could itself carry data out."""
        if wanted in self.bridge_hosts():
            raise Refused(wanted, "is the bridge's own address", None)
        if not any(_matches(each, wanted) for each in (*self.listed, *self.services)):
            raise Refused(wanted, "is not listed", None if self._is_bridge(wanted) else wanted)

    def allowed(self, wanted: Destination, found: Iterable[IpAddress]) -> list[IpAddress]:
        """Those of a name's addresses that it may reach. Raises Refused if it may reach none."""
        allowed, refusal = [], None
        for address in found:
            exact = Destination(str(address), wanted.port)
            if self._is_bridge(exact) or exact in self.bridge_hosts():
                raise Refused(wanted, "is the bridge's own listener", None)
            is_listed = any(_matches(each, exact) for each in self.listed)
            if is_near(address) and not is_listed and wanted not in self.services:
                refusal = refusal or Refused(wanted, f"resolves to {address}, which is not listed", exact)
            else:
                allowed.append(address)
        if refusal and not allowed:
            raise refusal
        return allowed

    def _is_bridge(self, wanted: Destination) -> bool:
        if wanted.port not in self.bridge_ports or str(wanted) == self.gateway:
            return False
        address = address_in(wanted.name)
        return address is not None and _is_this_machine(address)


def authority_of(url: SplitResult) -> str:
    """Its host, with its port or else that of its scheme. Raises ValueError unless it is http or https."""
    if url.scheme not in _PORTS:
        raise ValueError
    host = url.netloc.rpartition("@")[2]
    return host if url.port else f"{host}:{_PORTS[url.scheme]}"


def address_in(name: str) -> IpAddress | None:
    """None for a name. An IPv4 address that is written as IPv6 counts as itself."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_near(address: IpAddress) -> bool:
    """Whether what listens there may trust a caller only for being on this machine."""
    return address.is_loopback or address.is_link_local or address.is_unspecified or address in _THIS_NETWORK


def _matches(rule: Destination, wanted: Destination) -> bool:
    if rule.port != wanted.port:
        return False
    if address := address_in(wanted.name):
        return address == address_in(rule.name)
    if rule.name.startswith("*."):
        return wanted.name.endswith(rule.name[1:]) and not _NUMERIC.fullmatch(wanted.name)
    return rule.name == wanted.name


def _is_this_machine(address: IpAddress) -> bool:
    """Only an address of its own can be bound. Nothing is sent. In doubt, it says yes."""
    if address.is_loopback or address.is_unspecified:
        return True
    try:
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True
