"""Records in `records.sqlite`. A table of totals, which triggers keep, makes the check for room quick.

SQLite needs room in its write-ahead log even to delete. So records leave in small steps, each of which uses
the start of the log again, and that works on a full disk too.
"""

import asyncio
import os
import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from plugbridge.core.concurrency import keep_running
from plugbridge.core.errors import CallError
from plugbridge.state.records import PART_BYTES, Full, Key, Room
from plugbridge.state.sqlite.database import Database
from plugbridge.telemetry.log import log

FORMAT = 1
# What has expired is never read. This is how soon it also leaves the disk of an idle bridge.
SWEEP_INTERVAL = 60.0
# One step deletes one part of a body, or this many records, whose values together are at most about as large.
RECORDS_IN_A_STEP = 32
# No body takes the last of the disk: the log grows to 4 MiB, and the file by as much when that is copied in.
DISK_RESERVE = 8 * 2**20

_SCHEMA = """
CREATE TABLE IF NOT EXISTS records (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, id TEXT NOT NULL, owner TEXT NOT NULL,
    size INTEGER NOT NULL, expires REAL NOT NULL, value BLOB NOT NULL, UNIQUE (kind, id)
);
CREATE INDEX IF NOT EXISTS records_by_expiry ON records (expires);
CREATE TABLE IF NOT EXISTS parts (
    record INTEGER REFERENCES records ON DELETE CASCADE, position INTEGER, data BLOB NOT NULL,
    PRIMARY KEY (record, position)
);
CREATE TABLE IF NOT EXISTS used (kind TEXT, owner TEXT, size INTEGER NOT NULL, PRIMARY KEY (kind, owner));
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON records BEGIN
    INSERT INTO used VALUES (new.kind, new.owner, new.size)
    ON CONFLICT (kind, owner) DO UPDATE SET size = size + excluded.size;
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON records BEGIN
    UPDATE used SET size = size - old.size WHERE kind = old.kind AND owner = old.owner;
    DELETE FROM used WHERE kind = old.kind AND owner = old.owner AND size = 0;
END
"""
_LIVE = "kind = ? AND id = ? AND expires > ?"
# A record that is removed expires at once, and gives up its id. The sweep then deletes it.
_RETIRE = "UPDATE records SET expires = 0, id = id || ':' || number"
# What the owner ?2 holds of the kind ?1, and what all hold, less the records that have expired by ?3.
_HELD = """
SELECT total(size * (owner = ?2)), total(size) FROM (
    SELECT owner, size FROM used WHERE kind = ?1
    UNION ALL
    SELECT owner, -size FROM records INDEXED BY records_by_expiry WHERE expires <= ?3 AND kind = ?1
)
"""


