"""Spending in a SQLite file, which several bridges on one machine may share."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from plugbridge.config import ConfigError
from plugbridge.core.errors import CallError
from plugbridge.core.target import Amount
from plugbridge.quotas.ledger import FORMAT, Account, Hold, newer_format
from plugbridge.telemetry.log import log

T = TypeVar("T")

# Another bridge holds the lock for a fraction of a millisecond at a time.
# The wait counts from when a request is made, so requests that queue do not add their waits up.
LOCK_TIMEOUT = 5.0
# The check at a start or a reload accepts a locked file, so it has no reason to wait long.
CHECK_TIMEOUT = 0.05

_SCHEMA = """
CREATE TABLE IF NOT EXISTS spending (
    period TEXT, tenant TEXT, user TEXT, tokens INTEGER NOT NULL, micros INTEGER NOT NULL,
    PRIMARY KEY (period, tenant, user)
) WITHOUT ROWID
"""
_READ = "SELECT tokens, micros FROM spending WHERE period = ? AND tenant = ? AND user = ?"
_ADD = """
INSERT INTO spending VALUES (?, ?, ?, ?, ?) ON CONFLICT (period, tenant, user)
DO UPDATE SET tokens = tokens + excluded.tokens, micros = micros + excluded.micros
"""


class _NewerFormat(sqlite3.DatabaseError):
    pass


def check_file(file: Path) -> None:
    """Raises ConfigError unless spending can be written there. Creates the file if there is none."""
    try:
        _connect(file, time.monotonic() + CHECK_TIMEOUT).close()
    except _NewerFormat:
        return  # As with Redis, calls that cost nothing are still served.
    except sqlite3.Error as error:
        code = _primary_code(error)
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            fix = "restore it or move it away, or set [state] file to another path"
        elif not os.path.isdir(file.parent):  # noqa: PTH112 (Path's raises if it may not look)
            fix = f"create the folder {file.parent}, or set [state] file to a path in a writable folder"
        else:
            fix = "make the file and its folder writable, or set [state] file to a path in a writable folder"
        raise ConfigError(f"{file}: [budget] cannot record spending here ({error}); {fix}") from None


class SqliteLedger:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._connection: sqlite3.Connection | None = None
        # One thread, so that a settlement always comes after its reservation, even one whose caller has gone.
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._logged_problem = ""

    async def reserve(self, hold: Hold) -> Account | None:
        def reserve(deadline: float) -> Account | None:
            with self._begin(deadline) as database:
                for account, limit in hold.accounts.items():
                    spent = database.execute(_READ, account).fetchone() or (0, 0)
                    if any(
                        need and 0 <= most < used + need
                        for most, used, need in zip(limit, spent, hold.room, strict=True)
                    ):
                        return account
                database.executemany(_ADD, [(*account, *hold.amount) for account in hold.accounts])
            hold.applied = True
            return None

        # If the caller is cancelled, the thread may still apply it.
        hold.needs_settling = True
        try:
            full = await self._run(reserve)
        except CallError:
            hold.needs_settling = False
            raise
        hold.needs_settling = full is None
        return full

    async def settle(self, hold: Hold, amount: Amount) -> None:
        def settle(deadline: float) -> None:
            held = hold.amount if hold.applied else Amount()
            if amount != held:
                change = amount.tokens - held.tokens, amount.micros - held.micros
                with self._begin(deadline) as database:
                    database.executemany(_ADD, [(*account, *change) for account in hold.accounts])
                hold.amount, hold.applied = amount, True

        await self._run(settle)

    async def spending(self, periods: list[str] | None) -> dict[Account, Amount]:
        """Reading needs no right to write."""

        def query(options: str) -> dict[Account, Amount]:
            uri = f"{self._file.absolute().as_uri()}?{options}"
            with closing(sqlite3.connect(uri, LOCK_TIMEOUT, uri=True)) as database:
                if _format(database) == 0:
                    return {}
                where = "" if periods is None else f" WHERE period IN ({', '.join('?' * len(periods))})"
                rows = database.execute(f"SELECT * FROM spending{where}", periods or ())
                return {Account(*row[:3]): Amount(*row[3:]) for row in rows}

        def read(_deadline: float) -> dict[Account, Amount]:
            if not self._file.exists():
                return {}
            try:
                # This opens a protected file too. Unlike "ro", it removes the side files that it makes.
                return query("mode=rw")
            except sqlite3.OperationalError as error:
                read_only = _primary_code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
                if not read_only or Path(f"{self._file.resolve()}-wal").exists():
                    raise
            # With no write-ahead log, no bridge has the file open, and the file holds everything.
            return query("immutable=1")

        return await self._run(read)

    async def close(self) -> None:
        await self._run(lambda _deadline: self._connection.close() if self._connection else None)
        self._thread.shutdown()

    async def _run(self, work: Callable[[float], T]) -> T:
        deadline = time.monotonic() + LOCK_TIMEOUT
        try:
            result = await asyncio.get_running_loop().run_in_executor(self._thread, work, deadline)
        except (sqlite3.Error, OSError) as error:
            if str(error) != self._logged_problem:
                self._logged_problem = str(error)
                log.error("cannot use %s ([state] file): %s", self._file, self._logged_problem)
            raise CallError(
                "unavailable", "The bridge cannot use its record of spending.", retryable=True
            ) from None
        self._logged_problem = ""
        return result

    def _begin(self, deadline: float) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = _connect(self._file, deadline)
        _wait_until(self._connection, deadline)
        self._connection.execute("BEGIN IMMEDIATE")
        return self._connection


def _connect(file: Path, deadline: float) -> sqlite3.Connection:
    """Opens the file and writes to it, which shows that it can be written."""
    database = sqlite3.connect(file, isolation_level=None)
    try:
        _wait_until(database, deadline)
        _format(database)
        _wait_until(database, deadline)
        # Each commit reaches the operating system, which is what outlasts a killed process.
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        _wait_until(database, deadline)
        database.executescript(f"BEGIN IMMEDIATE; {_SCHEMA}; PRAGMA user_version = {FORMAT}; COMMIT")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _format(database: sqlite3.Connection) -> int:
    """0 for a new file. Raises if it is a format that this version does not know."""
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    if found not in (0, FORMAT):
        raise _NewerFormat(newer_format("it", found))
    return found


def _wait_until(database: sqlite3.Connection, deadline: float) -> None:
    """Sets how long the next statement waits for a lock. Past the deadline, it still tries once."""
    milliseconds = max(round((deadline - time.monotonic()) * 1000), 0)
    database.execute(f"PRAGMA busy_timeout = {milliseconds}")


def _primary_code(error: sqlite3.Error) -> int:
    """An extended result code has the primary one in its low byte."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
