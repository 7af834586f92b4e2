"""The history in a SQLite file."""

import asyncio
import fcntl
import glob
import itertools
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from plugbridge.config import ConfigError
from plugbridge.core import jsontext
from plugbridge.state.history import FORMAT, TRIM_TO, Encoded, Entry, Query, choose, decode, excess_of
from plugbridge.state.sqlite.database import Database

# Pruning holds the file's lock, so it goes in steps that take some milliseconds.
MAX_PRUNED_ROWS = 2000
# A step covers one row for this many bytes of file, so even with the largest rows it removes a small part.
FILE_BYTES_PER_PRUNED_ROW = 20_000
# What the file spends on a row besides its entry.
ROW_OVERHEAD = 150

# The one index has every column that a query can name. So any mix of filters is at worst one pass over
# that index, and a write only ever appends to it.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS calls (
    time REAL NOT NULL,
    failed INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    id TEXT NOT NULL,
    entry BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS calls_by_time ON calls (time, failed, tenant, user, name, id)
"""
_REMOVE_EXPIRED = (
    "DELETE FROM calls WHERE rowid IN (SELECT rowid FROM calls WHERE time < ? ORDER BY time LIMIT ?)"
)
# As one row of JSON, since the thread competes with the event loop for the GIL after each row.
_MEASURE = f"""
SELECT json_group_array(json_array(number, tenant, user, size)) FROM (
    SELECT rowid AS number, tenant, user, length(entry) + {ROW_OVERHEAD} AS size FROM calls
    WHERE rowid > ? AND rowid <= ? ORDER BY rowid LIMIT ?
)
"""
_REMOVE_ROWS = "DELETE FROM calls WHERE rowid IN (SELECT value FROM json_each(?))"


class SqliteHistory:
    def __init__(self, folder: Path) -> None:
        self._writer = Database(folder / "history.sqlite", _SCHEMA, FORMAT, "history")
        # With a thread and a connection of its own, a long query holds up no write.
        self._reader = Database(self._writer.file, _SCHEMA, FORMAT, "history")

    def check(self) -> None:
        """Raises ConfigError unless the file can be written."""
        try:
            self._writer.check()
        except (sqlite3.Error, OSError) as error:
            raise ConfigError(
                f"[history] cannot be kept in {self._writer.file}: {error}. Mend that, or set [state] dir."
            ) from None

    async def write(self, batch: Sequence[Encoded], keep: float, size: int) -> None:
        # One statement, since the thread competes with the event loop for the GIL after each.
        statement = "INSERT INTO calls VALUES " + ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * len(batch))
        values: list[object] = []
        for entry, json, _ in batch:
            values += (entry.time, entry.failed, entry.tenant, entry.user, _name(entry.name), entry.id, json)
        replaced = [(each.replaces, each.entry.id) for each in batch if each.replaces is not None]

        def write(connection: sqlite3.Connection) -> None:
            connection.executemany("DELETE FROM calls WHERE time = ? AND id = ?", replaced)
            connection.execute(statement, values)

        await self._writer.write(write)

    async def prune(self, keep: float, size: int) -> None:
        # Not `write`, which would make the file. Each statement is its own transaction.
        if connection := await self._writer.read(lambda connection: connection, None):
            steps = _prune(connection, self._writer.file, time.time() - keep, size)
            # The steps end if the file is replaced, since what they have measured is then gone.
            while await self._writer.read(lambda latest: latest is connection and next(steps, False), False):
                pass

    async def query(self, query: Query) -> list[Entry]:
        return await self._reader.inspect(lambda connection: _select(connection, query), [])

    async def close(self) -> None:
        await asyncio.gather(self._reader.close(), self._writer.close())


def _name(text: str) -> str:
    """GLOB stops reading at a NUL, so an unknown name with one could pass for a tool's."""
    return text.replace("\0", "\N{SYMBOL FOR NULL}")


def _prune(connection: sqlite3.Connection, file: Path, cutoff: float, size: int) -> Iterator[bool]:
    """Runs in the writer's thread, and pauses after each step."""
    changes = connection.total_changes
    while connection.execute("SELECT 1 FROM calls WHERE time < ? LIMIT 1", (cutoff,)).fetchall():
        connection.execute(_REMOVE_EXPIRED, (cutoff, MAX_PRUNED_ROWS))
        yield True
    [(used,)] = connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    if used > size:
        yield from _trim(connection, file, used, size)
    if connection.total_changes > changes:
        # Until a checkpoint, the file keeps its size and the removed rows. This kind waits for no reader.
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _trim(connection: sqlite3.Connection, file: Path, used: int, size: int) -> Iterator[bool]:
    """Adds up what each user has, and then removes the excess."""
    with open(f"{file}-trimming", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return  # Another bridge is making room.
        step = min(used // FILE_BYTES_PER_PRUNED_ROW + 1, MAX_PRUNED_ROWS)
        sizes = Counter[tuple[str, str]]()
        for rows in _rows(connection, step):
            for _, tenant, user, cost in rows:
                sizes[tenant, user] += cost
            yield True
        excess = excess_of(sizes, sizes.total() * TRIM_TO * size / used)
        for rows in _rows(connection, step):
            if not excess:
                return
            goes = choose((((tenant, user), cost) for _, tenant, user, cost in rows), excess)
            if numbers := [row[0] for row in itertools.compress(rows, goes)]:
                connection.execute(_REMOVE_ROWS, (jsontext.dumps(numbers),))
            yield True


def _rows(connection: sqlite3.Connection, step: int) -> Iterator[list[tuple[int, str, str, int]]]:
    """The number, tenant, user and cost of each row that there is now, the oldest first, in steps."""
    after, last = 0, connection.execute("SELECT max(rowid) FROM calls").fetchall()[0][0]
    while rows := sorted(jsontext.decode(connection.execute(_MEASURE, (after, last, step)).fetchall()[0][0])):
        yield rows
        after = rows[-1][0]


def _select(connection: sqlite3.Connection, query: Query) -> list[Entry]:
    conditions: dict[str, object] = {"time >= ?": query.since, "time < ?": query.before}
    if query.failed:
        conditions["failed = ?"] = True
    for column, value in (("id", query.id), ("tenant", query.tenant), ("user", query.user)):
        if value is not None:
            conditions[f"{column} = ?"] = value
    if query.tool:
        conditions["name GLOB ?"] = "*".join(map(glob.escape, _name(query.tool).split("*")))
    rows = connection.execute(
        f"SELECT entry FROM calls WHERE {' AND '.join(conditions)} ORDER BY time DESC LIMIT ?",
        (*conditions.values(), query.limit),
    )
    return [decode(json) for (json,) in rows]
