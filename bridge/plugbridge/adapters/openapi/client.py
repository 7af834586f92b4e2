"""Sends requests to one origin, and to no other.

It uses httpx2's transport without its client, which would add cookies, .netrc and redirects to anywhere.
All users share the process, so nothing but connections is kept from one request to the next.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import quote, urljoin, urlsplit

import httpx2

from plugbridge.adapters.openapi.methods import READ_ONLY
from plugbridge.adapters.openapi.sources import is_same_origin
from plugbridge.adapters.openapi.transports import Transports
from plugbridge.adapters.settings import Tls

# The only timeout of a request. The call has a deadline.
CONNECT_SECONDS = 10.0
# Real chains have one or two.
MAX_REDIRECTS = 5

_REDIRECTS = 301, 302, 303, 307, 308
# How the sandbox's relay says that it has passed nothing on.
_RELAY_FAILED = "plugbridge-relay; error=destination_unavailable"
_PRINTABLE = "".join(map(chr, range(0x21, 0x7F)))


@dataclass
class Exchange:
    """A request, which changes as it is redirected."""

    method: str
    target: str
    """The whole path and the query, sent exactly so."""
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes | None = None
    redirects: int = 0
    has_run: bool = False
    """Whether the service has acted on a write, and then sent us on to its outcome."""


class Client:
    def __init__(self, url: str, tls: Tls | None) -> None:
        """Raises Unusable."""
        self._origin = httpx2.URL(url).copy_with(raw_path=b"/")
        self._transports = Transports(url, tls)
        self._extensions = {
            "timeout": {"connect": CONNECT_SECONDS},
            "sni_hostname": tls and tls.server_name,
        }

    @asynccontextmanager
    async def open(self, exchange: Exchange) -> AsyncIterator[httpx2.Response]:
        """Gives the last response, unread. Leaving before its end drops the connection.

        Raises httpx2.RequestError.
        """
        while True:
            response = await self._send(exchange)
            try:
                if response.headers.get("proxy-status") == _RELAY_FAILED:
                    raise httpx2.ConnectError("the relay could not connect")
                if not self._redirect(exchange, response):
                    yield response
                    return
            finally:
                await response.aclose()

    async def close(self) -> None:
        await self._transports.close()

    async def _send(self, exchange: Exchange) -> httpx2.Response:
        request = httpx2.Request(
            exchange.method,
            self._origin,
            headers=[(name.encode(), value.encode()) for name, value in exchange.headers.items()],
            content=exchange.body,
            # A URL would be normalised.
            extensions={**self._extensions, "target": exchange.target.encode()},
        )
        try:
            return await self._transports.pooled.handle_async_request(request)
        except (httpx2.ReadError, httpx2.RemoteProtocolError) as lost:
            if exchange.method not in READ_ONLY:
                raise  # Whether a write is repeated is for the bridge's `retry` to say.
            # The service may have closed an idle connection as we took it. The pool's others are as old.
            try:
                return await self._transports.fresh.handle_async_request(request)
            except httpx2.RequestError:
                raise lost from None  # The first attempt was sent, whatever became of this one.

    def _redirect(self, exchange: Exchange, response: httpx2.Response) -> bool:
        """Points the exchange at the response's location, if that is to be followed."""
        status = response.status_code
        if status not in _REDIRECTS or "location" not in response.headers:
            return False
        method = _method_after(status, exchange.method)
        target = self._target_of(response.headers["location"], exchange.target)
        if not method or not target or exchange.redirects == MAX_REDIRECTS:
            return False
        if method != exchange.method:
            exchange.has_run = exchange.method not in READ_ONLY
            exchange.body = None
            exchange.headers.pop("content-type", None)
        exchange.method, exchange.target = method, target
        exchange.redirects += 1
        return True

    def _target_of(self, location: str, current: str) -> str | None:
        """None if it is at another origin."""
        origin = str(self._origin).removesuffix("/")
        try:
            url = urljoin(origin + current, location)
        except ValueError:
            return None
        return target_of(url) if is_same_origin(url, origin) else None


def target_of(url: str) -> str:
    parts = urlsplit(url)
    return quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), _PRINTABLE)


def _method_after(status: int, method: str) -> str | None:
    """None where services disagree on what is meant.

    Some answer a DELETE with a 302 to the parent, which must not be deleted in turn. And if a POST that
    got a 301 became a GET, it would seem to have succeeded.
    """
    if status in (307, 308) or method in ("GET", "HEAD"):
        return method
    if status == 303 or (status, method) == (302, "POST"):
        return "GET"
    return None
