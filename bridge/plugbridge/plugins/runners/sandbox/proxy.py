"""Accepts the connections of one sandbox, within its share of what the bridge can hold."""

import asyncio
import re
import resource
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial

from anyio.abc import ByteStream

from plugbridge.core.concurrency import spawn
from plugbridge.plugins.runners.sandbox.routes import Refused
from plugbridge.plugins.runners.sandbox.wire import LOST, Wire, readable, splice

# More than a browser or a package manager opens. Further ones wait, in the kernel.
MAX_CONNECTIONS = 256
# A sandbox may always have this many, whatever the others hold.
SURE_CONNECTIONS = 4
# Beyond those, for all sandboxes together. This bounds their memory in the bridge.
MAX_CONNECTIONS_IN_ALL = 2048
# Each connection takes two descriptors, and the bridge's clients need most of them.
SHARE_OF_DESCRIPTORS = 1 / 8
# How soon a sandbox that has no room looks again.
RETRY_SECONDS = 0.02

# Neither TLS nor HTTP/2 begins so.
_HTTP_REQUEST = re.compile(rb"[A-Z]+ /")
_UNREACHABLE = (
    b"HTTP/1.1 502 Bad Gateway\r\nProxy-Status: plugbridge-relay; error=destination_unavailable\r\n"
    b"Connection: close\r\nContent-Length: 0\r\n\r\n"
)

Serve = Callable[[Wire], Awaitable[None]]

# Descriptors belong to the process, so this does too.
_all_connections: set[asyncio.Task[None]] = set()


class Proxy:
    def __init__(self, listeners: Mapping[socket.socket, Serve]) -> None:
        """It serves until `close`, which closes the listeners too."""
        self._listeners = list(listeners)
        self._connections: set[asyncio.Task[None]] = set()
        self._accepting = [spawn(self._accept(*each), "a sandbox's proxy") for each in listeners.items()]

    async def close(self) -> None:
        tasks = [*self._accepting, *self._connections]
        for task, listener in zip(self._accepting, self._listeners, strict=True):
            task.add_done_callback(partial(_close, listener))
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    def _has_room(self) -> bool:
        """A sandbox holds no more than are still free, so a few greedy ones leave room for the rest."""
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = min(MAX_CONNECTIONS_IN_ALL, int(descriptors * SHARE_OF_DESCRIPTORS / 2))
        free = most - len(_all_connections)
        return len(self._connections) < max(SURE_CONNECTIONS, min(MAX_CONNECTIONS, free))

    async def _accept(self, listener: socket.socket, serve: Serve) -> None:
        listener.setblocking(False)
        while True:
            await readable(listener)
            if self._has_room():
                with suppress(OSError):  # The bridge has no descriptor to spare, or the client has left.
                    self._start(listener.accept()[0], serve)
                    continue
            await asyncio.sleep(RETRY_SECONDS)

    def _start(self, connection: socket.socket, serve: Serve) -> None:
        async def work() -> None:
            with suppress(*LOST, Refused):
                await serve(Wire(connection))

        task = spawn(work(), "a connection from a sandbox")
        # A task that is cancelled before it starts runs none of its own code.
        task.add_done_callback(partial(_close, connection))
        for holder in self._connections, _all_connections:
            holder.add(task)
            task.add_done_callback(holder.discard)


def relay_to(connect: Callable[[], Awaitable[ByteStream]]) -> Serve:
    """For a listener that stands for one destination, whatever the protocol."""

    async def serve(inside: Wire) -> None:
        async with aclosing(await connect()) as outside:
            await splice(inside, outside)

    return serve


def relay_to_service(connect: Callable[[], Awaitable[ByteStream]]) -> Serve:
    """For an adapter. Plain HTTP has no handshake, so it must be told that its request went nowhere."""

    async def serve(inside: Wire) -> None:
        try:
            outside = await connect()
        except (*LOST, Refused):
            if _HTTP_REQUEST.match(await inside.receive()):
                await inside.send(_UNREACHABLE)
            return
        async with aclosing(outside):
            await splice(inside, outside)

    return serve


def _close(owned: socket.socket, _task: object) -> None:
    owned.close()
