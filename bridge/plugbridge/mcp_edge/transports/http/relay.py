"""Passes a request to the bridge that holds its owner's instances, and streams the response back.

A request makes at most one such hop, and is sent again only if it certainly was not served.
"""

import math
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

import anyio
import httpx2

from plugbridge.access.authentication import client_address
from plugbridge.bridge import Bridge
from plugbridge.core.errors import CallError
from plugbridge.core.shares import Hold
from plugbridge.mcp_edge.protocol.messages import Refused
from plugbridge.mcp_edge.transports.http.round_trip import RoundTrip
from plugbridge.mcp_edge.transports.http.routing import Route, Router
from plugbridge.mcp_edge.transports.http.sessions import SESSION_HEADER, Sessions
from plugbridge.plugins.leases import Leases
from plugbridge.state.roster import SILENCE_LIMIT, Peer
from plugbridge.telemetry.log import log
from plugbridge.web.connections import WARNING_INTERVAL, Connections
from plugbridge.web.relayed import MISDIRECTED, PROBE_METHOD, RELAY_HEADER, sign

# A call has no other timeout here, since the holder keeps its deadline. It allows for one lost packet.
CONNECT_SECONDS = 2.0
# Only a holder that has stalled for so long that it counts as gone takes longer to answer a probe.
PROBE_SECONDS = SILENCE_LIMIT
# A URL that the holder has not answered for this long is probed. Another program may have its address now.
TRUST_SECONDS = 1.0
# Below the time after which a draining holder closes an idle connection, so no request meets a closed one.
KEEP_ALIVE_SECONDS = 1.0
MAX_IDLE_CONNECTIONS = 64
# The event loop empties a socket's buffer at once, so the usual megabytes would be held for each slow client.
RECEIVE_BUFFER_BYTES = 96 * 1024
# The lease may have moved, and its next holder may have gone.
MAX_ATTEMPTS = 3

_OF_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", RELAY_HEADER}
# This bridge has acted on these.
_NOT_SENT = {*_OF_ONE_HOP, "host", "origin", "content-length", "expect"}
_NOT_RETURNED = {*_OF_ONE_HOP, "date"}


class _NotServed(Exception):
    """The request did not reach the holder. The text follows the holder's URL in a sentence."""


class _Moved(Exception):
    """The bridge says that it no longer holds the lease."""


