"""The name that the bridge asks for in a TLS handshake. Proxies route by it, and some servers check it."""

import asyncio
import ssl

import pytest

from harness import WAIT
from plugbridge.config.access import TlsConfig
from plugbridge.plugins.connections.grpc.channel import open_channel

pytestmark = pytest.mark.anyio


@pytest.fixture
async def listener():
    """Its address, and the names that it was asked for."""
    names = asyncio.Queue()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda socket, name, context: names.put_nowait(name)
    async with await asyncio.start_server(lambda *streams: None, "127.0.0.1", 0, ssl=context) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", names


async def asked_by(channel, names):
    async with channel:
        channel.get_state(try_to_connect=True)
        return await asyncio.wait_for(names.get(), WAIT)


async def test_a_remote_plugin_is_asked_for_its_host_without_the_port(listener):
    address, names = listener
    channel = open_channel(address, 1, "search.example:50051", TlsConfig())
    assert await asked_by(channel, names) == "search.example"
