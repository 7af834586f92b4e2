"""The connections to the gateways of the bridges that call this plugin."""

import os
from collections.abc import AsyncGenerator
from pathlib import Path

import grpc

from plugbridge_kit._values.errors import ToolError
from plugbridge_proto.v1 import llm_pb2, llm_pb2_grpc
from plugbridge_proto.v1 import plugin_pb2 as pb

# There is one channel for each bridge, and bridges come and go. Past this many the oldest is dropped;
# it closes when its last RPC has ended.
MAX_CHANNELS = 32
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.http2.bdp_probe", 0),
]


class GatewayClient:
    def __init__(self) -> None:
        self._channels: dict[tuple[str, bool], grpc.aio.Channel] = {}

    async def chat(
        self, access: pb.LlmAccess, request: llm_pb2.ChatRequest
    ) -> AsyncGenerator[llm_pb2.ChatResponse, None]:
        channel = self._channel(access.address, access.tls)
        rpc = llm_pb2_grpc.LlmServiceStub(channel).Chat(
            request, metadata=[("plugbridge-token", access.token)]
        )
        try:
            async for event in rpc:
                yield event
        except grpc.aio.AioRpcError as error:
            message = f"The gateway answered {error.code().name}: {error.details()}"
            lost = error.code() is grpc.StatusCode.UNAVAILABLE
            raise ToolError(
                message, code="llm_unavailable" if lost else "llm_refused", retryable=lost
            ) from None
        finally:
            rpc.cancel()

    def _channel(self, address: str, tls: bool) -> grpc.aio.Channel:
        if (address, tls) not in self._channels:
            if len(self._channels) >= MAX_CHANNELS:
                del self._channels[next(iter(self._channels))]
            if tls:
                self._channels[address, tls] = grpc.aio.secure_channel(address, _credentials(), _OPTIONS)
            else:
                self._channels[address, tls] = grpc.aio.insecure_channel(address, _OPTIONS)
        return self._channels[address, tls]


def _credentials() -> grpc.ChannelCredentials:
    """Uses the TLS files that the plugin serves with, since the bridge is the peer on both connections."""
    files = (os.environ.get(f"PLUGBRIDGE_TLS_{name}") for name in ("CLIENT_CA", "KEY", "CERT"))
    return grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