class SqliteRecords:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "records.sqlite", _SCHEMA, FORMAT, "tasks, results and approvals")
        self._sweep_now = asyncio.Event()
        self._sweeping: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._sweeping = keep_running(self._sweep, "removing expired records")

    def warn_if_unwritable(self) -> None:
        """No reason not to start, since the other tools work. This makes nothing."""
        folder = self._database.file.parent
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not os.access(nearest, os.W_OK | os.X_OK) or not nearest.is_dir():
            log.warning(
                "cannot write in %s, which tools with background, preview or approve need; "
                "mend that, or set [state] dir",
                folder,
            )

    async def add(self, key: Key, value: bytes, seconds: float, room: Room) -> Full | None:
        def add(database: sqlite3.Connection) -> Full | None:
            now = time.time()
            if database.execute(f"SELECT 1 FROM records WHERE {_LIVE}", (*key, now)).fetchone():
                return None
            database.execute(f"{_RETIRE} WHERE kind = ? AND id = ?", key)
            if full := room.refusal(*database.execute(_HELD, (key.kind, room.owner, now)).fetchone()):
                return full
            row = *key, room.owner, room.size, now + seconds, value
            database.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            return None

        try:
            return await self._database.write(add)
        finally:
            self._sweep_now.set()

    async def get(self, key: Key) -> bytes | None:
        found = await self._select(f"SELECT value FROM records WHERE {_LIVE}", *key, time.time())
        return found[0] if found else None

    async def swap(self, key: Key, old: bytes, new: bytes, seconds: float) -> bool:
        now = time.time()
        statement = f"UPDATE records SET value = ?, expires = ? WHERE {_LIVE} AND value = ?"
        return await self._change(statement, new, now + seconds, *key, now, old)

    async def remove(self, key: Key) -> bool:
        def remove(database: sqlite3.Connection) -> bool:
            bodiless = "NOT EXISTS (SELECT 1 FROM parts WHERE record = number)"
            statements = f"DELETE FROM records WHERE {_LIVE} AND {bodiless}", f"{_RETIRE} WHERE {_LIVE}"
            return any(database.execute(each, (*key, time.time())).rowcount for each in statements)

        try:
            return await self._database.write(remove)
        finally:
            self._sweep_now.set()

    async def values(self, kind: str) -> list[bytes]:
        return await self._select(
            "SELECT value FROM records WHERE kind = ? AND expires > ?", kind, time.time()
        )

    async def write_body(self, key: Key, body: bytes) -> None:
        statement = f"INSERT OR REPLACE INTO parts SELECT number, ?, ? FROM records WHERE {_LIVE}"
        for position, start in enumerate(range(0, len(body), PART_BYTES)):
            await self._make_room_on_disk(len(body) - start)
            await self._change(statement, position, body[start : start + PART_BYTES], *key, time.time())
        if len(body) > PART_BYTES:
            # The file grows now, while there is room. Until it has, the log cannot be used again.
            await self._database.read(_checkpoint, None)

    async def read_body(self, key: Key, offset: int, length: int) -> bytes:
        first, skip = divmod(offset, PART_BYTES)
        last = (offset + length - 1) // PART_BYTES
        query = f"""
            SELECT data FROM records JOIN parts ON record = number
            WHERE {_LIVE} AND position BETWEEN ? AND ? ORDER BY position
        """
        parts = await self._select(query, *key, time.time(), first, last)
        return b"".join(parts)[skip : skip + length]

    async def generation(self) -> str:
        """A file does not restart."""
        return ""

    async def close(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
        await self._database.close()

    async def _select(self, query: str, *parameters: object) -> list[bytes]:
        return await self._database.read(
            lambda database: [row[0] for row in database.execute(query, parameters)], []
        )

    async def _change(self, statement: str, *parameters: object) -> bool:
        return await self._database.write(
            lambda database: database.execute(statement, parameters).rowcount > 0
        )

    async def _make_room_on_disk(self, size: int) -> None:
        """Raises CallError if the disk is too full for that many bytes, even without what has expired."""

        def fits(_: sqlite3.Connection) -> bool:
            return shutil.disk_usage(self._database.file.parent).free >= size + DISK_RESERVE

        while not await self._database.read(fits, True):
            if not await self._remove_some_expired():
                log.error("the disk of %s is full; make room, or lower tasks.store_size", self._database.file)
                raise CallError("store_full", "The bridge's disk is full.", suggestion="Tell the user.")

    async def _sweep(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_INTERVAL):
                    await self._sweep_now.wait()
            self._sweep_now.clear()
            with suppress(CallError):
                while await self._remove_some_expired():
                    pass

    async def _remove_some_expired(self) -> bool:
        """One step. Returns whether anything had expired."""
        if not await self._select("SELECT 1 FROM records WHERE expires <= ? LIMIT 1", time.time()):
            return False
        await self._database.read(_checkpoint, None)
        await self._database.write(_delete_some_expired)
        await self._database.read(_checkpoint, None)  # Only this makes the file smaller.
        return True


def _checkpoint(database: sqlite3.Connection) -> None:
    """Copies the log into the file. The log keeps its size, so nothing else can take the room it needs."""
    database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _delete_some_expired(database: sqlite3.Connection) -> None:
    query = "SELECT number, length(value) FROM records WHERE expires <= ? LIMIT ?"
    deleted = 0
    for number, size in database.execute(query, (time.time(), RECORDS_IN_A_STEP)).fetchall():
        last_part = "SELECT rowid FROM parts WHERE record = ? ORDER BY position DESC LIMIT 1"
        if database.execute(f"DELETE FROM parts WHERE rowid = ({last_part})", (number,)).rowcount:
            return
        database.execute("DELETE FROM records WHERE number = ?", (number,))
        deleted += size
        if deleted >= PART_BYTES:
            return