class Relay:
    def __init__(self, bridge: Bridge, leases: Leases, sessions: Sessions, connections: Connections) -> None:
        """A connection to a holder counts in its user's share of `connections`, as the client's own does."""
        self.key = leases.roster.key
        self._bridge = bridge
        self._leases = leases
        self._sessions = sessions
        self._connections = connections
        self._router = Router(bridge.registry, bridge.dispatcher)
        self._running: set[anyio.CancelScope] = set()
        self._next_warning = 0.0

    async def __aenter__(self) -> None:
        self._leases.start()

    async def __aexit__(self, *exception: object) -> None:
        await self._leases.aclose()
        if "_transport" in vars(self):
            await self._transport.aclose()

    async def serve(self, body: Any, trip: RoundTrip, serve_here: Callable[[], Awaitable[None]]) -> None:
        """Raises Refused, or CallError for a request whose holder will give no answer.

        What cannot be passed on is served here, where `Leases.invoke` refuses to start a second instance.
        """
        route = await self._router.route(body, trip.identity.as_caller()) if self._leases.are_needed else None
        if route is None or not route.owners:
            await serve_here()
            return
        with self._leases.pinned(route.owners[0]):
            if RELAY_HEADER in trip.headers:
                await self._check_is_holder(route)
            elif await self._pass_on(route, trip):
                return
            await serve_here()

    def cut_off(self) -> None:
        """Ends the requests that are still open, so that each gets a reply."""
        for scope in self._running:
            scope.cancel()

    @cached_property
    def _transport(self) -> httpx2.AsyncHTTPTransport:
        """Unlike a client, a transport follows no redirect, uses no proxy variable and keeps no cookie."""
        limits = httpx2.Limits(
            max_connections=None,
            max_keepalive_connections=MAX_IDLE_CONNECTIONS,
            keepalive_expiry=KEEP_ALIVE_SECONDS,
        )
        buffer = socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES
        return httpx2.AsyncHTTPTransport(limits=limits, socket_options=[buffer])

    async def _check_is_holder(self, route: Route) -> None:
        if self._bridge.is_draining:
            with suppress(CallError):
                await self._leases.roster.beat()  # So that the sender finds the lease free.
        elif await self._holder(route, may_remember=False) is None:
            return
        raise Refused(MISDIRECTED, "This bridge does not hold the caller's instances.")

    async def _holder(self, route: Route, *, may_remember: bool) -> Peer | None:
        with suppress(CallError):
            for owner in route.owners:
                peer = self._leases.last_holder(owner) if may_remember else None
                peer = peer or await self._leases.other_holder(owner, claim=route.starts_instance)
                if peer or self._leases.holds(owner):
                    return peer
        return None

    async def _pass_on(self, route: Route, trip: RoundTrip) -> bool:
        """Returns whether another bridge has served it."""
        for attempt in range(MAX_ATTEMPTS):
            if self._bridge.dispatcher.is_closed:
                break
            peer = await self._holder(route, may_remember=attempt == 0)
            if peer is None:
                break
            await self._connections.unread.wait(Hold(self._connections.unread, trip.user), 0)
            await self._sessions.keep_stored(trip.headers.get(SESSION_HEADER, ""), trip.user)
            url = peer.url  # A reload of that bridge may change it between the probe and the request.
            try:
                await self._probe(peer, url)
                if not peer.takes_calls:
                    continue
                await self._send_to(peer, url, trip)
            except _Moved:
                continue
            except _NotServed as problem:
                peer.answered_at.clear()
                if not await self._has_left(peer, problem):
                    break
            else:
                return True
        return False

    async def _has_left(self, peer: Peer, problem: _NotServed) -> bool:
        try:
            if await self._leases.roster.has_left(peer):
                return True
        except CallError:
            return False
        if time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + WARNING_INTERVAL
            log.error(
                "calls cannot be passed to a bridge that is running, since %s %s. On that bridge, "
                "set http.peer_url to an address that leads to it alone, and not to the load balancer",
                peer.url,
                problem,
            )
        return False

    async def _probe(self, peer: Peer, url: str) -> None:
        """Raises _NotServed unless the URL leads to that bridge, so that no token goes to anything else."""
        if time.monotonic() < peer.answered_at.get(url, -math.inf) + TRUST_SECONDS:
            return
        request = httpx2.Request(
            PROBE_METHOD,
            url.rstrip("/") + "/mcp",
            headers={RELAY_HEADER: sign(peer.key, None)},
            extensions={"timeout": {"connect": CONNECT_SECONDS, "read": PROBE_SECONDS}},
        )
        with self._while_wanted(peer):
            try:
                response = await self._transport.handle_async_request(request)
                await response.aread()
            except httpx2.TransportError as error:
                raise _NotServed(f"cannot be reached: {_describe(error)}") from None
            if RELAY_HEADER not in response.headers:
                raise _NotServed(f"is answered by something else, with HTTP {response.status_code}")
            peer.answered_at[url] = time.monotonic()
            return
        raise _NotServed("did not answer")

    @contextmanager
    def _while_wanted(self, peer: Peer) -> Iterator[anyio.CancelScope]:
        """The block is cancelled if that bridge goes, or this one stops."""
        with anyio.CancelScope() as scope:
            peer.on_gone.add(scope.cancel)
            self._running.add(scope)
            try:
                yield scope
            finally:
                peer.on_gone.discard(scope.cancel)
                self._running.discard(scope)

    async def _send_to(self, peer: Peer, url: str, trip: RoundTrip) -> None:
        """If the client goes, so does this connection, which means to the holder what the client's would."""
        problem = "was given up before it had answered"
        with Hold(self._connections.places, trip.user) as place, self._bridge.dispatcher.calls:
            if not place.take(1):
                raise Refused(429, "Too many requests and streams are open. Let some end, and try again.")
            with self._while_wanted(peer) as scope:
                trip.connection.when_lost(scope.cancel)
                try:
                    await self._exchange(peer, url, trip)
                    return
                except httpx2.TransportError as error:
                    problem = f"broke off: {_describe(error)}"
        peer.answered_at.clear()
        if not trip.connection.is_lost:
            log.warning("a request was passed to the bridge at %s, which %s", url, problem)
            message = "The bridge that holds your instance was lost before it had answered."
            raise CallError("unavailable", message, retryable=True, may_have_run=True)

    async def _exchange(self, peer: Peer, url: str, trip: RoundTrip) -> None:
        try:
            response = await self._transport.handle_async_request(self._request(peer, url, trip))
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise _NotServed(f"cannot be reached: {_describe(error)}") from None
        except httpx2.LocalProtocolError:
            raise Refused(400, "A header is not valid HTTP.") from None
        try:
            status = response.status_code
            if RELAY_HEADER not in response.headers:
                problem = f"is answered by something else, with HTTP {status}"
                # Any other status may come after the call has run, as a proxy's 408 or 502 does.
                raise _NotServed(problem) if status == MISDIRECTED else httpx2.RemoteProtocolError(problem)
            peer.answered_at[url] = time.monotonic()
            if status == MISDIRECTED:
                raise _Moved
            await trip.forward(status, _without(_NOT_RETURNED, response.headers.raw), response.aiter_raw())
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()

    def _request(self, peer: Peer, url: str, trip: RoundTrip) -> httpx2.Request:
        client = client_address(trip.connection.peer, trip.headers, self._bridge.config.http.trusted_proxies)
        headers = _without(_NOT_SENT, trip.scope["headers"])
        headers.append((RELAY_HEADER.encode(), sign(peer.key, client).encode()))
        return httpx2.Request(
            "POST",
            url.rstrip("/") + quote(trip.scope["path"]),
            headers=headers,
            content=trip.body,
            extensions={"timeout": {"connect": CONNECT_SECONDS}},
        )


def _without(names: set[str], headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    lowered = ((name.lower(), value.strip()) for name, value in headers)
    return [(name, value) for name, value in lowered if name.decode("latin-1") not in names]


def _describe(error: Exception) -> str:
    return str(error) or type(error).__name__
