"""What every HTTP request passes before it reaches MCP or any detail of the bridge."""

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from plugbridge.bridge import Bridge
from plugbridge.config import Config, HttpConfig
from plugbridge.tally import Tally


class Gate:
    def __init__(self, app: ASGIApp, bridge: Bridge, bound_host: str) -> None:
        self.posts = Tally()
        """Requests whose answers have not left yet."""
        self._app = app
        self._bridge = bridge
        self._bound_host = bound_host
        self._config: Config | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._config is not self._bridge.config:
            self._config = self._bridge.config
            self._security = _security(self._config.http, self._bound_host)
        if refusal := await self._security.validate_request(Request(scope)):
            await refusal(scope, receive, send)
        elif scope["method"] == "POST":
            with self.posts:
                await self._app(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def _security(config: HttpConfig, bound_host: str) -> TransportSecurityMiddleware:
    """Host and Origin are checked so that a web page cannot reach the bridge through the user's browser."""
    local = _on_any_port(["localhost", "127.0.0.1", "[::1]", bound_host])
    return TransportSecurityMiddleware(
        TransportSecuritySettings(
            allowed_hosts=[*local, *_on_any_port(list(config.allowed_hosts))],
            allowed_origins=[*(f"http://{host}" for host in local), *config.allowed_origins],
        )
    )


def _on_any_port(hosts: list[str]) -> list[str]:
    return [*hosts, *(f"{host}:*" for host in hosts)]
