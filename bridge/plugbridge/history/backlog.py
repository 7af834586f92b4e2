"""The records that wait in memory for the store."""

from collections import Counter, deque
from typing import NamedTuple

from plugbridge.state.history import TRIM_TO, Entry, choose, excess_of

# What may wait while the store is slow or down: about 40,000 plain records.
MAX_QUEUED_BYTES = 32 * 2**20
# What an entry takes in memory besides its text.
ENTRY_BYTES = 700


class Queued(NamedTuple):
    entry: Entry
    size: int
    replaces: float | None


class Backlog:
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


def _size_of(entry: Entry) -> int:
    texts = (
        entry.tenant,
        entry.user,
        entry.name,
        entry.outcome,
        entry.correlation_id,
        entry.session_id,
        entry.error,
        entry.arguments,
    )
    text = "".join(filter(None, texts))
    # Python may spend four bytes on each character of a string that is not ASCII.
    return ENTRY_BYTES + len(text) * (1 if text.isascii() else 4)
