"""Who may call a plugin: where it listens, its TLS, the launch secret and the bridge's tokens."""

import contextlib
import hmac
import ipaddress
import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import grpc

from plugbridge_kit._common.requirements import how_to_install
from plugbridge_proto.v1 import plugin_pb2 as pb

if TYPE_CHECKING:
    from plugbridge_kit._common.jwt import Verifier


class Refused(Exception):
    def __init__(self, status: grpc.StatusCode, reason: str) -> None:
        self.status, self.reason = status, reason


class Security:
    """Reads the PLUGBRIDGE_* variables, and raises ValueError for any that it cannot serve with."""

    def __init__(self, address: str) -> None:
        insecure = _setting("INSECURE").lower() in ("1", "true")
        self._secret = os.fsencode(_setting("SECRET"))
        self.credentials = _credentials()
        self._verifier = _verifier(insecure)
        self.checks_headers = bool(self._secret or self._verifier)
        protected = self.credentials and (_setting("TLS_CLIENT_CA") or self._verifier)
        if not (_is_local(address) or protected or insecure):
            raise ValueError(
                f"PLUGBRIDGE_ADDRESS is {address!r}, which is not a loopback address, and a plugin believes "
                "what it is told about its caller. Set PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY, with "
                "PLUGBRIDGE_TLS_CLIENT_CA or PLUGBRIDGE_JWKS_URL; or PLUGBRIDGE_INSECURE=1 if you trust "
                "everyone on the network."
            )

    async def admit(self, metadata: Mapping[str, Any], caller: pb.Caller | None) -> None:
        """Raises Refused. A call's token must name its caller; Describe and Cancel have none."""
        offered = metadata.get("plugbridge-secret", "").encode(errors="replace")
        if self._secret and not hmac.compare_digest(offered, self._secret):
            raise Refused(grpc.StatusCode.UNAUTHENTICATED, "plugbridge-secret is missing or wrong")
        if self._verifier is None:
            return
        from plugbridge_kit._common.jwt import BadToken, KeysUnavailable

        try:
            claims = await self._verifier.claims(metadata.get("authorization", "").removeprefix("Bearer "))
        except BadToken as error:
            raise Refused(
                grpc.StatusCode.UNAUTHENTICATED, f"the bridge's token is refused: {error}"
            ) from None
        except KeysUnavailable as error:
            raise Refused(grpc.StatusCode.UNAVAILABLE, str(error)) from None
        if caller is not None:
            same = (claims.get("tenant"), claims["sub"]) == (caller.tenant_id, caller.user_id)
            if not same or not set(caller.scopes) <= set(str(claims.get("scope", "")).split()):
                raise Refused(grpc.StatusCode.PERMISSION_DENIED, "the bridge's token is not for this caller")


def _setting(name: str) -> str:
    return os.environ.get(f"PLUGBRIDGE_{name}", "")


def _is_local(address: str) -> bool:
    if address.startswith("unix:"):
        return True
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f'PLUGBRIDGE_ADDRESS is {address!r}; it must be "unix:/path" or "127.0.0.1:PORT".')
    return _is_loopback(host)


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    return False


def _credentials() -> grpc.ServerCredentials | None:
    files = {}
    for name in ("TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA"):
        try:
            files[name] = Path(_setting(name)).read_bytes() if _setting(name) else b""
        except OSError as error:
            raise ValueError(f"PLUGBRIDGE_{name} must be the path of a PEM file: {error.strerror}.") from None
        if _setting(name) and b"-----BEGIN" not in files[name]:
            raise ValueError(f"PLUGBRIDGE_{name} names a file that is not PEM.")
    certificate, key, client_ca = files.values()
    if not any(files.values()):
        return None
    if not (certificate and key):
        raise ValueError("TLS needs both PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY.")
    return grpc.ssl_server_credentials([(key, certificate)], client_ca or None, bool(client_ca))


def _verifier(insecure: bool) -> "Verifier | None":
    url, issuer, audience = settings = _setting("JWKS_URL"), _setting("ISSUER"), _setting("AUDIENCE")
    if not any(settings):
        return None
    if not all(settings):
        raise ValueError(
            "Checking the bridge's tokens needs PLUGBRIDGE_JWKS_URL, PLUGBRIDGE_ISSUER, and "
            "PLUGBRIDGE_AUDIENCE, which is this plugin's id in the bridge's configuration."
        )
    parts = urlsplit(url)
    trusted_network = parts.scheme == "http" and (insecure or _is_loopback(parts.hostname or ""))
    if parts.scheme not in ("https", "file") and not trusted_network:
        raise ValueError("PLUGBRIDGE_JWKS_URL must be https://, file://, or http:// on loopback.")
    try:
        # PyJWT imports without cryptography, and would then refuse every token.
        import_module("cryptography")
        from plugbridge_kit._common.jwt import Verifier
    except ImportError as error:
        raise ValueError(
            f"PLUGBRIDGE_JWKS_URL is set, but tokens cannot be checked: {error}; {how_to_install('jwt')}"
        ) from None
    return Verifier(url, issuer, audience)
