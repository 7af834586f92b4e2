"""Spending in a SQLite file, which several bridges on one machine may share."""

import asyncio
import sqlite3
from pathlib import Path

from plugbridge.config import ConfigError
from plugbridge.core.errors import CallError
from plugbridge.core.target import NOTHING, Amount
from plugbridge.state.ledger import FORMAT, Account, Hold
from plugbridge.state.sqlite.database import Database, NewerFormat, primary_code

# A hold is noted beside what it charged, so the two agree even in a new file or a restored one.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS spending (
    period TEXT, tenant TEXT, user TEXT, tokens INTEGER NOT NULL, micros INTEGER NOT NULL,
    PRIMARY KEY (period, tenant, user)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS holds (id TEXT PRIMARY KEY) WITHOUT ROWID
"""
_READ = "SELECT tokens, micros FROM spending WHERE period = ? AND tenant = ? AND user = ?"
_ADD = """
INSERT INTO spending VALUES (?1, ?2, ?3, max(?4, 0), max(?5, 0)) ON CONFLICT (period, tenant, user)
DO UPDATE SET tokens = max(tokens + ?4, 0), micros = max(micros + ?5, 0)
"""


class SqliteLedger:
    """The database works in order, so a settlement follows its reservation even if the caller has gone."""

    def __init__(self, file: Path) -> None:
        self._database = Database(file, _SCHEMA, FORMAT, "spending", "[state] file")

    async def check(self) -> None:
        """Creates the file if there is none."""
        file = self._database.file
        fix = "make the file and its folder writable, or set [state] file to a path in a writable folder"
        try:
            # A mistyped folder would start the count afresh, so it is not made.
            file.parent.stat()
            await asyncio.to_thread(self._database.check)
        except NewerFormat:
            return  # As with Redis, calls that cost nothing are still served.
        except (sqlite3.Error, OSError) as error:
            if primary_code(error) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                fix = "restore it or move it away, or set [state] file to another path"
            elif isinstance(error, FileNotFoundError):
                fix = f"create the folder {file.parent}, or set [state] file to a path in a writable folder"
            raise ConfigError(f"{file}: [budget] cannot record spending here ({error}); {fix}") from None

    async def reserve(self, hold: Hold) -> Account | None:
        def reserve(database: sqlite3.Connection) -> Account | None:
            for account, limit in hold.accounts.items():
                spent = database.execute(_READ, account).fetchone() or NOTHING
                if any(
                    need and 0 <= most < used + need
                    for most, used, need in zip(limit, spent, hold.room, strict=True)
                ):
                    return account
            database.execute("INSERT INTO holds VALUES (?)", (hold.id,))
            database.executemany(_ADD, [(*account, *hold.amount) for account in hold.accounts])
            return None

        # If the caller is cancelled, the thread may still apply it.
        hold.needs_settling = True
        try:
            full = await self._database.write(reserve)
        except CallError:
            hold.needs_settling = False
            raise
        hold.needs_settling = full is None
        return full

    async def settle(self, hold: Hold, amount: Amount) -> None:
        def settle(database: sqlite3.Connection) -> None:
            if hold.settled:
                return
            was_held = database.execute("DELETE FROM holds WHERE id = ?", (hold.id,)).rowcount
            held = hold.amount if was_held else NOTHING
            if amount != held:
                change = amount.tokens - held.tokens, amount.micros - held.micros
                database.executemany(_ADD, [(*account, *change) for account in hold.accounts])
            # Noted in the thread, since a caller who has stopped waiting will ask again.
            database.commit()
            hold.settled = True

        await self._database.write(settle)

    async def spending(self, periods: list[str] | None) -> dict[Account, Amount]:
        def query(database: sqlite3.Connection) -> dict[Account, Amount]:
            where = "" if periods is None else f" WHERE period IN ({', '.join('?' * len(periods))})"
            rows = database.execute(f"SELECT * FROM spending{where}", periods or ())
            return {Account(*row[:3]): Amount(*row[3:]) for row in rows}

        return await self._database.inspect(query, {})

    async def close(self) -> None:
        await self._database.close()
