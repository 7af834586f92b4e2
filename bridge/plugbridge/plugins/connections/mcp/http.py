"""Streamable HTTP: each message is a POST, whose response may be a stream of events."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2
from mcp.shared import inbound
from msgspec.json import decode

from plugbridge.core import jsontext
from plugbridge.core.concurrency import spawn
from plugbridge.core.manifest import ToolManifest
from plugbridge.core.secrets import redact
from plugbridge.plugins.connections.mcp.exchange import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    Exchange,
    Object,
    RpcError,
    SessionExpired,
    Unanswered,
    Unreachable,
)
from plugbridge.plugins.connections.mcp.handshake import MODERN_VERSION
from plugbridge.plugins.connections.mcp.session import MAX_MESSAGE_BYTES, Session, Transport, is_error

# The only timeout on a request. Calls have the bridge's deadlines, and a stream may be silent for hours.
CONNECT_SECONDS = 10.0
# How long a stream may stay open after its answer. Only one that is read to its end can be used again.
FINISH_SECONDS = 1.0
# How long the last messages, and the end of the session, may take to be delivered.
CLOSE_SECONDS = 1.0
# The pause before a stream is opened again, unless the server names another, and the failures that end it.
REOPEN_SECONDS = 1.0
MAX_REOPEN_FAILURES = 2

# Below this level they log URLs and headers, which may hold credentials.
for library in ("httpx2", "httpcore2"):
    logging.getLogger(library).setLevel(logging.WARNING)


@dataclass
class _Position:
    """Where a stream can be resumed, and after what pause."""

    event_id: str = ""
    pause: float = REOPEN_SECONDS


def _new_client(url: str, headers: Mapping[str, str], env: Mapping[str, str]) -> httpx2.AsyncClient:
    """The plugin's `env` may name a proxy or certificates, in place of the bridge's own."""
    target = httpx2.URL(url)
    proxies = {name[:-6].lower(): value for name, value in env.items() if name.lower().endswith("_proxy")}
    proxy = proxies.get(target.scheme, proxies.get("all"))
    is_direct = proxy == "" or proxy_bypass_environment(target.netloc.decode(), proxies)
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    authorities = {"cafile": env.get("SSL_CERT_FILE"), "capath": env.get("SSL_CERT_DIR")}
    return httpx2.AsyncClient(
        headers={name: value.strip() for name, value in headers.items()},
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        # The bridge bounds the calls, and each needs a connection of its own.
        limits=httpx2.Limits(max_connections=None),
        proxy=None if is_direct else proxy,
        mounts={f"all://{target.netloc.decode()}": None} if is_direct else None,
        verify=ssl.create_default_context(**authorities) if any(authorities.values()) else True,  # type: ignore[arg-type]
    )


class HttpTransport(Transport):
    has_streams = True

    def __init__(
        self, session: Session, url: str, headers: Mapping[str, str], env: Mapping[str, str]
    ) -> None:
        self._session = session
        self._url = url
        try:
            self._client = _new_client(url, headers, env)
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise Unreachable(
                f"has a URL, proxy or certificate that cannot be used: {redact(str(error))}"
            ) from None
        self._session_id = ""
        self._mirrored: dict[str, dict[tuple[str, ...], str]] = {}
        """By tool, the arguments that a newer server wants in headers too."""
        self._tasks: dict[asyncio.Task[None], Exchange | None] = {}
        self._listening: asyncio.Task[None] | None = None

    def send(self, message: Object, exchange: Exchange | None = None) -> None:
        posting = self._post(jsontext.encode(message), self._headers(message), exchange)
        task = spawn(posting, f"a request to plugin {self._session.plugin}")
        self._tasks[task] = exchange
        task.add_done_callback(self._tasks.pop)

    def cancel(self, exchange: Exchange) -> None:
        for task, each in self._tasks.items():
            if each is exchange:
                task.cancel()

    async def listen(self) -> None:
        await self._delivered(None)  # Or the first request might overtake the end of the handshake.
        if self._session_id:
            self._listening = spawn(self._follow(_Position(), None), f"listening to {self._session.plugin}")

    def usable(self, tool: ToolManifest) -> bool:
        self._mirrored.pop(tool.name, None)
        if self._session.is_modern and inbound.X_MCP_HEADER_KEY in tool.input_schema_json:
            schema = decode(tool.input_schema_json)
            if problem := inbound.find_invalid_x_mcp_header(schema):
                self._session.report(logging.WARNING, f"the tool {tool.name!r} is left out: {problem}")
                return False
            self._mirrored[tool.name] = inbound.x_mcp_header_map(schema)
        return True

    async def close(self) -> None:
        try:
            await self._delivered(CLOSE_SECONDS)
            if self._session_id and not self._client.is_closed:
                with suppress(httpx2.RequestError, TimeoutError):
                    async with asyncio.timeout(CLOSE_SECONDS), self._open("DELETE", self._headers({})):
                        pass
        finally:
            tasks = [*self._tasks, *filter(None, [self._listening])]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._client.aclose()

    async def _delivered(self, timeout: float | None) -> None:
        """Waits for the notifications and answers that are on their way."""
        if sending := [task for task, exchange in self._tasks.items() if not exchange]:
            await asyncio.wait(sending, timeout=timeout)

    def _headers(self, message: Object) -> dict[str, str]:
        headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        if self._session_id:
            headers["mcp-session-id"] = self._session_id
        if self._session.version:
            headers["mcp-protocol-version"] = self._session.version
        if self._session.is_modern and "method" in message:
            method, params = message["method"], message["params"]
            headers |= {"mcp-protocol-version": MODERN_VERSION, "mcp-method": method}
            if name := params.get("name") or params.get("uri"):
                headers["mcp-name"] = inbound.encode_header_value(name)
            if method == "tools/call" and name in self._mirrored:
                arguments = decode(jsontext.encode(params["arguments"]))
                headers |= inbound.mcp_param_headers(self._mirrored[name], arguments)
        return headers

    @asynccontextmanager
    async def _open(
        self, method: str, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Follows a redirect only within the URL's origin, so that the headers go to no other host."""
        request = self._client.build_request(method, self._url, headers=headers, content=body)
        response = await self._client.send(request, stream=True)
        try:
            for _ in range(self._client.max_redirects):
                moved = response.next_request
                if not moved or moved.method != method or not _is_same_origin(response.url, moved.url):
                    break
                await response.aclose()
                response = await self._client.send(moved, stream=True)
            yield response
        finally:
            await response.aclose()

    async def _post(self, body: bytes, headers: dict[str, str], exchange: Exchange | None) -> None:
        position = _Position()
        failure: Exception = Unanswered("ended its response without an answer")
        try:
            async with self._open("POST", headers, body) as response:
                if exchange:
                    await self._read(response, position, exchange)
        except httpx2.RequestError as error:
            # Callers see this, and it may quote a header.
            failure = Unreachable(f"cannot be reached: {redact(str(error)) or type(error).__name__}")
        except (RpcError, Unreachable) as error:
            failure = error
        if exchange:
            if position.event_id and not exchange.ended:
                await asyncio.sleep(position.pause)
                await self._follow(position, exchange)
            self._session.end(exchange, failure)

    async def _read(self, response: httpx2.Response, position: _Position, exchange: Exchange) -> None:
        status, kind = response.status_code, response.headers.get("content-type", "").lower()
        if status == 404 and "mcp-session-id" in response.request.headers:
            raise SessionExpired("no longer knows its session")
        if response.next_request:
            location = response.next_request.url.copy_with(userinfo=b"", query=None, fragment=None)
            raise RpcError(
                INVALID_REQUEST, f"Redirect to {location} not followed; if it is right, use that URL"
            )
        refusal = f"the MCP server answered HTTP {status}"
        if status in (401, 403):
            refusal += "; check the credential in `headers`"
        if status > 400 and status != 404:  # Those two are an ordinary part of the protocol.
            self._session.report(logging.ERROR, refusal)
        if response.is_success and not self._session.version and not self._session.is_modern:
            self._session_id = response.headers.get("mcp-session-id", "")
        if response.is_success and kind.startswith("text/event-stream"):
            return await self._read_events(response, position, exchange)
        if kind.startswith("application/json"):
            body = await _body(response)
            if response.is_success or is_error(body):
                await self._session.receive(body, exchange)
                return None
        if response.is_success:
            raise RpcError(INVALID_REQUEST, f"{refusal}, with neither JSON nor a stream of events")
        raise RpcError(METHOD_NOT_FOUND if status == 404 else INTERNAL_ERROR, refusal)

    async def _read_events(
        self, response: httpx2.Response, position: _Position, exchange: Exchange | None
    ) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as finishing:
                async for event in httpx2.EventSource(response, max_event_size=MAX_MESSAGE_BYTES):
                    position.event_id = event.id or position.event_id
                    if event.retry is not None:
                        position.pause = event.retry / 1000
                    if event.event == "message" and event.data:
                        await self._session.receive(event.data, exchange)
                    if exchange and exchange.ended and finishing.when() is None:
                        finishing.reschedule(asyncio.get_running_loop().time() + FINISH_SECONDS)

    async def _follow(self, position: _Position, exchange: Exchange | None) -> None:
        """Reads the rest of a request's broken stream, or with no exchange the session's own stream."""
        failures = 0
        while True:
            headers = self._headers({})
            if position.event_id:
                headers["last-event-id"] = position.event_id
            try:
                async with self._open("GET", headers) as response:
                    await self._read_events(response.raise_for_status(), position, exchange)
                failures = 0
            except httpx2.HTTPError:
                failures += 1
            if failures >= MAX_REOPEN_FAILURES or (exchange and exchange.ended):
                return
            await asyncio.sleep(position.pause)


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for data in response.aiter_bytes():
        body += data
        if len(body) > MAX_MESSAGE_BYTES:
            raise Unreachable(f"sent a message of more than {MAX_MESSAGE_BYTES:,} bytes")
    return bytes(body)


def _is_same_origin(url: httpx2.URL, other: httpx2.URL) -> bool:
    """An upgrade from http to https, on their default ports, counts too."""
    is_upgrade = other.scheme == "https" and url.port is None
    return (url.host, url.port) == (other.host, other.port) and (url.scheme == other.scheme or is_upgrade)
