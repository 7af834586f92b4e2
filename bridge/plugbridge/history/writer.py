"""Queues each call's record, writes the queue in batches, and prunes what is stored."""

import asyncio
import math
import time
from collections import Counter, deque
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from msgspec.structs import astuple, replace

from plugbridge.config.settings import HistoryConfig
from plugbridge.core.concurrency import keep_running
from plugbridge.core.errors import CallError
from plugbridge.history.entries import encode, entry_of, trimmed, well_formed
from plugbridge.state.history import TRIM_TO, Encoded, Entry, HistoryStore, Query, choose, excess_of
from plugbridge.telemetry.log import log
from plugbridge.telemetry.records import CallRecord, Recorder

# What may wait while the store is slow or down: about 40,000 plain records.
MAX_QUEUED_BYTES = 32 * 2**20
# What an entry takes in memory besides its text.
ENTRY_BYTES = 700
# One write, which is then at most some hundreds of entries and takes milliseconds.
MAX_BATCH_BYTES = 256 * 1024
MAX_AWAITED_IN_BATCH = 100
# The pause before a write, so that under load one write carries many entries.
BATCH_SECONDS = 0.2
RETRY_SECONDS = 1.0
# An idle bridge prunes this often, or each `keep` if that is shorter.
PRUNE_SECONDS = 60.0
# Lost records are reported together, at most this often.
REPORT_SECONDS = 10.0
# How long a store that is slow may delay the exit.
FLUSH_SECONDS = 5.0
# How long a call waits for the record that must be stored before it is sent.
START_SECONDS = 5.0


async def search(store: HistoryStore, settings: HistoryConfig, query: Query) -> list[Entry]:
    """Leaves out what is older than `keep`, even if no bridge has pruned it yet."""
    since = max(query.since, time.time() - settings.keep)
    return await store.query(replace(well_formed(query), since=since))


class Queued(NamedTuple):
    entry: Entry
    size: int
    replaces: float | None


class Backlog:
    """The records that wait in memory for the store."""

    def __init__(self) -> None:
        self.bytes = 0
        self._queue = deque[Queued]()

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, entry: Entry, replaces: float | None) -> int:
        """Returns how many records it dropped to make room."""
        queued = Queued(entry, _size_of(entry), replaces)
        self._queue.append(queued)
        self.bytes += queued.size
        return self._trim() if self.bytes > MAX_QUEUED_BYTES else 0

    def take(self, most_bytes: int) -> list[Queued]:
        batch, size = [], 0
        while self._queue and size < most_bytes:
            batch.append(self._queue.popleft())
            size += batch[-1].size
        self.bytes -= size
        return batch

    def _trim(self) -> int:
        records = [((entry.tenant, entry.user), size) for entry, size, _ in self._queue]
        sizes = Counter[tuple[str, str]]()
        for owner, size in records:
            sizes[owner] += size
        goes = choose(records, excess_of(sizes, MAX_QUEUED_BYTES * TRIM_TO))
        self._queue = deque(queued for queued, gone in zip(self._queue, goes, strict=True) if not gone)
        self.bytes = sum(queued.size for queued in self._queue)
        return sum(goes)


