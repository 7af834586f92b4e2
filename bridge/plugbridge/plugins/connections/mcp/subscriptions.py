"""Keeps a server subscribed to the resources that clients watch, and reports its updates."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import cast

from msgspec import Raw, Struct
from msgspec.json import decode

from plugbridge.core import uris
from plugbridge.core.concurrency import keep_running, wait_up_to
from plugbridge.plugins.connections.mcp.exchange import METHOD_NOT_FOUND, RpcError, Unreachable
from plugbridge.plugins.connections.mcp.session import Session
from plugbridge.plugins.feed import Feed

# A call waits until the server has the latest subscriptions, but no longer than this after they changed.
SETTLE_SECONDS = 1.0
# How long a server may take to accept a subscription.
ANSWER_SECONDS = 10.0
# An older server needs a request for each URI, and gets this many at a time.
BATCH = 8
# The pause before a failed subscription is tried again. It doubles, up to the second figure.
RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 300.0
# The updates of this long are reported together, each URI once, so that a server cannot flood other bridges.
GATHER_SECONDS = 0.05

_FAILURES = (RpcError, Unreachable, ValueError, TimeoutError)


class _Updated(Struct):
    uri: str


class _Honoured(Struct):
    notifications: dict[str, Raw] = {}


class Subscriptions:
    """Many a server takes subscriptions without declaring it, so each is asked until it says it cannot."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._task: asyncio.Task[None] | None = None
        self._held: set[str] = set()
        """What the server has accepted in this session."""
        self._stream: asyncio.Task[Raw] | None = None
        """A newer server's `subscriptions/listen`."""
        self._acknowledged = asyncio.Event()
        self._changed = asyncio.Event()
        self._settling: asyncio.Future[None] | None = None
        self._updates: dict[str, None] = {}

    def follow(self, session: Session) -> None:
        """Subscribes in a new session, in place of any earlier one."""
        self.close()
        self._held = set()
        session.on_notification = self._hear
        session.on_new_credentials = self._changed.set  # What was refused is asked for again.
        self._feed.followers.add(self._on_change)
        if self._feed.watched:
            self._on_change()
        self._task = keep_running(lambda: self._keep(session), f"subscribing at plugin {session.plugin}")

    async def settled(self) -> None:
        """Calls wait for this, so that a client which subscribes and then reads misses no change."""
        if self._settling and not self._settling.done():
            await asyncio.wait([self._settling])

    def close(self) -> None:
        self._feed.followers.discard(self._on_change)
        for task in (self._task, self._stream):
            if task:
                task.cancel()
        self._task = self._stream = None

    def _on_change(self) -> None:
        self._changed.set()
        if self._settling is None or self._settling.done():
            loop = asyncio.get_running_loop()
            self._settling = loop.create_future()
            loop.call_later(SETTLE_SECONDS, self._settling.cancel)

    async def _keep(self, session: Session) -> None:
        update = self._listen if session.is_modern else self._subscribe
        pause, failed_at = RETRY_SECONDS, -math.inf
        failure: Exception | None = None
        while not (isinstance(failure, RpcError) and failure.code == METHOD_NOT_FOUND):
            await wait_up_to(self._changed, pause if failure else None)
            self._changed.clear()
            failure = await update(session, set(self._feed.watched))
            if failure:
                if failed_at == -math.inf and isinstance(failure, RpcError):
                    session.report(
                        logging.WARNING, f"the MCP server refused a subscription: {failure.message}"
                    )
                is_repeated = time.monotonic() - failed_at < pause + 2 * ANSWER_SECONDS
                pause = min(pause * 2, MAX_RETRY_SECONDS) if is_repeated else RETRY_SECONDS
                failed_at = time.monotonic()
            if self._settling and not self._changed.is_set():
                self._settling.cancel()
        self._feed.followers.discard(self._on_change)

    async def _subscribe(self, session: Session, wanted: set[str]) -> Exception | None:
        """For an older server. Returns a failure, if there was one. It costs only its own URI."""
        failure: Exception | None = None

        async def change(uri: str) -> None:
            nonlocal failure
            if uri not in wanted:
                self._held.remove(uri)
                with suppress(*_FAILURES):
                    await asyncio.wait_for(
                        session.request("resources/unsubscribe", {"uri": uri}), ANSWER_SECONDS
                    )
                return
            try:
                await asyncio.wait_for(session.request("resources/subscribe", {"uri": uri}), ANSWER_SECONDS)
                self._held.add(uri)
            except _FAILURES as error:
                failure = error

        changes = sorted(wanted ^ self._held)
        for start in range(0, len(changes), BATCH):
            await asyncio.gather(*map(change, changes[start : start + BATCH]))
        return failure

    async def _listen(self, session: Session, wanted: set[str]) -> Exception | None:
        """For a newer server. The old stream closes only once the new one is open, so no update is missed."""
        old = self._stream
        if old and old.done():
            self._stream = None
            return cast(Exception | None, old.exception()) or Unreachable("ended its stream of updates")
        if old and wanted == self._held:
            return None
        self._stream, self._held = None, wanted
        try:
            if wanted:
                self._acknowledged.clear()
                params = {"notifications": {"resourceSubscriptions": sorted(wanted)}}
                self._stream = asyncio.create_task(session.request("subscriptions/listen", params))
                self._stream.add_done_callback(self._on_stream_end)
                await wait_up_to(self._acknowledged, ANSWER_SECONDS)
        finally:
            if old:
                old.cancel()
        return None

    def _on_stream_end(self, stream: asyncio.Task[Raw]) -> None:
        if not stream.cancelled():
            stream.exception()  # Or asyncio would log that of a stream which is no longer wanted.
        if stream is self._stream:
            self._acknowledged.set()
            self._changed.set()

    def _hear(self, method: str, params: Raw) -> None:
        """Raises ValueError."""
        if method == "notifications/subscriptions/acknowledged":
            # The stream of list changes has one too. Ours names nothing if the server takes no subscriptions.
            if not any(key.endswith("ListChanged") for key in decode(params, type=_Honoured).notifications):
                self._acknowledged.set()
        elif method == "notifications/resources/updated" and self._feed.watched:
            uri = decode(params, type=_Updated).uri
            if len(uri) > uris.MAX_LENGTH:
                return
            if not self._updates:
                asyncio.get_running_loop().call_later(GATHER_SECONDS, self._report)
            self._updates[uri] = None

    def _report(self) -> None:
        updates, self._updates = self._updates, {}
        for uri in updates:
            self._feed.updated(uri)
