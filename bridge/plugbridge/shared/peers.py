"""Messages between bridges that share a store. One sent while the store is down is lost."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from plugbridge.errors import CallError

if TYPE_CHECKING:
    from plugbridge.shared.store import Store

RECONNECT_INTERVAL = 0.5
# Messages that wait for a slow store. Later ones are dropped.
MAX_UNSENT = 10_000
# How often a quiet subscription is checked for life.
PING_INTERVAL = 5.0


class Cancel(msgspec.Struct, tag="cancel"):
    tenant: str
    user: str
    correlation_id: str


class Updated(msgspec.Struct, tag="updated"):
    uri: str
    tenant: str


class Described(msgspec.Struct, tag="described"):
    """A plugin's catalog has changed, so others should not wait for their next probe."""

    plugin: str


Message = Cancel | Updated | Described


class Peers:
    def __init__(self, store: "Store", receive: Callable[[Message], None]) -> None:
        self._store = store
        self._receive = receive
        self._id = os.urandom(8).hex()
        # Unlike keys, channels are shared by all of a store's databases.
        self._channel = f"plugbridge:{store.pool.connection_kwargs.get('db', 0)}:peers"
        self._unsent = asyncio.Queue[Message](MAX_UNSENT)
        self._tasks = [asyncio.create_task(self._send()), asyncio.create_task(self._listen())]

    def tell(self, message: Message) -> None:
        with suppress(asyncio.QueueFull):
            self._unsent.put_nowait(message)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=RECONNECT_INTERVAL)

    async def _send(self) -> None:
        while True:
            message = await self._unsent.get()
            try:
                async with self._store.needed("messages"):
                    await self._store.redis.publish(self._channel, msgspec.json.encode((self._id, message)))
            except CallError:
                while not self._unsent.empty():  # A cancel that came late could hit another call.
                    self._unsent.get_nowait()

    async def _listen(self) -> None:
        from redis import RedisError

        while True:
            try:
                await self._follow()
            except (RedisError, OSError) as error:
                self._store.report(error)
            await asyncio.sleep(RECONNECT_INTERVAL)

    async def _follow(self) -> None:
        async with self._store.redis.pubsub() as subscription:
            await asyncio.wait_for(subscription.subscribe(self._channel), PING_INTERVAL)
            pinged = False
            while True:
                item = await subscription.get_message(timeout=PING_INTERVAL)
                if item is None:
                    if pinged:
                        raise TimeoutError
                    await subscription.ping("alive")
                pinged = item is None
                if item and item["type"] == "subscribe":
                    self._store.report(None)
                elif item and item["type"] == "message":
                    with suppress(ValueError):  # A newer bridge may say things that this one does not know.
                        sender, message = msgspec.json.decode(item["data"], type=tuple[str, Message])
                        if sender != self._id:
                            self._receive(message)
