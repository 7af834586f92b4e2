"""What every HTTP request passes before it reaches MCP or any detail of the bridge."""

import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import anyio
from msgspec import structs
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plugbridge.access.authentication import (
    FORWARDING_HEADERS,
    MAX_ID_LENGTH,
    Authenticator,
    Identity,
    IpAddress,
    Refusal,
)
from plugbridge.access.entry import admit
from plugbridge.config import Config
from plugbridge.core.call import Caller, View
from plugbridge.core.errors import CallError
from plugbridge.credentials.vault import came_by
from plugbridge.telemetry.log import log
from plugbridge.web import discovery, relayed
from plugbridge.web.connections import CONNECTION, Connection

# Where the gate leaves its findings in a request's scope.
IDENTITY, HEADERS, REAUTHENTICATE = "plugbridge.identity", "plugbridge.headers", "plugbridge.reauthenticate"
# A page has this in place of an identity: an `Identify` for its request.
IDENTIFY = "plugbridge.identify"
# No other origin may read what is under this, whatever http.allowed_origins says.
ADMIN_PREFIX = "/admin/"

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_PORT = re.compile(r":[0-9]+\Z")

# Given a token and a tenant, or None, it says who would be calling /mcp with them. It raises Refusal.
Identify = Callable[[str | None, str | None], Awaitable[Identity]]


class Routes(NamedTuple):
    mcp: ASGIApp
    """Serves /mcp, and each toolset's /mcp/<name>."""
    others: ASGIApp
    """Serves every other path that needs a credential."""
    probes: Mapping[str, ASGIApp]
    """By path. Probes come with any Host and no credential, and learn nothing but yes or no."""
    pages: Sequence[Callable[[str], ASGIApp | None]]
    """Each finds what serves a path, if that is one of its own. A page needs no credential."""
    has_console: bool
    key_set: Callable[[], dict[str, Any] | None]
    """Gives the bridge's public keys, if it has any."""


class _Credential(NamedTuple):
    """All that decides who a request is from."""

    peer: IpAddress | None
    path: str
    headers: dict[str, str]


