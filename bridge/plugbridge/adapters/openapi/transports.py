"""The way to an origin: its certificates, and the sandbox's relay or a proxy."""

import functools
import ssl
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2

from plugbridge.adapters.openapi.streams import on_streams
from plugbridge.adapters.settings import Tls, Unusable, relay_for

# Many servers close an idle connection after 5 s. A write that crossed that close could not be repeated.
KEEP_ALIVE_SECONDS = 4.0


class Transports:
    def __init__(self, url: str, tls: Tls | None) -> None:
        """Raises Unusable."""
        origin = urlsplit(url)
        relay = relay_for(_address(origin))
        context = _context(origin.scheme, tls)
        # The bridge bounds the calls, and each needs a connection of its own.
        limits = functools.partial(httpx2.Limits, max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS)
        transport = functools.partial(
            httpx2.AsyncHTTPTransport,
            verify=context,
            uds=relay and relay.removeprefix("unix:"),
            proxy=None if relay else _proxy(origin),
        )
        try:
            self.pooled = on_streams(transport(limits=limits(max_keepalive_connections=None)))
            self.fresh = transport(limits=limits(max_keepalive_connections=0))
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise Unusable(
                "the proxy cannot be used; set HTTP_PROXY, HTTPS_PROXY or ALL_PROXY to an http or https URL"
            ) from None

    async def close(self) -> None:
        await self.pooled.aclose()
        await self.fresh.aclose()


def _address(origin: SplitResult) -> str:
    """As the bridge names the service among its relays."""
    host = f"[{origin.hostname}]" if ":" in str(origin.hostname) else origin.hostname
    return f"{host}:{origin.port or (443 if origin.scheme == 'https' else 80)}"


def _proxy(origin: SplitResult) -> str | None:
    proxies = getproxies_environment()
    proxy = proxies.get(origin.scheme, proxies.get("all"))
    if not proxy or any(
        proxy_bypass_environment(each, proxies) for each in (origin.hostname, _address(origin))
    ):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _context(scheme: str, tls: Tls | None) -> ssl.SSLContext:
    if scheme == "http":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It is never used, so it loads no authorities.
    try:
        return _loaded(tls.ca, tls.cert, tls.key) if tls else _loaded(None, None, None)
    except OSError as error:
        raise Unusable(f"the certificates cannot be used ({error.strerror}); check `tls`") from None


@functools.cache
def _loaded(ca: str | None, cert: str | None, key: str | None) -> ssl.SSLContext:
    """It takes 30 ms, and a document may be fetched in thousands of files."""
    context = ssl.create_default_context(cafile=ca) if ca else httpx2.create_ssl_context()
    if cert:
        # With no password, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(cert, key, password="")
    return context
