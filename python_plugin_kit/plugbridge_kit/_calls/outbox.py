"""Where a call's events go: to a stream, with back-pressure, or into the result of a unary call."""

import asyncio
import threading
from collections import deque

from plugbridge_kit._values import encoding
from plugbridge_proto.v1 import plugin_pb2 as pb

# A generator pauses once this many events, or bytes, are unsent: enough to keep the
# connection busy, little enough that a slow reader costs no memory.
WINDOW_EVENTS = 64
WINDOW_BYTES = 256 * 1024
# `ctx.log` never blocks, so log lines may fill this many windows before they are dropped.
LOG_WINDOWS = 16


class Gathered:
    """For a unary call: chunks become the result, and progress and log lines are dropped."""

    def __init__(self) -> None:
        self._chunks: list[pb.Chunk] = []
        self._charges: list[pb.Usage] = []

    def progress(self, progress: pb.Progress) -> None:
        pass

    def log(self, log: pb.Log) -> None:
        pass

    def charge(self, usage: pb.Usage) -> None:
        self._charges.append(usage)

    async def send(self, chunk: pb.Chunk) -> None:
        self._chunks.append(chunk)
        await asyncio.sleep(0)

    def send_blocking(self, chunk: pb.Chunk) -> None:
        self._chunks.append(chunk)

    def close(self, done: pb.InvokeResponse) -> None:
        for usage in self._charges:
            encoding.add_usage(done.usage, usage)
        if self._chunks and done.HasField("result"):
            done.result.CopyFrom(encoding.joined(self._chunks, done.result))


class Stream:
    """For a streaming call: a bounded queue that any thread can fill and the event loop empties."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._events: deque[tuple[pb.InvokeStreamResponse, int]] = deque()
        self._bytes = 0
        self._closed = False
        self._lock = threading.Condition(threading.Lock())
        self._filled = asyncio.Event()
        self._drained = asyncio.Event()

    def progress(self, progress: pb.Progress) -> None:
        """Never waits, from any thread: in a flood the newest report replaces the one before it."""
        with self._lock:
            if not self._has_room() and self._events[-1][0].HasField("progress"):
                self._bytes -= self._events.pop()[1]
            self._append(pb.InvokeStreamResponse(progress=progress))

    def log(self, log: pb.Log) -> None:
        """Never waits, from any thread: lines are dropped while the reader is far behind."""
        with self._lock:
            if len(self._events) < LOG_WINDOWS * WINDOW_EVENTS and self._bytes < LOG_WINDOWS * WINDOW_BYTES:
                self._append(pb.InvokeStreamResponse(log=log))

    def charge(self, usage: pb.Usage) -> None:
        """Never waits and never drops: in a flood it is added to a charge that is still unsent."""
        with self._lock:
            if not self._has_room():
                for event, _ in self._events:
                    if event.HasField("usage"):
                        encoding.add_usage(event.usage, usage)
                        return
            self._append(pb.InvokeStreamResponse(usage=usage))

    async def send(self, chunk: pb.Chunk) -> None:
        with self._lock:
            self._append(pb.InvokeStreamResponse(chunk=chunk))
        # A generator that never awaits must still let the loop serve others.
        await asyncio.sleep(0)
        while not self._has_room():
            self._drained.clear()
            await self._drained.wait()

    def send_blocking(self, chunk: pb.Chunk) -> None:
        with self._lock:
            self._append(pb.InvokeStreamResponse(chunk=chunk))
            self._lock.wait_for(self._has_room)

    def close(self, done: pb.InvokeResponse) -> None:
        """Queue the last event and release whoever waits for room."""
        with self._lock:
            self._append(pb.InvokeStreamResponse(done=done))
            self._closed = True
            self._lock.notify_all()
        self._drained.set()

    async def next(self) -> pb.InvokeStreamResponse:
        """The next event; `done` is the last."""
        while True:
            with self._lock:
                if self._events:
                    event, size = self._events.popleft()
                    self._bytes -= size
                    self._lock.notify_all()
                    self._drained.set()
                    return event
                self._filled.clear()
            await self._filled.wait()

    def _has_room(self) -> bool:
        return self._closed or (len(self._events) < WINDOW_EVENTS and self._bytes < WINDOW_BYTES)

    def _append(self, event: pb.InvokeStreamResponse) -> None:
        if self._closed:
            return
        size = 0 if event.HasField("done") else event.ByteSize()
        self._events.append((event, size))
        self._bytes += size
        if len(self._events) == 1:
            self._loop.call_soon_threadsafe(self._filled.set)
