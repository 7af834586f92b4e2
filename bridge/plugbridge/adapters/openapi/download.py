"""Fetches a document, or a file that it refers to, by the same ways as calls reach the service."""

import asyncio
from urllib.parse import urljoin, urlsplit

import httpx2
from msgspec import structs

from plugbridge.adapters.openapi import reading
from plugbridge.adapters.openapi.client import Client, Exchange, target_of
from plugbridge.adapters.openapi.errors import why_unreachable
from plugbridge.adapters.openapi.headers import COMMON_HEADERS, static_headers
from plugbridge.adapters.openapi.parsing import Unreadable
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.openapi.sources import File, is_same_origin
from plugbridge.adapters.settings import Tls

# So that a server that stalls is named, where the bridge could say only that the start was slow.
DOWNLOAD_SECONDS = 25.0

_ACCEPT = "application/json, application/yaml;q=0.9, */*;q=0.8"


def download(settings: Settings, url: str, limit: int) -> File:
    """Blocks. It stops once it has more than `limit` bytes. Raises Unreadable or Unusable."""
    try:
        return asyncio.run(asyncio.wait_for(_download(settings, url, limit), DOWNLOAD_SECONDS))
    except TimeoutError:
        raise Unreadable(f"did not arrive in {DOWNLOAD_SECONDS:g} s; save it in a file") from None
    except httpx2.RequestError as error:
        raise Unreadable(f"cannot be fetched: {why_unreachable(error)}") from None


async def _download(settings: Settings, url: str, limit: int) -> File:
    is_the_services = is_same_origin(url, settings.base_url)
    headers = COMMON_HEADERS | (static_headers(settings) if is_the_services else {}) | {"accept": _ACCEPT}
    client = Client(url, _tls(settings, url))
    exchange = Exchange("GET", target_of(url), headers)
    try:
        async with client.open(exchange) as response:
            if not response.is_success:
                raise Unreadable(f"got HTTP {response.status_code}; {_fix(response, is_the_services)}")
            data = (await reading.read(response, limit)).data
            return File(data, urljoin(url, "/") + exchange.target[1:] if exchange.redirects else url)
    finally:
        await client.close()


def _tls(settings: Settings, url: str) -> Tls | None:
    """Another host has its own name, and is not shown the client's certificate."""
    if settings.tls is None or urlsplit(url).hostname == urlsplit(settings.base_url).hostname:
        return settings.tls
    return structs.replace(settings.tls, cert=None, key=None, server_name=None)


def _fix(response: httpx2.Response, has_headers: bool) -> str:
    if response.has_redirect_location:
        return "it redirects to another origin, or too often, so give the URL that it ends at"
    if response.status_code not in (401, 403):
        return "check the URL"
    if has_headers:
        return "check `headers`, of which none that names a user is sent, or save it in a file"
    return "`headers` go only to the origin of `base_url`, so save it in a file"
