"""The adapter's connection to the service, which is replaced when it may have died in silence.

A proxy or a firewall can drop a connection and tell neither end. Keepalive pings cannot find that in time:
by default, a gRPC server hangs up on a client that pings more often than every five minutes. So once a call
is given up with no word from the service, later calls get a new connection. If the service was only slow,
that costs one handshake.
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from plugbridge.adapters.grpc.settings import Settings
from plugbridge_kit import ToolError


class Connection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._current: grpc.aio.Channel | None = None
        self._calls: Counter[grpc.aio.Channel] = Counter()

    @asynccontextmanager
    async def channel(self) -> AsyncIterator[grpc.aio.Channel]:
        """A connected channel, which stays open for this call even if it is retired meanwhile."""
        if self._current is None:
            self._current = self._settings.channel(grpc.aio)
        channel = self._current
        self._calls[channel] += 1
        try:
            await _until_connected(channel)
            yield channel
        finally:
            self._calls[channel] -= 1
            if channel is not self._current and not self._calls[channel]:
                del self._calls[channel]
                await channel.close()

    def retire(self, channel: grpc.aio.Channel) -> None:
        """Gives no more calls to a channel that is in use. The last of its calls closes it."""
        if channel is self._current:
            self._current = None

    async def close(self) -> None:
        if self._current is not None:
            await self._current.close()


async def _until_connected(channel: grpc.aio.Channel) -> None:
    """A call that fails here was never sent, so it may be repeated whatever it does."""
    while (state := channel.get_state(try_to_connect=True)) is not grpc.ChannelConnectivity.READY:
        if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            raise ToolError(
                "The service cannot be reached; nothing was sent.",
                code="unavailable",
                retryable=True,
                may_have_run=False,
            )
        await channel.wait_for_state_change(state)
