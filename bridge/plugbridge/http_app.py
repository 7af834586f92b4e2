"""Hands the MCP endpoint, the pages and the admin routes to the HTTP server."""

import asyncio
import secrets
import socket
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING, Literal

from starlette.routing import Route, Router

from plugbridge.admin import routes as admin
from plugbridge.admin.approvals import approval_routes
from plugbridge.admin.confined import Sight
from plugbridge.admin.console.activity import Activity
from plugbridge.admin.console.page import CONSOLE_PATH, Page
from plugbridge.admin.console.plugins import PluginRoutes
from plugbridge.admin.console.routes import ConsoleRoutes
from plugbridge.admin.console.sign_in import SignIn
from plugbridge.admin.credentials import credential_routes
from plugbridge.admin.guard import guard
from plugbridge.admin.instances import Stopper
from plugbridge.admin.prometheus import Exporter
from plugbridge.bridge import Bridge
from plugbridge.config import Config, is_loopback
from plugbridge.connect.api import api_routes
from plugbridge.connect.offers import Offers
from plugbridge.connect.pages import Pages
from plugbridge.core.call import Caller
from plugbridge.core.concurrency import keep_running
from plugbridge.mcp_edge.protocol.server import McpServer, message_limit
from plugbridge.mcp_edge.transports.http.endpoint import Endpoint
from plugbridge.mcp_edge.transports.http.session_archive import Archive
from plugbridge.mcp_edge.transports.http.sessions import Sessions
from plugbridge.plugins.leases import Leases
from plugbridge.state.roster import Roster
from plugbridge.telemetry.log import announce, log
from plugbridge.web.connections import Connections
from plugbridge.web.gate import Gate, Routes
from plugbridge.web.own_address import link_to
from plugbridge.web.relayed import OwnUrl, url_of
from plugbridge.web.server import Server

if TYPE_CHECKING:
    from plugbridge.mcp_edge.transports.http.relay import Relay

# With "dev", the console also shows the arguments and results of recent calls.
Console = Literal["off", "on", "dev"]


async def serve_http(
    bridge: Bridge, listener: socket.socket, console: Console, finish: asyncio.Event
) -> None:
    """Serves until `finish` is set, and then lets the last answers leave."""
    address = url_of(*listener.getsockname()[:2])
    bridge.vault.listening_at = link_to(*listener.getsockname()[:2])
    admin_key = secrets.token_urlsafe(24)

    def config() -> Config:
        return bridge.config

    def tell_admin() -> None:
        _tell_admin(bridge.config, address, admin_key, console)

    def end_streams() -> None:
        sessions.close()
        mcp.end_subscriptions()
        if relay is None:  # With no other bridge to take an answer, none can come.
            mcp.close()
            bridge.vault.end_waits()

    async def turn_clients_away() -> None:
        if bridge.dispatcher.leases:  # First, or the others would take a refused connection for a fault.
            await bridge.dispatcher.leases.roster.leave()
        await server.drain(end_streams)

    async def finished() -> None:
        await finish.wait()
        mcp.close()
        sessions.close()
        if relay:
            relay.cut_off()

    mcp = McpServer(bridge)
    sessions = Sessions(
        lambda: bridge.config.http,
        bridge.state.sessions,
        Archive(bridge.state.records),
        bridge.peers,
        mcp.watches,
        is_shared=bool(bridge.config.state.url),
    )
    connections = Connections(lambda: bridge.config.http, mcp.unread)
    relay = _relay(bridge, listener, sessions, connections) if bridge.config.state.url else None
    offers = Offers(config, bridge.catalog, bridge.vault)
    others = _admin_routes(bridge, console, mcp.version, sessions) + api_routes(config, offers, bridge.vault)
    pages = [Pages(config, offers, bridge.vault).find]
    if console != "off":
        # Not at `public_url`, where a proxy often passes no admin route.
        bridge.webhook.own_console = bridge.vault.listening_at + CONSOLE_PATH
        pages += [SignIn(config, bridge.vault.listening_at).find, Page().find]
    routes = Routes(
        mcp=Endpoint(mcp, sessions, bridge.notices, config, relay).serve,
        others=Router(others, redirect_slashes=False),
        probes=admin.probes(lambda: bridge.ready),
        pages=pages,
        has_console=console != "off",
        key_set=lambda: bridge.signer.key_set if bridge.signer else None,
    )
    relay_key = relay.key if relay else None
    gate = Gate(routes, config, bridge.view, message_limit, admin_key, relay_key, on_reload=tell_admin)
    server = Server(gate, listener, connections)
    bridge.turn_clients_away = turn_clients_away
    # Until then, a cancel that reached another bridge would be lost.
    await bridge.peers.settled()
    log.info("listening on %s/mcp", address)
    tell_admin()
    if console == "dev":
        _tell_author(bridge.config, *listener.getsockname()[:2])
    expiring = keep_running(sessions.expire, "expiring sessions")
    try:
        async with relay or nullcontext():
            await server.serve(until=finished())
    finally:
        expiring.cancel()


