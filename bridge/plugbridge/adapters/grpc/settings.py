"""What the operator has said about the service, and the channel that follows from it."""

from pathlib import Path
from typing import Any

import grpc
from msgspec import Struct

from plugbridge.adapters.settings import MAX_RESPONSE_BYTES, ServiceSettings, relay_for

# Rich error details travel as metadata, and a status with too much would be lost.
MAX_METADATA_BYTES = 1024 * 1024
# A service that comes back is noticed within this time; gRPC's own back-off grows to two minutes.
MAX_RECONNECT_MS = 1000


class Collect(Struct):
    messages: int
    duration: float


class Settings(ServiceSettings, kw_only=True):
    grpc: str
    descriptor_set: str | None
    metadata: dict[str, str]
    text_fields: tuple[str, ...] = ()
    collect: Collect | None = None

    def channel(self, api: Any) -> Any:
        """`api` is `grpc` or `grpc.aio`."""
        options: dict[str, int | str] = {
            "grpc.max_receive_message_length": MAX_RESPONSE_BYTES,
            "grpc.max_metadata_size": MAX_METADATA_BYTES,
            "grpc.max_reconnect_backoff_ms": MAX_RECONNECT_MS,
            "grpc.enable_http_proxy": 0,
            # Channels otherwise share connections, so a new channel would get the dead one that it replaces.
            "grpc.use_local_subchannel_pool": 1,
            # Keeps the window small, so that a slow client slows the service's stream.
            "grpc.http2.bdp_probe": 0,
        }
        target = relay_for(self.grpc) or self.grpc
        authority = server_name = self.tls and self.tls.server_name
        if not authority and target.startswith("unix:"):
            authority = "localhost" if self.grpc.startswith("unix:") else self.grpc
        if authority:
            options["grpc.default_authority"] = authority
            # gRPC sends this as the TLS server name, which may not have a port.
            options["grpc.ssl_target_name_override"] = server_name or authority.rsplit(":", 1)[0]
        if self.tls is None:
            return api.insecure_channel(target, list(options.items()))
        files = (
            Path(each).read_bytes() if each else None for each in (self.tls.ca, self.tls.key, self.tls.cert)
        )
        return api.secure_channel(target, grpc.ssl_channel_credentials(*files), list(options.items()))
