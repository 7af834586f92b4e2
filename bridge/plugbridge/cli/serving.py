"""`plugbridge serve`."""

import asyncio
import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from plugbridge.bridge import Bridge
from plugbridge.cli.running import BadUsage, load, run
from plugbridge.config import Config, is_loopback
from plugbridge.mcp_edge.pipes import claim_stdio

# Connections that may wait to be accepted while the bridge is busy or still loading.
BACKLOG = 2048


def serve(sources: Sequence[str], http: str | None) -> None:
    config = load(sources)
    if http is not None:
        run(_serve(config, _listen(http)))
    with claim_stdio() as descriptors:
        run(_serve(config, descriptors))


async def _serve(config: Config, transport: socket.socket | tuple[int, int]) -> int:
    async with Bridge(config) as bridge:
        # Importing the MCP SDK takes most of a second, which the plugins spend starting.
        with suppress(asyncio.CancelledError):  # A signal is how a server is meant to end.
            if isinstance(transport, socket.socket):
                from plugbridge.mcp_edge.http import serve_http

                await serve_http(bridge, transport)
            else:
                from plugbridge.mcp_edge.stdio import serve_stdio

                await serve_stdio(bridge, *transport)
    return 0


def _listen(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise BadUsage(f"--http takes [HOST:]PORT, such as 8000 or 127.0.0.1:8000, not {address!r}.")
    if not is_loopback(host):
        raise BadUsage(
            f"--http {address}: with no authentication, the bridge serves only on loopback (127.0.0.1)."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, int(port)), family=family, backlog=BACKLOG)
    except OSError as error:
        raise BadUsage(
            f"--http {address}: {os.strerror(error.errno or 0)}. Choose another address."
        ) from None
