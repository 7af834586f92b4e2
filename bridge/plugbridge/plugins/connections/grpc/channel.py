"""Opens a gRPC channel with the settings that plugins in every language need."""

import socket

import grpc

from plugbridge.config.access import TlsConfig

# Room for a Describe with the most tools allowed, whatever the limit on results.
MIN_RECEIVE_BYTES = 64 * 1024 * 1024
# A status message travels as metadata, and one over the limit would lose its code.
MAX_METADATA_BYTES = 1024 * 1024
# A plugin that comes back is noticed within this time; gRPC's own back-off grows to two minutes.
MAX_RECONNECT_MS = 1000
# With HTTP/2's default frame size, a megabyte would take 64 frames.
FRAME_BYTES = 256 * 1024


def open_channel(
    address: str, result_size: int, authority: str = "", tls: TlsConfig | None = None
) -> grpc.aio.Channel:
    options: list[tuple[str, int | str]] = [
        ("grpc.max_receive_message_length", max(MIN_RECEIVE_BYTES, 2 * result_size)),
        ("grpc.max_send_message_length", -1),
        ("grpc.max_metadata_size", MAX_METADATA_BYTES),
        ("grpc.absolute_max_metadata_size", MAX_METADATA_BYTES),
        # The shared pool would hand a new channel the back-off of the one that just failed.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", MAX_RECONNECT_MS),
        # Plugins are neighbours; the proxy in the environment is for the internet.
        ("grpc.enable_http_proxy", 0),
        # Nothing reads its counters, which every call would update.
        ("grpc.enable_channelz", 0),
        # Only the bridge knows whether a call is safe to repeat.
        ("grpc.enable_retries", 0),
        # Keeps the window small, so that a slow client slows the plugin before megabytes pile up.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.max_frame_size", FRAME_BYTES),
    ]
    if address.startswith("unix:"):
        authority = "localhost"  # The default is the socket's path, which Rust and C# servers refuse.
    authority = (tls and tls.server_name) or authority
    if authority:
        options.append(("grpc.default_authority", authority))
    if tls is None:
        return grpc.aio.insecure_channel(address, options)
    if authority:
        # The certificate must be for the configured name, not for the address that it resolved to.
        # gRPC sends this as the TLS server name, which may not have a port.
        name = tls.server_name or authority.rsplit(":", 1)[0]
        options.append(("grpc.ssl_target_name_override", name))
    credentials = grpc.ssl_channel_credentials(*(file.read_bytes() if file else None for file in tls.files))
    return grpc.aio.secure_channel(address, credentials, options)


def is_listening(address: str) -> bool:
    """For a launched plugin. Far cheaper than a failed gRPC connection, which also starts a back-off."""
    host, _, rest = address.partition(":")
    with socket.socket(socket.AF_UNIX if host == "unix" else socket.AF_INET) as probe:
        probe.settimeout(0.01)
        return probe.connect_ex(rest if host == "unix" else (host, int(rest))) == 0
