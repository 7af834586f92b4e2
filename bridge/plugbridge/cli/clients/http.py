"""HTTP requests to a running bridge: its URL, the token, and what to say when a request fails."""

import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote, urlsplit

import click
import httpx2

from plugbridge.cli.clients import Json
from plugbridge.config import is_loopback
from plugbridge.config.toolsets import TOOLSET_NAME
from plugbridge.core import jsontext
from plugbridge_kit._common.logfmt import one_line

# Every release speaks this one. It has no session to open, and closing a request cancels it.
PROTOCOL_VERSION = "2026-07-28"
# A bridge answers /status from memory, so one that takes longer is in trouble.
STATUS_TIMEOUT = 10
# A bridge accepts connections at once. Calls have no timeout here, since the bridge sets each deadline.
CONNECT_TIMEOUT = 10
# The first part keeps a host that is named mcp from counting.
_MCP_PATH = re.compile(rf"(?<!/)/mcp(/(?!mcp$){TOOLSET_NAME})?$")


class RpcError(click.ClickException):
    """A JSON-RPC error. Unless it is caught, it ends the command."""

    def __init__(self, url: str, error: Json) -> None:
        self.code, self.reason, self.data = error.get("code"), str(error.get("message")), error.get("data")
        super().__init__(one_line(f"{url}: {self.reason}"))


class Endpoint:
    def __init__(self, url: str, toolset: str | None = None) -> None:
        """Takes PORT, HOST:PORT or a URL, each with or without /mcp or a toolset's /mcp/NAME."""
        if url.partition("/")[0].isdigit():
            url = f"127.0.0.1:{url}"
        if "://" not in url:
            url = f"http://{url}"
        url = url.rstrip("/")
        ending = _MCP_PATH.search(url)
        self._base = url[: ending.start()] if ending else url
        self._mcp_path = ending[0] if ending else "/mcp"
        if toolset is not None:
            self._mcp_path = f"/mcp/{quote(toolset, safe='')}"
        try:
            parts = urlsplit(self._base)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise click.UsageError("URL is the bridge's, such as http://127.0.0.1:8000/mcp.") from None
        if parts.username is not None:
            raise click.UsageError("URL may not hold a user or password; put a token in PLUGBRIDGE_TOKEN.")
        # A proxy would see the token, and its loopback is not ours. Given a transport, httpx2 uses no proxy.
        self._direct = is_loopback(parts.hostname)
        token = os.environ.get("PLUGBRIDGE_TOKEN", "").strip()
        if not token.isascii() or not token.isprintable():
            raise click.UsageError("PLUGBRIDGE_TOKEN holds characters that no token has.")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    @property
    def mcp_url(self) -> str:
        return self._base + self._mcp_path

    @property
    def has_token(self) -> bool:
        return bool(self._headers)

    async def status(self) -> Json:
        return await self.fetch("GET", "/status", "plugins")

    async def fetch(self, method: str, path: str, key: str, body: Json | None = None) -> Json:
        """A JSON object that has this `key`. Neither the token nor a body follows a redirect."""
        async with self._client(path, STATUS_TIMEOUT) as http:
            response = await http.request(
                method, self._base + path, json=body, follow_redirects=not (self._headers or body)
            )
        answer = _json_object(response)
        if response.is_error and path.startswith(("/admin/", "/connect/")) and "error_description" in answer:
            status = 401 if response.status_code == 401 else None
            raise self.failure(answer["error_description"], path, status)
        if not response.is_success:
            raise self._refusal(path, response)
        if key not in answer:
            raise click.ClickException(f"{self._base}{path} did not answer as a bridge does.")
        return answer

    async def rpc(
        self, method: str, params: Json, schema: Json | None, hear: Callable[[str, Json], Awaitable[None]]
    ) -> Json:
        """The result of an MCP request. `schema` is a tool's input schema, and `hear` gets notifications."""
        url = self.mcp_url
        meta = params["_meta"] | {"io.modelcontextprotocol/protocolVersion": PROTOCOL_VERSION}
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        body, headers = jsontext.encode(request), _mcp_headers(method, params, schema)
        async with (
            self._client(self._mcp_path, None) as http,
            http.stream("POST", url, content=body, headers=headers) as response,
        ):
            # Some JSON-RPC errors come with a status of their own.
            if not response.is_success and b'"jsonrpc"' not in await response.aread():
                raise self._refusal(self._mcp_path, response)
            async for text in _messages(response):
                try:
                    match jsontext.Json.read(text).rounded:
                        case {"method": str(notification), "params": dict(fields)}:
                            await hear(notification, fields)
                        case {"error": dict(error)}:
                            raise RpcError(url, error)
                        case {"result": _}:
                            return _checked(method, jsontext.decode(text)["result"])
                except (ValueError, RecursionError):
                    raise self.failure("the server did not answer as a bridge does") from None
        raise self.failure("the connection closed before the answer came; a call may have run")

    @asynccontextmanager
    async def _client(self, path: str, seconds: float | None) -> AsyncIterator[httpx2.AsyncClient]:
        transport = httpx2.AsyncHTTPTransport() if self._direct else None
        timeout = httpx2.Timeout(seconds, connect=CONNECT_TIMEOUT)
        try:
            async with httpx2.AsyncClient(
                headers=self._headers, transport=transport, timeout=timeout
            ) as http:
                yield http
        except httpx2.TimeoutException:
            raise self.failure("timed out; is the bridge running?", path) from None
        except httpx2.ConnectError as error:
            raise self.failure(f"cannot connect ({error}); is the bridge running?", path) from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise self.failure(str(error) or type(error).__name__, path) from None

    def _refusal(self, path: str, response: httpx2.Response) -> click.ClickException:
        why = _json_object(response).get("error_description", response.reason_phrase)
        reason = f"HTTP Error {response.status_code}: {why}"
        if response.has_redirect_location:
            reason += f"; redirects are not followed, and this is to {response.headers['location']}"
        return self.failure(reason, path, response.status_code)

    def failure(self, reason: object, path: str = "", status: int | None = None) -> click.ClickException:
        fix = ""
        if status == 401 and self._headers:
            fix = "; the token in PLUGBRIDGE_TOKEN is refused"
        elif status == 401:
            fix = "; put a token in PLUGBRIDGE_TOKEN"
        elif status == 404 and path.startswith(("/status", "/admin/")):
            fix = "; a proxy may not pass this path, so try a bridge's own address"
        elif status == 404 and path == self._mcp_path != "/mcp":
            fix = "; the bridge has no such toolset, or the token may not use it"
        return click.ClickException(one_line(f"{self._base}{path or self._mcp_path}: {reason}{fix}"))


