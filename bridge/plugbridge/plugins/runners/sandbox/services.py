"""Takes an adapter's connections to its service, through a socket in the plugin's own folder.

So the adapter needs no network and no proxy, whatever the service's address. A Unix socket is not mounted
either, since the service makes a new one each time it starts.
"""

import json
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

from plugbridge.config.sandbox import destinations_of
from plugbridge.plugins.runners.sandbox.dialer import Dialer
from plugbridge.plugins.runners.sandbox.proxy import Proxy, relay_to_service
from plugbridge.plugins.runners.sandbox.routes import Routes
from plugbridge.plugins.runners.sandbox.wire import Wire


def relay_services(
    services: Sequence[str], folder: str, routes: Routes, cleanup: AsyncExitStack
) -> dict[str, str]:
    """Returns the variable that tells the adapter where to connect for each. Raises OSError."""
    relays = {}
    for number, service in enumerate(services):
        if service.startswith("unix:"):
            serve = relay_to_service(partial(Wire.connect, socket.AF_UNIX, service.removeprefix("unix:")))
        else:
            wanted = destinations_of(service)[0]
            # With no sandbox, an adapter uses no upstream proxy either.
            dialer = Dialer(routes._replace(services=[wanted]), environment={})
            cleanup.push_async_callback(dialer.close)
            serve = relay_to_service(partial(dialer.tunnel, wanted))
        path = f"{folder}/{number}.sock"
        listener = socket.create_server(path, family=socket.AF_UNIX)
        cleanup.push_async_callback(Proxy({listener: serve}).close)
        relays[service] = f"unix:{path}"
    return {"PLUGBRIDGE_RELAYS": json.dumps(relays)} if relays else {}
