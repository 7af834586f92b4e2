"""The Streamable HTTP transport."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.routing import Route, Router

from plugbridge.bridge import Bridge
from plugbridge.config import HttpConfig
from plugbridge.log import log
from plugbridge.mcp_edge.server import McpServer, message_limit

# How long the last responses have to leave before their connections are cut.
CLOSE_WAIT = 1
# Longer than the minute for which clients and proxies reuse a connection, so none meets a closed one.
KEEP_ALIVE = 75


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, since plugins must stop too."""
        yield


async def serve_http(bridge: Bridge, listener: socket.socket) -> None:
    """Serves until this is cancelled."""
    host, port = listener.getsockname()[:2]
    host = f"[{host}]" if ":" in host else host
    sessions = StreamableHTTPSessionManager(
        McpServer(bridge),
        json_response=bridge.config.http.json_response,
        json_cancel_on_disconnect=True,
        security_settings=_security(bridge.config.http, host),
        max_request_body_size=message_limit(bridge),
    )
    server = _Uvicorn(
        uvicorn.Config(
            Router([Route("/mcp", StreamableHTTPASGIApp(sessions))]),
            http="httptools",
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
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            server.should_exit = True
    # Leaving the sessions has ended their streams, which would otherwise hold the connections open.
    await serving


def _security(config: HttpConfig, bound_host: str) -> TransportSecuritySettings:
    """Host and Origin are checked so that a web page cannot reach the bridge through the user's browser."""
    local = _on_any_port(["localhost", "127.0.0.1", "[::1]", bound_host])
    return TransportSecuritySettings(
        allowed_hosts=[*local, *_on_any_port(list(config.allowed_hosts))],
        allowed_origins=[*(f"http://{host}" for host in local), *config.allowed_origins],
    )


def _on_any_port(hosts: list[str]) -> list[str]:
    return [*hosts, *(f"{host}:*" for host in hosts)]
