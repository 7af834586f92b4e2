"""The network of a sandbox that lacks the machine's own: a loopback, on which the bridge listens.

One listener is an HTTP proxy. Many clients use no proxy, so each host that is listed by name has a listener
too, at an address that the sandbox's /etc/hosts gives for that name. So has each listed loopback address.
"""

import ipaddress
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial

from plugbridge.config.sandbox import Destination
from plugbridge.plugins.runners.environment import PROXY_VARIABLES
from plugbridge.plugins.runners.sandbox import forwarding
from plugbridge.plugins.runners.sandbox.dialer import Dialer
from plugbridge.plugins.runners.sandbox.proxy import Proxy, Serve, relay_to
from plugbridge.plugins.runners.sandbox.routes import Routes, address_in

# Not 127.0.0.1, whose ports may be wanted for the machine's own services.
PROXY = Destination("127.0.0.254", 3128)
# Each takes one of the bridge's descriptors. The proxy serves the hosts that get none.
MAX_LISTENERS = 64

_FIRST_FOR_NAMES = ipaddress.IPv4Address("127.254.0.1")
# A plugin may run servers of its own on loopback. And when axios calls the proxy itself, Node must not
# proxy that request again, which would put the proxy's port in its URL.
_NOT_PROXIED = f"localhost,127.0.0.1,::1,{PROXY.name}"
_JAVA_OPTIONS = " ".join(
    f"-D{scheme}.proxyHost={PROXY.name} -D{scheme}.proxyPort={PROXY.port}" for scheme in ("http", "https")
)
# What Java and Node print at every start because of our variables. Neither has a safe switch for it.
NOISE = re.compile(
    rf"Picked up JAVA_TOOL_OPTIONS: {re.escape(_JAVA_OPTIONS)}"
    r"|\(node:\d+\) \[UNDICI-EHPA\] Warning: .*"
    r"|\(Use `node --trace-warnings \.\.\.` to show where the warning was created\)"
)


class Network:
    def __init__(self, routes: Routes, environment: Mapping[str, str]) -> None:
        """`environment` is what the command would have with no sandbox."""
        self._routes = routes
        self._given = environment
        self._names: dict[str, str] = {}
        self._direct: dict[Destination, Destination] = {}
        """By a listener's address inside, where it leads."""
        for each in (*routes.services, *routes.listed):
            if len(self._direct) < MAX_LISTENERS:
                self._add(each)

    def _add(self, wanted: Destination) -> None:
        address = address_in(wanted.name)
        if wanted.name == "localhost":
            # A client takes the first that accepts, so both must lead to whichever the service is on.
            self._direct |= {wanted._replace(name=each): wanted for each in ("127.0.0.1", "::1")}
        elif address is None and not wanted.name.startswith("*."):
            inside = self._names.setdefault(wanted.name, str(_FIRST_FOR_NAMES + len(self._names)))
            self._direct[wanted._replace(name=inside)] = wanted
        elif address and address.is_loopback and wanted != PROXY:
            self._direct.setdefault(wanted._replace(name=str(address)), wanted)

    @property
    def environment(self) -> dict[str, str]:
        """It has nothing of an upstream proxy, whose URL may hold a password."""
        environment = {
            name: value for name, value in self._given.items() if name.lower() not in PROXY_VARIABLES
        }
        for name in PROXY_VARIABLES:
            value = _NOT_PROXIED if name == "no_proxy" else f"http://{PROXY}"
            environment[name] = environment[name.upper()] = value
        environment["JAVA_TOOL_OPTIONS"] = (
            f"{_JAVA_OPTIONS} {self._given.get('JAVA_TOOL_OPTIONS', '')}".strip()
        )
        return {"NODE_USE_ENV_PROXY": "1"} | environment

    @property
    def hosts_file(self) -> str:
        names = {socket.gethostname(): "127.0.0.1"} | self._names
        lines = "127.0.0.1 localhost", "::1 localhost", *(f"{at} {name}" for name, at in names.items())
        return "".join(f"{line}\n" for line in lines)

    @property
    def addresses(self) -> list[Destination]:
        """For listen.py. Those of IPv6 come last, since it leaves them out on a machine that has none."""
        return sorted([PROXY, *self._direct], key=lambda each: ":" in each.name)

    def serve(self, sockets: Sequence[socket.socket], cleanup: AsyncExitStack) -> None:
        """Takes those that listen.py made for `addresses`."""
        dialer = Dialer(self._routes, self._given)
        cleanup.push_async_callback(dialer.close)
        listeners: dict[socket.socket, Serve] = {}
        for address, listener in zip(self.addresses, sockets, strict=False):
            if not _listen(listener, address):
                listener.close()
            elif address == PROXY:
                listeners[listener] = partial(forwarding.serve, dialer)
            else:
                listeners[listener] = relay_to(partial(dialer.tunnel, self._direct[address]))
        cleanup.push_async_callback(Proxy(listeners).close)


def _listen(listener: socket.socket, address: Destination) -> bool:
    """Nothing inside may take a port below 1024. The bridge may, as the owner of the sandbox's namespaces."""
    try:
        if not listener.getsockname()[1]:
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except OSError:
        return False
    return True