def _relay(bridge: Bridge, listener: socket.socket, sessions: Sessions, connections: Connections) -> "Relay":
    """A lone bridge has no use for its HTTP client, which is slow to import."""
    from plugbridge.mcp_edge.transports.http.relay import Relay

    own_url = OwnUrl(listener, lambda: bridge.config)
    roster = Roster(bridge.state, own_url.find, lambda: bridge.is_draining)
    leases = bridge.dispatcher.leases = Leases(bridge.state.records, roster, bridge.registry)
    return Relay(bridge, leases, sessions, connections)


def _admin_routes(bridge: Bridge, console: Console, version: str | None, sessions: Sessions) -> list[Route]:
    def sight_of(caller: Caller) -> Sight:
        return Sight(caller, bridge.config, bridge.registry, bridge.status)

    exporter = Exporter(sight_of, bridge.reload_problem, bridge.history)
    bridge.recorder.readers.append(exporter.record)
    for_admins = approval_routes(bridge.approvals, lambda: bridge.config)
    for_admins += Stopper(bridge.registry, bridge.peers).routes()
    for_admins += credential_routes(bridge.vault)
    if console != "off":
        activity = Activity(keeps_contents=console == "dev")
        for_admins += PluginRoutes(sight_of, bridge.registry, bridge.vault, activity).routes()
        for_admins += ConsoleRoutes(
            lambda: bridge.config,
            lambda: bridge.ready,
            lambda: bridge.reload_error,
            sight_of,
            bridge.cancel,
            bridge.registry,
            bridge.recorder,
            bridge.history,
            bridge.tasks,
            bridge.approvals,
            bridge.budget,
            activity,
        ).routes()
    return [
        admin.status(sight_of, lambda: bridge.ready, bridge.reload_problem, version, sessions),
        admin.cancel(bridge.cancel_everywhere),
        Route("/metrics", exporter.respond),
        *(guard(route, lambda: bridge.config) for route in for_admins),
    ]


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
    elif config.auth is None:
        _log_once(f"to stop a plugin: PLUGBRIDGE_TOKEN={key} plugbridge stop {address} PLUGIN")


def _tell_author(config: Config, host: str, port: int) -> None:
    url = f"{link_to(host, port)}/mcp"
    token = " with a token" if config.auth else ""
    announce(f"connect a client to {url}{token}; for its entry: plugbridge client-config CLIENT --url {url}")
    if not is_loopback(host):
        log.warning("other machines can call, and `dev` shows admins every call's arguments and results")


@cache
def _announce_once(line: str) -> None:
    """A reload may be what makes the key needed, but most reloads bring no news."""
    announce(line)


@cache
def _log_once(line: str) -> None:
    log.info("%s", line)
