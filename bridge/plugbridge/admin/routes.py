"""The HTTP routes for operators and their machines."""

import asyncio
from collections.abc import Sized

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from plugbridge.admin.confined import Sight
from plugbridge.bridge import Bridge
from plugbridge.core.errors import CallError
from plugbridge.mcp_edge.protocol.requests import HEADERS, IDENTITY, MAX_ID_LENGTH, caller_of
from plugbridge.mcp_edge.protocol.server import McpServer
from plugbridge.state.peers import Cancel


class AdminRoutes:
    def __init__(self, bridge: Bridge, server: McpServer, sessions: Sized) -> None:
        self._bridge = bridge
        self._server = server
        self._sessions = sessions

    async def healthz(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(self, request: Request) -> Response:
        return PlainTextResponse("ready\n") if self._bridge.ready else PlainTextResponse("not ready\n", 503)

    async def cancel(self, request: Request) -> Response:
        """202 whether or not there is such a call, so that nobody learns which calls exist."""
        identity, headers = request.scope[IDENTITY], request.scope[HEADERS]
        if correlation_id := headers.get("x-llm-cancel", "")[:MAX_ID_LENGTH]:
            try:
                await self._bridge.cancel_everywhere(Cancel(identity.tenant, identity.user, correlation_id))
            except CallError as error:
                return PlainTextResponse(f"{error.message}\n", 503, {"Retry-After": "1"})
        return Response(status_code=202)

    async def status(self, request: Request) -> Response:
        identity = request.scope[IDENTITY]
        sight = Sight(self._bridge, caller_of(identity))
        plugins, reload_error = sight.status(), self._bridge.reload_error
        if reload_error and not sight.sees_all:
            reload_error = "the bridge's log says why"  # It names files, plugins and their settings.
        for breaker in (each for plugin in plugins for each in plugin["open_breakers"]):
            if not sight.is_operator and breaker["tenant"] not in (identity.tenant, *identity.tenants):
                breaker.update(tenant=None, fault=None)
        return JSONResponse(
            {
                "version": self._server.version,
                "ready": self._bridge.ready,
                "reload_error": reload_error or None,
                "sessions": len(self._sessions),
                "debug": {"tasks": len(asyncio.all_tasks())},
                "plugins": plugins,
            }
        )