def _json_object(response: httpx2.Response) -> Json:
    """Empty if the body is anything else, such as a proxy's page."""
    with suppress(ValueError, TypeError):
        return {**response.json()}
    return {}


def _mcp_headers(method: str, params: Json, schema: Json | None) -> dict[str, str]:
    # The MCP SDK is slow to import, and neither `status` nor `approvals` needs it.
    from mcp.shared import inbound

    headers = {
        "accept": "application/json, text/event-stream",
        "content-type": "application/json",
        "mcp-protocol-version": PROTOCOL_VERSION,
        "mcp-method": method,
    }
    if (name := params.get("name", params.get("uri"))) is not None:
        headers["mcp-name"] = inbound.encode_header_value(name)
    if schema:
        arguments = jsontext.Json(params["arguments"]).rounded
        headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
    return headers


def _checked(method: str, result: Json) -> Json:
    """With its keys in the order of the SDK's models, and all the digits of its structured content."""
    from mcp_types.methods import parse_server_result

    model = parse_server_result(method, PROTOCOL_VERSION, jsontext.Json(result).rounded)
    checked = model.model_dump(by_alias=True, mode="json", exclude_unset=True, exclude={"structured_content"})
    if "structuredContent" in result:
        checked["structuredContent"] = result["structuredContent"]
    return checked


async def _messages(response: httpx2.Response) -> AsyncIterator[str | bytes]:
    """They simply end if the connection breaks. The bridge limits their size."""
    with suppress(httpx2.TransportError):
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            yield await response.aread()
            return
        async for event in httpx2.EventSource(response, max_event_size=None):
            if event.data:
                yield event.data


def is_healthy(plugin: Json) -> bool:
    return plugin["state"] in ("ready", "idle")


def has_many_owners(plugin: Json) -> bool:
    return plugin.get("max_instances") is not None  # An older bridge sends none.


def problem_of(plugin: Json) -> str:
    """A problem of one owner's instance is not the plugin's."""
    replicas = () if has_many_owners(plugin) else plugin["replicas"]
    return next((str(each["problem"]) for each in (plugin, *replicas) if each["problem"]), "")
