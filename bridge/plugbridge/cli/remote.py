"""How the commands reach a running bridge: its URL, the token, and what to say when that fails."""

import http.client
import json
import os
import urllib.error
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from plugbridge.config import is_loopback
from plugbridge.core.call import Client
from plugbridge_kit._common.logfmt import one_line

if TYPE_CHECKING:
    from plugbridge.mcp_edge.client import RemoteBridge

# A bridge answers /status from memory, so one that takes longer is in trouble.
STATUS_TIMEOUT = 10


class Remote:
    def __init__(self, url: str) -> None:
        """Takes PORT, HOST:PORT, or a URL with or without /mcp."""
        if url.isdigit():
            url = f"127.0.0.1:{url}"
        if "://" not in url:
            url = f"http://{url}"
        self._base = url.rstrip("/").removesuffix("/mcp")
        try:
            parts = urlsplit(self._base)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise click.UsageError("URL is the bridge's, such as http://127.0.0.1:8000/mcp.") from None
        if parts.username is not None:
            raise click.UsageError("URL may not hold a user or password; put a token in PLUGBRIDGE_TOKEN.")
        # A proxy would see the token, and its loopback is not ours.
        self._direct = is_loopback(parts.hostname)
        token = os.environ.get("PLUGBRIDGE_TOKEN", "").strip()
        if not token.isascii() or not token.isprintable():
            raise click.UsageError("PLUGBRIDGE_TOKEN holds characters that no token has.")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def status(self) -> dict[str, Any]:
        url = f"{self._base}/status"
        handlers = [urllib.request.ProxyHandler({})] if self._direct else []
        request = urllib.request.Request(url)
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)
        try:
            with urllib.request.build_opener(*handlers).open(request, timeout=STATUS_TIMEOUT) as response:
                status = json.load(response)
            if isinstance(status, dict) and "plugins" in status:
                return status
        except urllib.error.HTTPError as error:
            raise self._failure(url, error, error.code) from None
        except OSError as error:
            raise self._failure(url, f"{getattr(error, 'reason', error)}; is the bridge running?") from None
        except (ValueError, http.client.HTTPException):
            pass
        raise click.ClickException(f"{url} did not answer as a bridge does.")

    @asynccontextmanager
    async def connect(self, client: Client) -> AsyncIterator["RemoteBridge"]:
        # The MCP SDK is slow to import, and neither `status` nor a local command needs it.
        from plugbridge.mcp_edge.client import NoAnswer, connect

        url = f"{self._base}/mcp"
        try:
            async with connect(url, self._headers, self._direct, client) as bridge:
                yield bridge
        except NoAnswer as error:
            raise self._failure(url, error, error.status) from None

    def _failure(self, url: str, reason: object, status: int | None = None) -> click.ClickException:
        fix = ""
        if status == 401 and self._headers:
            fix = "; the token in PLUGBRIDGE_TOKEN is refused"
        elif status == 401:
            fix = "; put a token in PLUGBRIDGE_TOKEN"
        elif status == 403 and self._headers:
            fix = "; the token in PLUGBRIDGE_TOKEN may lack a scope"
        return click.ClickException(one_line(f"{url}: {reason}{fix}"))
