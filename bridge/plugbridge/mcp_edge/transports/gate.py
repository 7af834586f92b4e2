"""What every HTTP request passes before it reaches MCP or any detail of the bridge."""

import functools
from urllib.parse import urlsplit

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plugbridge.access.authentication import Authenticator, Identity, Refusal
from plugbridge.bridge import Bridge
from plugbridge.config import HttpConfig
from plugbridge.core.tasks import InFlight
from plugbridge.mcp_edge.admin import discovery
from plugbridge.mcp_edge.protocol.requests import HEADERS, IDENTITY
from plugbridge.mcp_edge.protocol.subscriptions import Subscriptions
from plugbridge.telemetry.log import log


class Gate:
    def __init__(self, app: ASGIApp, bridge: Bridge, subscriptions: Subscriptions) -> None:
        self.posts = InFlight()
        """Requests whose answers have not left yet."""
        self._app = app
        self._bridge = bridge
        self._subscriptions = subscriptions
        self._config = bridge.config
        self._authenticator = Authenticator(bridge.config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        response = await refuse_foreign(request, self._bridge.config.http)
        if response is None and discovery.is_public(scope["path"]):
            response = discovery.publish(request, self._bridge)
        if response is None:
            scope[HEADERS] = _headers(scope)
            try:
                identity = scope[IDENTITY] = await self._identify(scope)
            except Refusal as refusal:
                log.info("refused %s with %d: %s", _peer(scope), refusal.status, refusal.reason)
                response = discovery.refuse(request, self._bridge.config, refusal)
            else:
                scope["user"] = _owner(identity.tenant, identity.user)
                return await self._serve(scope, receive, send)
        return await response(scope, receive, send)

    async def _identify(self, scope: Scope) -> Identity:
        if self._config is not self._bridge.config:
            self._config = self._bridge.config
            self._authenticator = Authenticator(self._config, self._authenticator)
        return await self._authenticator.identify(_peer(scope), scope[HEADERS])

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            await (self._subscribe if scope["path"] == "/mcp" else self._app)(scope, receive, send)
            return
        listens = scope[HEADERS].get("mcp-method") == "subscriptions/listen"
        with self.posts:
            await (self._subscribe if listens else self._app)(scope, receive, send)

    async def _subscribe(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A stream may outlast its credential, so that is checked again before each event."""

        async def send_if_allowed(message: Message) -> None:
            if stream.cancel_called:
                return
            if message.get("more_body") and not await self._still_allowed(scope):
                await send({"type": "http.response.body"})
                stream.cancel()
            else:
                await send(message)

        self._subscriptions.renew(scope[HEADERS].get("mcp-session-id", ""), scope[IDENTITY])
        with anyio.CancelScope() as stream:
            await self._app(scope, receive, send_if_allowed)

    async def _still_allowed(self, scope: Scope) -> bool:
        try:
            return bool(await self._identify(scope) == scope[IDENTITY])
        except Refusal:
            return False


@functools.lru_cache(1024)
def _owner(tenant: str, user: str) -> AuthenticatedUser:
    """The SDK lets only the same user use a session again."""
    return AuthenticatedUser(AccessToken(token="", client_id=tenant, subject=user, scopes=[]))


def _peer(scope: Scope) -> str:
    return str((scope.get("client") or ("",))[0])


def _headers(scope: Scope) -> dict[str, str]:
    """As UTF-8, so that an id means the same in a header as in `_meta`."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


async def refuse_foreign(request: Request, config: HttpConfig) -> Response | None:
    return await _checker(config, request.scope["server"][0]).validate_request(request)


@functools.lru_cache(16)
def _checker(config: HttpConfig, own_address: str) -> TransportSecurityMiddleware:
    """The IP address that the request came to is allowed as a Host too. DNS rebinding needs a name."""
    own_address = own_address.removeprefix("::ffff:")
    own = _on_any_port(["localhost", "127.0.0.1", "[::1]"])
    hosts = [f"[{own_address}]" if ":" in own_address else own_address, *config.allowed_hosts]
    origins = [*(f"http://{host}" for host in own), *config.allowed_origins]
    if config.public_url:
        public = urlsplit(config.public_url)
        hosts.append(public.netloc.removesuffix(f":{public.port}"))
        # A browser leaves out the usual port.
        origins.append(
            f"{public.scheme}://{public.netloc}".removesuffix(":443" if public.scheme == "https" else ":80")
        )
    return TransportSecurityMiddleware(
        TransportSecuritySettings(allowed_hosts=[*own, *_on_any_port(hosts)], allowed_origins=origins)
    )


def _on_any_port(hosts: list[str]) -> list[str]:
    return [*hosts, *(f"{host}:*" for host in hosts)]
