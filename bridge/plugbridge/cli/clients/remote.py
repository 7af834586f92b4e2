"""Asks a running bridge over HTTP: its URL, the token, and what to say when a request fails."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

import click
import httpx2

from plugbridge.catalog import owner_of
from plugbridge.cli.clients import Json, Listing
from plugbridge.cli.terminal import Terminal
from plugbridge.config import is_loopback
from plugbridge.config.toolsets import TOOLSET_NAME
from plugbridge_kit._common.logfmt import one_line

if TYPE_CHECKING:
    from plugbridge.cli.clients.session import Session

# A bridge answers /status from memory, so one that takes longer is in trouble.
STATUS_TIMEOUT = 10
# A bridge accepts connections at once. Calls have no timeout here, since the bridge sets each deadline.
CONNECT_TIMEOUT = 10
# The first part keeps a host that is named mcp from counting.
_MCP_PATH = re.compile(rf"(?<!/)/mcp(/(?!mcp$){TOOLSET_NAME})?$")


class RemoteClient:
    def __init__(self, url: str, toolset: str | None = None) -> None:
        """Takes PORT, HOST:PORT, or a URL with or without /mcp or a toolset's /mcp/NAME."""
        if url.isdigit():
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

    async def call_tool(self, name: str, arguments: Json) -> Json:
        async with self._session() as session:
            return await session.call_tool(name, arguments)

    async def read_resource(self, uri: str) -> Json:
        async with self._session() as session:
            return await session.read_resource(uri)

    async def listing(self) -> Listing:
        async with self._session() as session:
            keys = "tools", "prompts", "resources", "resourceTemplates"
            lists = {key: await session.list_all(key) for key in keys}
            instructions = await session.instructions()
        # The lists come first, since they wait for plugins that are still starting.
        status = await asyncio.to_thread(self.status)
        plugins = [
            {
                "id": plugin["id"],
                "name": None,
                "version": None,
                "problem": None if plugin["state"] == "ready" else problem_of(plugin) or plugin["state"],
            }
            for plugin in status["plugins"]
        ]
        owners = {tool["name"]: owner_of(tool["name"]) for tool in lists["tools"]}
        return Listing(plugins, lists, owners, instructions)

    def status(self) -> Json:
        return self._request("GET", "/status", "plugins")

    async def waiting_approvals(self) -> list[Json]:
        answer = await asyncio.to_thread(self._request, "GET", "/admin/approvals", "approvals")
        return list(answer["approvals"])

    async def decide(self, id: str, granted: bool) -> Json:
        path = f"/admin/approvals/{quote(id, safe='')}/{'grant' if granted else 'deny'}"
        return await asyncio.to_thread(self._request, "POST", path, "state")

    def _request(self, method: str, path: str, key: str) -> Json:
        """A JSON object that has this `key`."""
        url = self._base + path
        transport = httpx2.HTTPTransport() if self._direct else None
        http = httpx2.Client(headers=self._headers, transport=transport, timeout=STATUS_TIMEOUT)
        with self._reporting_failure(url), http:
            response = http.request(method, url, follow_redirects=not self._headers)
        answer = {}
        with suppress(ValueError, TypeError):
            answer = {**response.json()}
        if response.is_error and path.startswith("/admin/") and "error_description" in answer:
            status = 401 if response.status_code == 401 else None
            raise self._failure(url, answer["error_description"], status)
        if not response.is_success:
            raise self._refusal(url, response)
        if key not in answer:
            raise click.ClickException(f"{url} did not answer as a bridge does.")
        return answer

    @asynccontextmanager
    async def _session(self) -> AsyncIterator["Session"]:
        # The MCP SDK is slow to import, and neither `status` nor `approvals` needs it.
        from plugbridge.cli.clients.session import connect

        async def check_status(response: httpx2.Response) -> None:
            """Stops the SDK from following a redirect with the token, and from hiding a refusal's status."""
            if response.is_success:
                return
            is_refusal = response.has_redirect_location or response.status_code in (401, 403)
            # Some JSON-RPC errors come with a status of their own.
            if is_refusal or b'"jsonrpc"' not in await response.aread():
                raise self._refusal(url, response)

        url, terminal = self._base + self._mcp_path, Terminal()
        options = {
            "headers": self._headers,
            "transport": httpx2.AsyncHTTPTransport() if self._direct else None,
            "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT),
            "event_hooks": {"response": [check_status]},
        }
        try:
            with self._reporting_failure(url):
                async with connect(url, options, terminal) as session:
                    yield session
        finally:
            terminal.end_line()

    @contextmanager
    def _reporting_failure(self, url: str) -> Iterator[None]:
        try:
            yield
        except (httpx2.ConnectError, httpx2.TimeoutException) as error:
            raise self._failure(url, f"{str(error) or 'timed out'}; is the bridge running?") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise self._failure(url, str(error) or type(error).__name__) from None

    def _refusal(self, url: str, response: httpx2.Response) -> click.ClickException:
        reason = f"HTTP Error {response.status_code}: {response.reason_phrase}"
        if response.has_redirect_location:
            reason += f"; redirects are not followed, and this is to {response.headers['location']}"
        return self._failure(url, reason, response.status_code)

    def _failure(self, url: str, reason: object, status: int | None = None) -> click.ClickException:
        fix = ""
        if status == 401 and self._headers:
            fix = "; the token in PLUGBRIDGE_TOKEN is refused"
        elif status == 401:
            fix = "; put a token in PLUGBRIDGE_TOKEN"
        elif status == 403 and self._headers:
            fix = "; the token in PLUGBRIDGE_TOKEN may lack a scope"
        elif status == 404 and self._mcp_path != "/mcp":
            fix = "; the bridge has no such toolset, or the token may not use it"
        return click.ClickException(one_line(f"{url}: {reason}{fix}"))


def problem_of(plugin: Json) -> str:
    return next((str(each["problem"]) for each in (plugin, *plugin["replicas"]) if each["problem"]), "")