class History:
    def __init__(self, store: HistoryStore) -> None:
        self.lost = 0
        """Records that were never stored."""
        self._store = store
        self._on = False
        # Once it is turned off, the last settings serve for what is still queued.
        self._settings = HistoryConfig()
        self._queue = Backlog()
        # Entries that a call is waiting for, which go ahead of the queue, and the event that tells the call.
        self._awaited: dict[Entry, asyncio.Event] = {}
        # For each running call that has an entry already, that entry's time.
        self._started: dict[str, float] = {}
        # Taken from the queue and not yet stored. It is sent again unchanged, so the store can tell a repeat.
        self._batch: list[Queued] = []
        self._wake = asyncio.Event()
        self._hurry = asyncio.Event()
        self._closing = asyncio.Event()
        self._prune_now = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._reported = 0
        self._reported_at = -math.inf

    def configure(self, settings: HistoryConfig | None) -> None:
        self._on = settings is not None
        if settings is not None:
            self._settings = settings
            self._prune_now.set()
            self._tasks = self._tasks or [
                keep_running(self._keep_writing, "writing the history"),
                keep_running(self._keep_pruning, "pruning the history"),
            ]

    def follow(self, recorder: Recorder) -> None:
        """Reads the record of each call from now on. It is safe to repeat."""
        if self.record not in recorder.readers:
            recorder.readers.append(self.record)
            recorder.start_readers.append(self.record_start)

    async def record_start(self, record: CallRecord) -> None:
        """Waits until it is stored, or raises CallError. The record of the call's ending will replace it."""
        if not self._on:
            return
        entry = entry_of(record, with_arguments=self._settings.arguments)
        self._started[entry.id] = entry.time
        stored = self._awaited[entry] = asyncio.Event()
        self._wake.set()
        self._hurry.set()
        try:
            await _wait(stored, START_SECONDS)
        finally:
            self._awaited.pop(entry, None)
        if not stored.is_set():
            message = "The call was not sent, since the bridge cannot store its record in the history."
            raise CallError("unavailable", message, retryable=True, retry_after=1)

    def record(self, record: CallRecord) -> None:
        started = self._started.pop(record.id, None)
        if self._on or started is not None:
            self._enqueue(entry_of(record, with_arguments=self._settings.arguments), started)

    def add(self, entry: Entry) -> None:
        """Never waits, and does nothing while `[history]` is off."""
        if self._on:
            self._enqueue(trimmed(entry, with_arguments=self._settings.arguments), None)

    async def query(self, query: Query) -> list[Entry]:
        """Newest first. Raises CallError if the store cannot be read."""
        if not self._on:
            return []
        return await search(self._store, self._settings, query)

    async def close(self) -> None:
        """Writes what is queued, and prunes once more."""
        self._closing.set()
        self._hurry.set()
        self._wake.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=FLUSH_SECONDS)
        for task in self._tasks:
            task.cancel()
        self.lost += len(self._batch) + len(self._queue)
        self._report_losses(interval=0)

    def _enqueue(self, entry: Entry, replaces: float | None) -> None:
        self.lost += self._queue.add(entry, replaces)
        self._wake.set()

    async def _keep_writing(self) -> None:
        while self._batch or self._queue or not self._closing.is_set():
            is_last_try = self._closing.is_set()
            if not (self._batch or self._queue or self._awaited):
                self._wake.clear()
                await self._wake.wait()
                continue
            if not (self._awaited or is_last_try or self._queue.bytes >= MAX_BATCH_BYTES):
                self._hurry.clear()
                await _wait(self._hurry, BATCH_SECONDS)
            is_written = await self._write_batch()
            # After a failure too, since a store that is full takes no write until it has been pruned.
            self._prune_now.set()
            if not is_written:
                if is_last_try:
                    return
                await _wait(self._closing, RETRY_SECONDS)
        self._prune_now.set()

    async def _keep_pruning(self) -> None:
        writing, is_last = self._tasks[0], False
        while not is_last:
            await _wait(self._prune_now, min(PRUNE_SECONDS, self._settings.keep))
            self._prune_now.clear()
            is_last = writing.done()
            self._report_losses()
            if self._on:
                with suppress(CallError):
                    await self._store.prune(self._settings.keep, self._settings.size)

    async def _write_batch(self) -> bool:
        """False if it must be tried again."""
        if not self._batch:
            awaited = [Queued(entry, 0, None) for entry in islice(self._awaited, MAX_AWAITED_IN_BATCH)]
            self._batch = awaited + self._queue.take(MAX_BATCH_BYTES)
        try:
            encoded = await asyncio.to_thread(_encode, self._batch)
            await self._store.write(encoded, self._settings.keep, self._settings.size)
        except CallError:  # The store has logged why.
            return False
        except Exception:
            # Trying again would fail again, and keep every later record out.
            log.exception("a batch of the history cannot be written")
            self.lost += len(self._batch)
            self._awaited.clear()
        for queued in self._batch[:MAX_AWAITED_IN_BATCH]:
            if stored := self._awaited.pop(queued.entry, None):
                stored.set()
        self._batch = []
        return True

    def _report_losses(self, interval: float = REPORT_SECONDS) -> None:
        if self.lost > self._reported and time.monotonic() - self._reported_at >= interval:
            log.error(
                "the history lost %d records, which its store did not take in time",
                self.lost - self._reported,
            )
            self._reported, self._reported_at = self.lost, time.monotonic()


def _size_of(entry: Entry) -> int:
    text = "".join(each for each in astuple(entry) if isinstance(each, str))
    # Python may spend four bytes on each character of a string that is not ASCII.
    return ENTRY_BYTES + len(text) * (1 if text.isascii() else 4)


def _encode(batch: list[Queued]) -> list[Encoded]:
    encoded = encode([queued.entry for queued in batch])
    return [
        Encoded(each.entry, each.json, queued.replaces) for each, queued in zip(encoded, batch, strict=True)
    ]


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
