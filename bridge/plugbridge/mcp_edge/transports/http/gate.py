"""What every HTTP request passes before it reaches MCP or any detail of the bridge."""

import functools
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from msgspec import structs
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plugbridge.access.authentication import Authenticator, Identity, Refusal, choose_toolsets
from plugbridge.admin import discovery, guard
from plugbridge.admin.console.page import Page, is_page
from plugbridge.bridge import Bridge
from plugbridge.config import Config, HttpConfig
from plugbridge.core.call import Caller
from plugbridge.core.concurrency import InFlight
from plugbridge.core.errors import CallError
from plugbridge.mcp_edge.protocol.requests import HEADERS, IDENTITY, REAUTHENTICATE
from plugbridge.telemetry.log import log


def is_mcp(scope: Scope) -> bool:
    """Whether the path is /mcp, or a toolset's /mcp/<name>."""
    return bool(scope["path"] == "/mcp" or scope["path"].startswith("/mcp/"))


class _Credential(NamedTuple):
    """All that decides who a request is from."""

    peer: str
    path: str
    headers: dict[str, str]


class Gate:
    def __init__(
        self, app: ASGIApp, bridge: Bridge, admin_key: str, page: Page | None, on_reload: Callable[[], None]
    ) -> None:
        """`page` is the console's, if it is served. The first request after a reload calls `on_reload`."""
        self.posts = InFlight()
        """Requests whose answers have not left yet."""
        self._app = app
        self._bridge = bridge
        self._config = bridge.config
        self._last_allowed: object = None
        self._admin_key = admin_key
        self._page = page
        self._on_reload = on_reload
        self._authenticator = Authenticator(bridge.config, admin_key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        settings = self._bridge.config.http
        scope[HEADERS] = _headers(scope)
        refusal = await self._refuse_foreign(scope, settings)
        if refusal:
            await refusal(scope, receive, send)
        elif self._page and is_page(scope["path"]):
            await self._page.respond(scope["path"])(scope, receive, send)
        elif (
            settings.allowed_origins
            and "origin" in scope[HEADERS]
            and not scope["path"].startswith(guard.PREFIX)
        ):
            await _with_cors(self._admit, settings.allowed_origins)(scope, receive, send)
        else:
            await self._admit(scope, receive, send)

    async def _refuse_foreign(self, scope: Scope, settings: HttpConfig) -> Response | None:
        """Nearly every request has the Host and Origin of the one before, which need no second check."""
        own_address, headers = scope["server"][0], scope[HEADERS]
        seen = settings, own_address, headers.get("host"), headers.get("origin")
        if seen == self._last_allowed:
            return None
        # The console calls from its own origin, which is the Host; and that must pass by itself.
        console_origin = f"http://{headers.get('host')}" if self._page else None
        own_origin = console_origin if console_origin == headers.get("origin") else None
        refusal = await _checker(settings, own_address, own_origin).validate_request(Request(scope))
        if refusal is None:
            self._last_allowed = seen
        return refusal

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(discovery.PUBLIC_PREFIX):
            await discovery.publish(Request(scope), self._bridge)(scope, receive, send)
            return
        credential, config = _credential_of(scope), self._bridge.config
        try:
            identity = scope[IDENTITY] = await self._identify(credential)
        except Refusal as refusal:
            log.info("refused %s with %d: %s", credential.peer, refusal.status, refusal.reason)
            await discovery.refuse(Request(scope), self._bridge.config, refusal)(scope, receive, send)
            return
        scope[REAUTHENTICATE] = functools.partial(self._reauthenticate, credential, identity, config)
        await self._serve(scope, receive, send)

    async def _reauthenticate(
        self, credential: _Credential, first: Identity, config: Config, caller: Caller
    ) -> Caller:
        """`first` is who the credential stood for under `config`, when the request came.

        A JWT that has merely expired since then still counts, since clients renew theirs every few minutes.
        """
        if config is self._bridge.config and time.time() < first.expires:
            return caller
        auth = self._bridge.config.auth
        if first.issuer and auth and auth.jwt == first.issuer:
            return caller
        try:
            now = await self._identify(credential)
            if (now.tenant, now.user) != (first.tenant, first.user):
                raise Refusal(403, "forbidden", "the token now stands for another user")
        except Refusal as refusal:
            message = f"Your access ended while the call was waiting: {refusal.reason}."
            raise CallError("permission_denied", message) from None
        return structs.replace(caller, scopes=now.scopes, view=now.view)

    async def _identify(self, credential: _Credential) -> Identity:
        if self._config is not self._bridge.config:
            self._config = self._bridge.config
            self._authenticator = Authenticator(self._config, self._admin_key, self._authenticator)
            self._on_reload()
        identity = await self._authenticator.identify(credential.peer, credential.headers)
        asked_for = credential.path.removeprefix("/mcp/") if credential.path.startswith("/mcp/") else None
        toolsets = choose_toolsets(identity, asked_for, self._config)
        if toolsets is None:
            return identity
        return replace(identity, view=self._bridge.view(toolsets, identity.scopes))

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            await (self._subscribe if is_mcp(scope) else self._app)(scope, receive, send)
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

        with anyio.CancelScope() as stream:
            await self._app(scope, receive, send_if_allowed)

    async def _still_allowed(self, scope: Scope) -> bool:
        try:
            return bool(await self._identify(_credential_of(scope)) == scope[IDENTITY])
        except Refusal:
            return False


@functools.lru_cache(4)
def _with_cors(app: ASGIApp, origins: tuple[str, ...]) -> ASGIApp:
    """Only these origins may read an answer in a browser, though loopback ones may send a request too."""
    patterns = (re.escape(each).replace(r"://\*", "://.+").replace(r":\*", ":[0-9]+") for each in origins)
    return CORSMiddleware(
        app,
        allow_origin_regex=f"(?i:{'|'.join(patterns)})",
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        expose_headers=["Mcp-Session-Id", "Mcp-Protocol-Version", "WWW-Authenticate", "Retry-After"],
    )


def _credential_of(scope: Scope) -> _Credential:
    return _Credential((scope.get("client") or ("",))[0], scope["path"], scope[HEADERS])


def _headers(scope: Scope) -> dict[str, str]:
    """As UTF-8, so that an id means the same in a header as in `_meta`."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


@functools.lru_cache(16)
def _checker(config: HttpConfig, own_address: str, own_origin: str | None) -> TransportSecurityMiddleware:
    """The IP address that the request came to is allowed as a Host too. DNS rebinding needs a name."""
    own_address = own_address.removeprefix("::ffff:")
    own = _on_any_port(["localhost", "127.0.0.1", "[::1]"])
    hosts = [f"[{own_address}]" if ":" in own_address else own_address, *config.allowed_hosts]
    origins = [*(f"http://{host}" for host in own), *config.allowed_origins]
    if config.public_url:
        public = urlsplit(config.public_url)
        hosts.append(public.netloc.removesuffix(f":{public.port}"))
    origins += filter(None, [config.public_origin, own_origin])
    return TransportSecurityMiddleware(
        TransportSecuritySettings(allowed_hosts=[*own, *_on_any_port(hosts)], allowed_origins=origins)
    )


def _on_any_port(hosts: list[str]) -> list[str]:
    return [*hosts, *(f"{host}:*" for host in hosts)]
