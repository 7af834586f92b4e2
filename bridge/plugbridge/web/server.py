"""Serves an application with uvicorn, and stops without failing a request."""

import asyncio
import selectors
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plugbridge.core.concurrency import keep_running
from plugbridge.web.connections import Connections

# How long the last responses have to leave before their connections are cut.
CLOSE_WAIT = 2
# Longer than the minute for which clients and proxies reuse a connection, so none meets a closed one.
KEEP_ALIVE = 75
DRAIN_CHECK_INTERVAL = 0.02
# A draining bridge closes a connection that has been idle for this long. Other bridges and deploy/nginx.conf
# stop using one sooner, since they cannot repeat a POST that meets a closing connection.
LINGER = 1.5


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.has_started = asyncio.Event()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.has_started.set()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, since plugins must stop too."""
        yield


class Server:
    def __init__(self, app: ASGIApp, listener: socket.socket, connections: Connections) -> None:
        self._app = app
        self._listener = listener
        self._connections = connections
        self._uvicorn = _Uvicorn(
            uvicorn.Config(
                self._respond,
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

    async def serve(self, until: Awaitable[None]) -> None:
        """Serves until `until` returns, and then lets the last answers leave."""
        timing = keep_running(self._connections.enforce_time_limits, "timing connections")
        serving = asyncio.create_task(self._uvicorn.serve([self._listener]))
        finishing = asyncio.ensure_future(until)
        try:
            # If the server fails, the bridge stops rather than run on with nobody able to reach it.
            await asyncio.wait([serving, finishing], return_when=asyncio.FIRST_COMPLETED)
            self._uvicorn.should_exit = True
            await serving
        finally:
            finishing.cancel()
            timing.cancel()

    async def drain(self, end_streams: Callable[[], None]) -> None:
        """Stops listening, serves what comes on the connections that are open, and returns when none is.

        A refused connection is the one failure after which any proxy may try another bridge. After an error
        status or a reset, it cannot tell whether the call ran.
        """
        await self._stop_listening()
        self._connections.are_closing = True
        await asyncio.sleep(DRAIN_CHECK_INTERVAL)  # The last to be accepted are not in `open` at once.
        while self._connections.open:
            end_streams()
            # The time is taken first, so that a request that came while the bridge was held up is read.
            unused_since = time.monotonic() - LINGER
            await asyncio.sleep(DRAIN_CHECK_INTERVAL)
            self._connections.close_unused(unused_since)

    async def _stop_listening(self) -> None:
        """Closing resets the connections that wait to be accepted, so it is done when there are none."""
        await self._uvicorn.has_started.wait()
        with selectors.DefaultSelector() as waiting:
            waiting.register(self._listener, selectors.EVENT_READ)
            while waiting.select(0):
                await asyncio.sleep(0)
            for server in self._uvicorn.servers:
                server.close()

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, partial(_send_last, send) if self._connections.are_closing else send)


async def _send_last(send: Send, message: Message) -> None:
    if message["type"] == "http.response.start":
        message["headers"] = [*message["headers"], (b"connection", b"close")]
    await send(message)
