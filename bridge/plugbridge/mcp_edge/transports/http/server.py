"""Puts the routes together, and serves them with uvicorn."""

import asyncio
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Literal, cast

import uvicorn
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from plugbridge.admin.approvals import approval_routes
from plugbridge.admin.console.page import CONSOLE_PATH, Page
from plugbridge.admin.console.routes import ConsoleRoutes
from plugbridge.admin.prometheus import Exporter
from plugbridge.admin.routes import AdminRoutes
from plugbridge.bridge import Bridge
from plugbridge.core.concurrency import keep_running
from plugbridge.mcp_edge.protocol.server import LAST_OUTPUT_WAIT, McpServer, message_limit
from plugbridge.mcp_edge.transports.http.connections import Connections, connection_of
from plugbridge.mcp_edge.transports.http.endpoint import Endpoint
from plugbridge.mcp_edge.transports.http.gate import Gate, is_mcp
from plugbridge.mcp_edge.transports.http.sessions import Sessions
from plugbridge.telemetry.log import announce, log

# How long the last responses have to leave before their connections are cut.
CLOSE_WAIT = 1
# Longer than the minute for which clients and proxies reuse a connection, so none meets a closed one.
KEEP_ALIVE = 75

# With "dev", the console also shows the arguments and results of recent calls.
Console = Literal["off", "on", "dev"]


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, since plugins must stop too."""
        yield


async def serve_http(
    bridge: Bridge, listener: socket.socket, console: Console, finish: asyncio.Event
) -> None:
    """Serves until `finish` is set, and then lets the last answers leave."""
    host, port = listener.getsockname()[:2]
    host = f"[{host}]" if ":" in host else host
    mcp = McpServer(bridge)
    sessions = Sessions(bridge, mcp.watches)
    connections = Connections(lambda: bridge.config.http, mcp.unread)
    admin = AdminRoutes(bridge, mcp, sessions)
    guarded = [
        Route("/status", admin.status),
        Route("/cancel", admin.cancel, methods=["POST"]),
        Route("/metrics", Exporter(bridge).respond),
        *approval_routes(bridge),
    ]
    if console != "off":
        guarded += ConsoleRoutes(bridge, keeps_contents=console == "dev").routes()
    admin_key, page = secrets.token_urlsafe(24), None if console == "off" else Page()
    tell_admin = partial(_tell_admin, bridge, f"http://{host}:{port}", admin_key, console)
    gate = Gate(
        _mcp_or(Endpoint(bridge, mcp, sessions), Router(guarded, redirect_slashes=False)),
        bridge,
        admin_key,
        page,
        on_reload=tell_admin,
    )
    # Probes come with any Host and no credential, and learn nothing but yes or no.
    probes = [Route("/healthz", admin.healthz), Route("/readyz", admin.readyz)]
    routes = _mcp_or(gate, Router(probes, redirect_slashes=False, default=gate))

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # A redirect would name http://, since the bridge cannot know that a proxy added TLS.
        scope["path"] = scope["path"].rstrip("/") or "/"
        connection = connection_of(scope)
        connection.begin_request()
        try:
            await routes(scope, receive, send)
        finally:
            connection.end_request(_body_size(scope, message_limit(bridge)))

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
    # Until then, a cancel that reached another bridge would be lost.
    await bridge.peers.settled()
    chores = [
        keep_running(connections.enforce_time_limits, "timing connections"),
        keep_running(sessions.expire, "expiring sessions"),
    ]
    try:
        serving = asyncio.create_task(server.serve([listener]))
        log.info("listening on http://%s:%d/mcp", host, port)
        tell_admin()
        finishing = asyncio.create_task(finish.wait())
        # If the server fails, the bridge stops rather than run on with nobody able to reach it.
        await asyncio.wait([serving, finishing], return_when=asyncio.FIRST_COMPLETED)
        finishing.cancel()
        mcp.close()
        sessions.close()
        await gate.posts.drained(LAST_OUTPUT_WAIT)
        server.should_exit = True
        await serving
    finally:
        for chore in chores:
            chore.cancel()


def _tell_admin(bridge: Bridge, address: str, key: str, console: Console) -> None:
    """A browser never sends a link's fragment, so the key reaches no server's log."""
    config = bridge.config
    plugins = config.plugins.values()
    approvers = {each.approve for each in plugins} | {
        tool.approve for each in plugins for tool in each.tools.values()
    }
    if console != "off" and config.auth:
        _announce_once(f"the console is at {address}{CONSOLE_PATH}")
    elif console != "off":
        _announce_once(f"the console is at {address}{CONSOLE_PATH}#key={key}")
    elif config.auth is None and "admin" in approvers:
        _announce_once(f"to decide approvals: PLUGBRIDGE_TOKEN={key} plugbridge approvals {address}")


@cache
def _announce_once(line: str) -> None:
    """A reload may be what makes the key needed, but most reloads bring no news."""
    announce(line)


def _mcp_or(mcp: ASGIApp, router: Router) -> ASGIApp:
    return lambda scope, receive, send: (mcp if is_mcp(scope) else router)(scope, receive, send)


def _body_size(scope: Scope, most: int) -> int:
    """What the request declared, or `most` if its body comes in chunks."""
    for name, value in scope["headers"]:
        if name == b"content-length":
            return int(value)
        if name == b"transfer-encoding":
            return most
    return 0
