"""Host and Origin are checked, so that a web page cannot reach the bridge through a user's browser."""

import functools
from urllib.parse import urlsplit

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import Response

from plugbridge.config import HttpConfig


async def refuse_foreign(request: Request, config: HttpConfig) -> Response | None:
    return await _checker(config, request.scope["server"][0]).validate_request(request)


@functools.lru_cache(16)
def _checker(config: HttpConfig, own_address: str) -> TransportSecurityMiddleware:
    """The address that the request came to is allowed too: only a name can be rebound."""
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
