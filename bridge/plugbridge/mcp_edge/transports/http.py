"""The Streamable HTTP transport."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from plugbridge.bridge import Bridge
from plugbridge.mcp_edge.admin.prometheus import Exporter
from plugbridge.mcp_edge.admin.routes import AdminRoutes
from plugbridge.mcp_edge.protocol.server import LAST_OUTPUT_WAIT, McpServer, message_limit
from plugbridge.mcp_edge.transports import answer_stream
from plugbridge.mcp_edge.transports.bulk_http import BulkMiddleware
from plugbridge.mcp_edge.transports.corking import CorkedProtocol
from plugbridge.mcp_edge.transports.gate import Gate
from plugbridge.telemetry.log import log

# How long the last responses have to leave before their connections are cut.
CLOSE_WAIT = 1
# Longer than the minute for which clients and proxies reuse a connection, so none meets a closed one.
KEEP_ALIVE = 75


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, since plugins must stop too."""
        yield


async def serve_http(bridge: Bridge, listener: socket.socket, finish: asyncio.Event) -> None:
    """Serves until `finish` is set, and then lets the last answers leave."""
    host, port = listener.getsockname()[:2]
    host = f"[{host}]" if ":" in host else host
    mcp = McpServer(bridge)
    answer_stream.install()
    sessions = StreamableHTTPSessionManager(
        mcp,
        json_response=bridge.config.http.json_response,
        json_cancel_on_disconnect=True,
        # The gate does this, for every route and under the configuration of the moment.
        security_settings=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        session_idle_timeout=bridge.config.http.session_timeout,
        max_request_body_size=message_limit(bridge),
    )
    admin = AdminRoutes(bridge, mcp)
    endpoint = BulkMiddleware(StreamableHTTPASGIApp(sessions), mcp.input_schema, message_limit(bridge))
    guarded = [
        Route("/mcp", endpoint),
        Route("/status", admin.status),
        Route("/cancel", admin.cancel, methods=["POST"]),
        Route("/metrics", Exporter(bridge).respond),
    ]
    gate = Gate(_shortcut(endpoint, Router(guarded)), bridge, mcp.subscriptions)
    # Probes come with any Host and no credential, and learn nothing but yes or no.
    probes = [Route("/healthz", admin.healthz), Route("/readyz", admin.readyz)]
    server = _Uvicorn(
        uvicorn.Config(
            _shortcut(gate, Router(probes, redirect_slashes=False, default=gate)),
            interface="asgi3",
            http=CorkedProtocol,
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
    async with sessions.run():
        serving = asyncio.create_task(server.serve([listener]))
        log.info("listening on http://%s:%d/mcp", host, port)
        finishing = asyncio.create_task(finish.wait())
        # If the server fails, the bridge stops rather than run on with nobody able to reach it.
        await asyncio.wait([serving, finishing], return_when=asyncio.FIRST_COMPLETED)
        finishing.cancel()
        mcp.close()
        await gate.posts.drained(LAST_OUTPUT_WAIT)
        server.should_exit = True
    # Leaving the sessions has ended their streams, which would otherwise hold the connections open.
    await serving


def _shortcut(mcp: ASGIApp, router: Router) -> ASGIApp:
    """Nearly every request is for /mcp, and needs no routing."""
    return lambda scope, receive, send: (mcp if scope["path"] == "/mcp" else router)(scope, receive, send)
