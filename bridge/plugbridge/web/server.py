"""Serves an application with uvicorn."""

import asyncio
import socket
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from plugbridge.core.concurrency import keep_running
from plugbridge.web.connections import Connections

# How long the last responses have to leave before their connections are cut.
CLOSE_WAIT = 2
# Longer than the minute for which clients and proxies reuse a connection, so none meets a closed one.
KEEP_ALIVE = 75


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, since plugins must stop too."""
        yield


async def serve(
    app: ASGIApp, listener: socket.socket, connections: Connections, until: Awaitable[None]
) -> None:
    """Serves until `until` returns, and then lets the last answers leave."""
    server = _Uvicorn(
        uvicorn.Config(
            app,
            interface="asgi3",
            http=cast(Any, connections.protocol),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            # Uvicorn would otherwise believe X-Forwarded-For from any loopback caller.
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=CLOSE_WAIT,
        )
    )
    timing = keep_running(connections.enforce_time_limits, "timing connections")
    serving, finishing = asyncio.create_task(server.serve([listener])), asyncio.ensure_future(until)
    try:
        # If the server fails, the bridge stops rather than run on with nobody able to reach it.
        await asyncio.wait([serving, finishing], return_when=asyncio.FIRST_COMPLETED)
        server.should_exit = True
        await serving
    finally:
        finishing.cancel()
        timing.cancel()
