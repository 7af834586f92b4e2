"""Messages between bridges that share a store. One sent while the store is down is lost."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from plugbridge.core.concurrency import keep_running
from plugbridge.core.errors import CallError
from plugbridge.telemetry.log import log

if TYPE_CHECKING:
    from plugbridge.state.connection import Store

# The pause between attempts to subscribe. Messages are missed until one succeeds.
RECONNECT_INTERVAL = 0.5
# Messages that wait for a slow store. Later ones are dropped.
MAX_UNSENT = 10_000
# How often the subscription is checked for life, and its server for still being the primary.
# A check that takes this long has failed.
CHECK_INTERVAL = 2.0

# A replica would accept a bare PUBLISH and tell only its own subscribers. The DEL makes it answer READONLY.
_PUBLISH = "redis.call('DEL', KEYS[1]) return redis.call('PUBLISH', ARGV[1], ARGV[2])"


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


class SessionEvent(msgspec.Struct, tag="session"):
    """Something for the bridges that are serving a session. `data` is JSON."""

    session: str
    what: Literal["cancel", "answer", "change", "stream", "end"]
    data: str = ""


Message = Cancel | Updated | Described | SessionEvent


class Peers:
    def __init__(self, store: "Store", receive: Callable[[Message], None]) -> None:
        self.settled = asyncio.Event()
        """Set once this bridge hears the others, or knows that the store is down."""
        self._store = store
        self._receive = receive
        self._id = os.urandom(8).hex()
        # Unlike keys, channels are shared by all of a store's databases.
        self._channel = f"plugbridge:{store.pool.connection_kwargs.get('db', 0)}:peers"
        self._unsent = asyncio.Queue[Message](MAX_UNSENT)
        self._listener = store.separate_client()
        self._tasks = [
            keep_running(self._send_queued, "sending messages to other bridges"),
            keep_running(self._listen, "listening to other bridges"),
        ]

    def tell(self, message: Message) -> None:
        with suppress(asyncio.QueueFull):
            self._unsent.put_nowait(message)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=RECONNECT_INTERVAL)

    async def send(self, message: Message) -> None:
        """Unlike `tell`, it waits for the store, and raises CallError if that is down."""
        from plugbridge.state.connection import PROBE_KEY

        redis: Any = self._store.redis
        async with self._store.needed("messages"):
            await redis.eval(_PUBLISH, 1, PROBE_KEY, self._channel, msgspec.json.encode((self._id, message)))

    async def _send_queued(self) -> None:
        while True:
            try:
                await self.send(await self._unsent.get())
            except CallError:
                while not self._unsent.empty():  # A cancel that came late could hit another call.
                    self._unsent.get_nowait()

    async def _listen(self) -> None:
        from redis import RedisError

        # Start-up can hold the event loop for longer than a check may take, so one failure proves nothing.
        is_first = True
        while True:
            try:
                await self._follow()
            except (RedisError, OSError) as error:
                if self.settled.is_set() or not is_first:
                    self._store.report(error)
                    self.settled.set()
            finally:
                with suppress(RedisError, OSError):
                    await self._listener.connection_pool.disconnect()
            is_first = False
            if self.settled.is_set():
                await asyncio.sleep(RECONNECT_INTERVAL)

    async def _follow(self) -> None:
        """Receives messages until the subscription fails, or its server becomes a replica.

        A subscribed connection cannot try a write, so a second one, opened with it, does.
        """
        from plugbridge.state.connection import check_primary

        async with self._listener.pubsub() as subscription:
            async with asyncio.timeout(CHECK_INTERVAL):
                await subscription.subscribe(self._channel)
                await check_primary(self._listener)
            self._store.report(None)
            self.settled.set()
            self._store.connected()
            while True:
                heard = False
                next_check = time.monotonic() + CHECK_INTERVAL
                while not heard or time.monotonic() < next_check:
                    item = await subscription.get_message(timeout=CHECK_INTERVAL)
                    if item is None:
                        break
                    heard = True
                    if item["type"] == "message":
                        self._deliver(item["data"])
                if not heard:  # Not even the answer to the last ping.
                    raise TimeoutError
                async with asyncio.timeout(CHECK_INTERVAL):
                    await check_primary(self._listener)
                    await subscription.ping("alive")

    def _deliver(self, data: bytes) -> None:
        try:
            sender, message = msgspec.json.decode(data, type=tuple[str, Message])
        except ValueError:
            return  # A newer bridge may say things that this one does not know.
        if sender == self._id:
            return
        try:
            self._receive(message)
        except Exception:
            # The subscription stays, since messages would be lost while it was made again.
            log.exception("could not act on a %s message from another bridge", type(message).__name__)