class Gate:
    def __init__(
        self,
        routes: Routes,
        config: Callable[[], Config],
        view: Callable[[Collection[str], tuple[str, ...], Identity], View],
        body_limit: Callable[[Config], int],
        admin_key: str,
        relay_key: str | None,
        on_reload: Callable[[], None],
    ) -> None:
        """Other bridges sign with `relay_key`. The first request after a reload calls `on_reload`."""
        self._relay_key = relay_key
        self._routes = routes
        self._config = config
        self._view = view
        self._body_limit = body_limit
        self._admin_key = admin_key
        self._on_reload = on_reload
        self._adopt(config(), None)

    def _adopt(self, config: Config, previous: Authenticator | None) -> None:
        """Builds all that depends on the configuration."""
        self._adopted = config
        self._authenticator = Authenticator(config, self._admin_key, previous)
        settings = config.http
        hosts = [*_LOOPBACK, *settings.allowed_hosts]
        origins = [f"http://{host}{port}" for host in _LOOPBACK for port in ("", ":*")]
        if settings.public_url:
            public = urlsplit(settings.public_url)
            hosts.append(public.netloc.removesuffix(f":{public.port}"))
        self._hosts = _pattern([*hosts, *(f"{host}:*" for host in hosts)])
        self._origins = _pattern([*origins, *settings.allowed_origins, settings.public_origin or ""])
        # Only these origins may read an answer in a browser, though loopback ones may send a request too.
        self._admit_with_cors = CORSMiddleware(
            self._admit,
            allow_origin_regex=_pattern(settings.allowed_origins).pattern,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Mcp-Session-Id", "Mcp-Protocol-Version", "WWW-Authenticate", "Retry-After"],
        )

    def _current(self) -> Config:
        if (config := self._config()) is not self._adopted:
            self._adopt(config, self._authenticator)
            self._on_reload()
        return config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A redirect would name http://, since the bridge cannot know that a proxy added TLS.
        path = scope["path"] = scope["path"].rstrip("/") or "/"
        headers = scope[HEADERS] = _headers(scope)
        came_by.set(headers.get("host", ""))
        connection: Connection = scope["state"][CONNECTION]
        connection.begin_request()
        try:
            app = self._routes.probes.get(path) or self._choose_app(scope)
            await app(scope, receive, send)
        finally:
            if "transfer-encoding" in headers:
                connection.end_request(self._body_limit(self._config()))
            else:
                connection.end_request(int(headers.get("content-length", 0)))

    def _choose_app(self, scope: Scope) -> ASGIApp:
        """A foreign Host or Origin gets a refusal. So does a repeated one, which has a comma by now."""
        settings, headers = self._current().http, scope[HEADERS]
        if relayed.RELAY_HEADER in headers:
            return self._admit_relayed
        host, origin = headers.get("host", ""), headers.get("origin")
        if not (self._hosts.fullmatch(host) or _is_address(host, scope["server"][0])):
            log.warning("Invalid Host header: %r", host[:MAX_ID_LENGTH])
            return PlainTextResponse("Invalid Host header", 421)
        page = self._find_page(scope["path"])
        # The console and the forms of a page call from their own origin, which is the Host.
        is_own = (page or self._routes.has_console) and origin == f"http://{host}"
        if origin and not (self._origins.fullmatch(origin) or is_own):
            log.warning("Invalid Origin header: %r", origin[:MAX_ID_LENGTH])
            return PlainTextResponse("Invalid Origin header", 403)
        if page:
            scope[IDENTIFY] = partial(self._identify_visitor, scope)
            return page
        if settings.allowed_origins and origin and not scope["path"].startswith(ADMIN_PREFIX):
            return self._admit_with_cors
        return self._admit

    def _find_page(self, path: str) -> ASGIApp | None:
        if not _is_mcp(path):
            for find in self._routes.pages:
                if page := find(path):
                    return page
        return None

    async def _identify_visitor(self, scope: Scope, token: str | None, tenant: str | None) -> Identity:
        headers = {name: value for name, value in scope[HEADERS].items() if name in FORWARDING_HEADERS}
        if token is not None:
            headers["authorization"] = f"Bearer {token}"
        if tenant is not None:
            headers["x-tenant-id"] = tenant
        credential = _Credential(scope["state"][CONNECTION].peer, "/mcp", headers)
        try:
            return await self._identify(credential)
        except Refusal as refusal:
            if token is not None:
                log.info("refused %s a sign-in: %s", credential.peer, refusal.reason)
            raise

    async def _admit_relayed(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The bridge that signed it has checked its Host and Origin. Its credential is checked here too."""
        header, key = scope[HEADERS][relayed.RELAY_HEADER], self._relay_key
        if not (key and relayed.is_signed(header, key) and _is_mcp(scope["path"])):
            refusal = PlainTextResponse("This request was not relayed to this bridge", relayed.MISDIRECTED)
            await refusal(scope, receive, send)
            return
        for name in FORWARDING_HEADERS:  # A proxy between the two bridges knows nothing of the client.
            scope[HEADERS].pop(name, None)

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (relayed.RELAY_HEADER.encode(), b"1")]
            await send(message)

        if scope["method"] == relayed.PROBE_METHOD:
            await Response(status_code=204)(scope, receive, send_marked)
        else:
            await self._admit_from(relayed.client_in(header), scope, receive, send_marked)

    def _admit(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._admit_from(scope["state"][CONNECTION].peer, scope, receive, send)

    async def _admit_from(self, peer: IpAddress | None, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers, config = scope["path"], scope[HEADERS], self._config()
        if path.startswith(discovery.PUBLIC_PREFIX):
            await discovery.publish(Request(scope), config, self._routes.key_set())(scope, receive, send)
            return
        credential = _Credential(peer, path, headers)
        try:
            identity = scope[IDENTITY] = await self._identify(credential)
        except Refusal as refusal:
            log.info("refused %s with %d: %s", credential.peer, refusal.status, refusal.reason)
            await discovery.refuse(Request(scope), self._config(), refusal)(scope, receive, send)
            return
        scope[REAUTHENTICATE] = partial(self._reauthenticate, credential, identity, config)
        if not _is_mcp(path):
            await self._routes.others(scope, receive, send)
        elif scope["method"] != "POST" or headers.get("mcp-method") == "subscriptions/listen":
            await self._subscribe(credential, scope, receive, send)
        else:
            await self._routes.mcp(scope, receive, send)

    async def _reauthenticate(
        self, credential: _Credential, first: Identity, config: Config, caller: Caller
    ) -> Caller:
        """`first` is who the credential stood for under `config`, when the request came.

        A JWT that has merely expired since then still counts, since clients renew theirs every few minutes.
        """
        if config is self._config() and time.time() < first.expires:
            return caller
        auth = self._config().auth
        try:
            if first.issuer and auth and auth.jwt == first.issuer:
                now = self._admitted(first, credential.path)
            else:
                now = await self._identify(credential)
            if (now.tenant, now.user) != (first.tenant, first.user):
                raise Refusal(403, "forbidden", "the token now stands for another user")
        except Refusal as refusal:
            message = f"Your access ended while the call was waiting: {refusal.reason}."
            raise CallError("permission_denied", message) from None
        return structs.replace(caller, scopes=now.scopes, view=now.view)

    async def _identify(self, credential: _Credential) -> Identity:
        self._current()
        identity = await self._authenticator.identify(credential.peer, credential.headers)
        return self._admitted(identity, credential.path)

    def _admitted(self, identity: Identity, path: str) -> Identity:
        toolsets = admit(identity, path, self._config())
        if toolsets is None:
            return identity
        return replace(identity, view=self._view(toolsets, identity.scopes, identity))

    async def _subscribe(self, credential: _Credential, scope: Scope, receive: Receive, send: Send) -> None:
        """A stream may outlast its credential, so that is checked again before each event."""

        async def send_if_allowed(message: Message) -> None:
            if stream.cancel_called:
                return
            if message.get("more_body") and not await self._still_allowed(credential, scope[IDENTITY]):
                await send({"type": "http.response.body"})
                stream.cancel()
            else:
                await send(message)

        with anyio.CancelScope() as stream:
            await self._routes.mcp(scope, receive, send_if_allowed)

    async def _still_allowed(self, credential: _Credential, identity: Identity) -> bool:
        try:
            return await self._identify(credential) == identity
        except Refusal:
            return False


def _is_mcp(path: str) -> bool:
    return path == "/mcp" or path.startswith("/mcp/")


def _headers(scope: Scope) -> dict[str, str]:
    """As UTF-8, so that an id means the same in a header as in `_meta`."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def _pattern(allowed: Iterable[str]) -> re.Pattern[str]:
    """Matches any of these hosts or origins, in either case. `*` is any port, or all of a scheme."""
    choices = []
    for entry in filter(None, allowed):
        choice = re.escape(entry).replace(r":\*", ":[0-9]+")
        # All of http or https would be every website.
        if entry.endswith("://*") and entry.lower() not in ("http://*", "https://*"):
            choice = choice.removesuffix(r"\*") + "[^,]*"
        choices.append(choice)
    return re.compile(f"(?ai:{'|'.join(choices)})")


def _is_address(host: str, own_address: str) -> bool:
    """The IP address that a request came to is allowed as its Host. DNS rebinding needs a name."""
    address = own_address.removeprefix("::ffff:")
    return _PORT.sub("", host).lower() == (f"[{address}]" if ":" in address else address)
