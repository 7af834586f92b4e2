"""Hands the MCP endpoint and the admin routes to the HTTP server."""

import asyncio
import secrets
import socket
from functools import cache
from typing import Literal

from starlette.routing import Route, Router

from plugbridge.admin import routes as admin
from plugbridge.admin.approvals import approval_routes
from plugbridge.admin.console.page import CONSOLE_PATH, Page
from plugbridge.admin.console.routes import ConsoleRoutes
from plugbridge.admin.guard import guard
from plugbridge.admin.prometheus import Exporter
from plugbridge.bridge import Bridge
from plugbridge.config import Config
from plugbridge.core.concurrency import keep_running
from plugbridge.mcp_edge.protocol.server import McpServer, message_limit
from plugbridge.mcp_edge.transports.http.endpoint import Endpoint
from plugbridge.mcp_edge.transports.http.sessions import Sessions
from plugbridge.telemetry.log import announce, log
from plugbridge.web import server
from plugbridge.web.connections import Connections
from plugbridge.web.gate import Gate, Routes

# With "dev", the console also shows the arguments and results of recent calls.
Console = Literal["off", "on", "dev"]


async def serve_http(
    bridge: Bridge, listener: socket.socket, console: Console, finish: asyncio.Event
) -> None:
    """Serves until `finish` is set, and then lets the last answers leave."""
    host, port = listener.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    admin_key = secrets.token_urlsafe(24)

    def config() -> Config:
        return bridge.config

    def tell_admin() -> None:
        _tell_admin(bridge.config, address, admin_key, console)

    async def finished() -> None:
        await finish.wait()
        mcp.close()
        sessions.close()

    mcp = McpServer(bridge)
    sessions = Sessions(
        lambda: bridge.config.http,
        bridge.state.sessions,
        bridge.peers,
        mcp.watches,
        is_shared=bool(bridge.config.state.url),
    )
    for_admins = approval_routes(bridge.approvals, config)
    if console != "off":
        for_admins += ConsoleRoutes(bridge, keeps_contents=console == "dev").routes()
    others = [
        admin.status(bridge, mcp.version, sessions),
        admin.cancel(bridge.cancel_everywhere),
        Route("/metrics", Exporter(bridge).respond),
        *(guard(route, config) for route in for_admins),
    ]
    routes = Routes(
        mcp=Endpoint(mcp, sessions, bridge.notices, config).serve,
        others=Router(others, redirect_slashes=False),
        probes=admin.probes(lambda: bridge.ready),
        page=None if console == "off" else Page().find,
        key_set=lambda: bridge.signer.key_set if bridge.signer else None,
    )
    gate = Gate(routes, config, bridge.view, message_limit, admin_key, on_reload=tell_admin)
    connections = Connections(lambda: bridge.config.http, mcp.unread)
    # Until then, a cancel that reached another bridge would be lost.
    await bridge.peers.settled()
    log.info("listening on %s/mcp", address)
    tell_admin()
    expiring = keep_running(sessions.expire, "expiring sessions")
    try:
        await server.serve(gate, listener, connections, until=finished())
    finally:
        expiring.cancel()


def _tell_admin(config: Config, address: str, key: str, console: Console) -> None:
    """A browser never sends a link's fragment, so the key reaches no server's log."""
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
