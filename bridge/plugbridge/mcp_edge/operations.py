"""The HTTP routes for operators and their machines."""

import asyncio

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from plugbridge.bridge import Bridge
from plugbridge.mcp_edge.server import McpServer


class Operations:
    def __init__(self, bridge: Bridge, server: McpServer) -> None:
        self._bridge = bridge
        self._server = server

    async def healthz(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(self, request: Request) -> Response:
        return PlainTextResponse("ready\n") if self._bridge.ready else PlainTextResponse("not ready\n", 503)

    async def status(self, request: Request) -> Response:
        return JSONResponse(
            {
                "version": self._server.version,
                "ready": self._bridge.ready,
                "sessions": self._server.subscriptions.sessions,
                "tasks": len(asyncio.all_tasks()),
                "plugins": self._bridge.status(),
            }
        )
