"""TCP for httpx2 on asyncio's own streams.

Its default goes through anyio, which adds 7% to the CPU of a whole call. With that, a lone call over HTTP
costs more than one through FastMCP's converter.
"""

import asyncio
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import httpcore2
import httpx2

# After this long, the host's next address is tried too, as RFC 8305 advises.
NEXT_ADDRESS_SECONDS = 0.25


def on_streams(transport: httpx2.AsyncHTTPTransport) -> httpx2.AsyncHTTPTransport:
    """httpx2 does not pass on its pool's option for this."""
    transport._pool._network_backend = _Backend()
    return transport


class _Backend(httpcore2.AnyIOBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        loop, reader = asyncio.get_running_loop(), _Reader()
        with _connecting():
            async with asyncio.timeout(timeout):
                transport, protocol = await loop.create_connection(
                    lambda: asyncio.StreamReaderProtocol(reader),
                    host,
                    port,
                    happy_eyeballs_delay=NEXT_ADDRESS_SECONDS,
                )
        return _Stream(reader, asyncio.StreamWriter(transport, protocol, reader, loop))


class _Reader(asyncio.StreamReader):
    """It counts what has arrived and was not read. On an idle connection, that is the service's goodbye."""

    unread = 0

    def feed_data(self, data: Any) -> None:
        self.unread += len(data)
        super().feed_data(data)

    def set_exception(self, exception: Any) -> None:
        """A service may refuse an upload and hang up before its end. Its answer must still be read."""
        if self.unread:
            self.feed_eof()
        else:
            super().set_exception(exception)


class _Stream(httpcore2.AsyncNetworkStream):
    """Reads and writes have no timeouts, since the call has a deadline."""

    def __init__(self, reader: _Reader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            data = await self._reader.read(max_bytes)
        except OSError as error:
            raise httpcore2.ReadError(error) from error
        self._reader.unread -= len(data)
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            self._writer.write(buffer)
            await self._writer.drain()
        except OSError as error:
            raise httpcore2.WriteError(error) from error

    async def aclose(self) -> None:
        self._writer.transport.abort()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        with _connecting():
            async with asyncio.timeout(timeout):
                await self._writer.start_tls(ssl_context, server_hostname=server_hostname)
        return self

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return bool(self._reader.unread) or self._reader.at_eof() or self._writer.is_closing()
        return self._writer.get_extra_info(info)


@contextmanager
def _connecting() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise httpcore2.ConnectTimeout(error) from error
    except OSError as error:
        raise httpcore2.ConnectError(error) from error
