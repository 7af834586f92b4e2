"""Spending in a SQLite file, which several bridges on one machine may share."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from plugbridge.calls import Amount
from plugbridge.errors import CallError
from plugbridge.log import log
from plugbridge.shared.ledger import FORMAT, Account, Hold, newer_format

T = TypeVar("T")

# Another bridge holds the lock for a fraction of a millisecond at a time.
LOCK_TIMEOUT = 5.0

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


class SqliteLedger:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._connection: sqlite3.Connection | None = None
        # One thread, so that a settlement always comes after its reservation, even one whose caller has gone.
        self._thread = ThreadPoolExecutor(1, "ledger")

    async def reserve(self, hold: Hold) -> Account | None:
        def reserve() -> Account | None:
            with self._begin() as database:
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

        return await self._run(reserve)

    async def settle(self, hold: Hold, amount: Amount) -> None:
        def settle() -> None:
            held = hold.amount if hold.applied else Amount()
            if amount != held:
                change = amount.tokens - held.tokens, amount.micros - held.micros
                with self._begin() as database:
                    database.executemany(_ADD, [(*account, *change) for account in hold.accounts])
                hold.amount, hold.applied = amount, True

        await self._run(settle)

    async def spending(self, periods: list[str] | None) -> dict[Account, Amount]:
        def read() -> dict[Account, Amount]:
            if not self._file.exists():
                return {}
            where = "" if periods is None else f" WHERE period IN ({', '.join('?' * len(periods))})"
            rows = self._open().execute(f"SELECT * FROM spending{where}", periods or ())
            return {Account(*row[:3]): Amount(*row[3:]) for row in rows}

        return await self._run(read)

    async def close(self) -> None:
        await self._run(lambda: self._connection.close() if self._connection else None)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (sqlite3.Error, OSError) as error:
            log.error("cannot use %s ([state] file): %s", self._file, error)
            raise CallError(
                "unavailable", "The bridge cannot use its record of spending.", retryable=True
            ) from None

    def _begin(self) -> sqlite3.Connection:
        (database := self._open()).execute("BEGIN IMMEDIATE")
        return database

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            database = sqlite3.connect(self._file, LOCK_TIMEOUT, isolation_level=None)
            try:
                if (found := database.execute("PRAGMA user_version").fetchone()[0]) not in (0, FORMAT):
                    raise sqlite3.DatabaseError(newer_format("it", found))
                # Each commit reaches the operating system, which is what outlasts a killed process.
                database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
                database.executescript(f"BEGIN IMMEDIATE; {_SCHEMA}; PRAGMA user_version = {FORMAT}; COMMIT")
            except sqlite3.Error:
                database.close()
                raise
            self._connection = database
        return self._connection
