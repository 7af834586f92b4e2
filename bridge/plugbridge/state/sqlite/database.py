"""A SQLite file of state, which only its owner can read and which several bridges may share."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from plugbridge.core.errors import CallError
from plugbridge.core.folder_lock import locked
from plugbridge.state.folder import make_state_folder
from plugbridge.telemetry.log import log

T = TypeVar("T")

# Another bridge holds the lock for some milliseconds at a time.
# The wait counts from when a write is asked for, so writes that queue do not add their waits up.
LOCK_TIMEOUT = 5.0
# The check at a start or a reload accepts a locked file, so it has no reason to wait long.
CHECK_TIMEOUT = 0.05


class NewerFormat(sqlite3.DatabaseError):
    pass


class Database:
    """The file is made at the first write, and again if it is removed.

    All work is done in one thread, in the order of asking. Each connection runs the schema.
    """

    def __init__(
        self, file: Path, schema: str, format: int, purpose: str, setting: str = "[state] dir"
    ) -> None:
        self.file = file
        self._schema = schema
        self._format = format
        self._purpose = purpose
        self._setting = setting
        self._thread = ThreadPoolExecutor(1, file.stem)
        self._connection: sqlite3.Connection | None = None
        # The files that the connection has open. While it does, no other file can get their numbers.
        self._inodes: dict[Path, int | None] = {}
        self._logged_problem = ""

    def check(self) -> None:
        """Makes the file, and raises OSError or sqlite3.Error unless it can be written. It blocks.

        A locked file passes: that fault ends by itself.
        """
        try:
            with closing(self._connect(CHECK_TIMEOUT)) as connection:
                connection.execute(f"PRAGMA user_version = {self._format}")
        except sqlite3.OperationalError as error:
            if primary_code(error) != sqlite3.SQLITE_BUSY:
                raise

    async def read(self, work: Callable[[sqlite3.Connection], T], if_no_file: T) -> T:
        def read() -> T:
            return work(self._open(LOCK_TIMEOUT)) if self._connection or self.file.exists() else if_no_file

        return await self._run(read)

    async def inspect(self, work: Callable[[sqlite3.Connection], T], if_no_file: T) -> T:
        """Like `read`, for reports: it changes nothing, and needs no right to write."""

        def query(options: str) -> T:
            uri = f"{self.file.absolute().as_uri()}?{options}"
            with closing(sqlite3.connect(uri, LOCK_TIMEOUT, uri=True)) as connection:
                return work(connection) if self._stored_format(connection) else if_no_file

        def inspect() -> T:
            self._close_if_removed()
            if not self.file.exists():
                return if_no_file
            try:
                # This opens a protected file too. Unlike "ro", it removes the side files that it makes.
                return query("mode=rw")
            except sqlite3.OperationalError as error:
                read_only = primary_code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
                if not read_only or any(side.exists() for side in _side_files(self.file.resolve())):
                    raise
            # With no write-ahead log, no bridge has the file open, and the file holds everything.
            return query("immutable=1")

        return await self._run(inspect)

    async def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """In one transaction."""
        deadline = time.monotonic() + LOCK_TIMEOUT

        def transact() -> T:
            # Past the deadline, it still tries once.
            timeout = max(deadline - time.monotonic(), 0)
            with self._open(timeout) as connection:
                connection.executescript(f"PRAGMA busy_timeout = {timeout * 1000:.0f}; BEGIN IMMEDIATE")
                return work(connection)

        return await self._run(transact)

    async def close(self) -> None:
        def close() -> None:
            with suppress(sqlite3.Error, OSError):
                self._close_if_removed()
            if self._connection:
                self._connection.close()

        await self._run(close)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            result = await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (sqlite3.Error, OSError) as error:
            if str(error) != self._logged_problem:
                self._logged_problem = str(error)
                log.error("cannot use %s: %s; mend that, or set %s", self.file, str(error), self._setting)
            message = f"The bridge cannot use its file of {self._purpose}; its log says why."
            raise CallError("unavailable", message, retryable=True, retry_after=1) from None
        self._logged_problem = ""
        return result

    def _open(self, timeout: float) -> sqlite3.Connection:
        self._close_if_removed()
        if self._connection is None:
            self._connection = self._connect(timeout)
        return self._connection

    def _close_if_removed(self) -> None:
        """SQLite would go on using a removed file, which no other process can see."""
        if self._connection is None or all(_inode(path) == inode for path, inode in self._inodes.items()):
            return
        file = next(iter(self._inodes))
        if _inode(file) == self._inodes[file]:
            log.warning("a side file of %s was removed; making it again, with nothing lost", self.file)
            with locked(file.parent, wait=True):
                if _inode(file) == self._inodes[file]:  # Another bridge may have been quicker.
                    _replace_with_copy(file, self._connection)
        else:
            log.warning("%s was removed or replaced; its record of %s may be lost", self.file, self._purpose)
        self._connection.close()
        self._connection = None

    def _connect(self, timeout: float) -> sqlite3.Connection:
        file = Path(os.path.realpath(self.file))
        _create(file)
        inode = _inode(file)
        connection = sqlite3.connect(file, timeout, isolation_level=None)
        try:
            self._prepare(connection)
        except sqlite3.Error:
            connection.close()
            raise
        self._inodes = {file: inode} | {side: _inode(side) for side in _side_files(file)}
        for path in self._inodes:
            _make_private(path)
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        is_new = not self._stored_format(connection)
        # These take no lock on a file that already has all that they ask for.
        connection.executescript(f"PRAGMA journal_mode = WAL; {self._schema}")
        if is_new:
            connection.execute(f"PRAGMA user_version = {self._format}")
        # Each commit reaches the operating system, which is what outlasts a killed process.
        connection.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 4194304"
        )

    def _stored_format(self, connection: sqlite3.Connection) -> int:
        """0 for a new file. Raises if it is a format that this version does not know."""
        found: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if found not in (0, self._format):
            raise NewerFormat(f"it has format {found}, from a newer plugbridge")
        return found


def primary_code(error: Exception) -> int:
    """An extended result code has the primary one in its low byte."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _side_files(file: Path) -> list[Path]:
    return [Path(f"{file}-wal"), Path(f"{file}-shm")]


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def _create(file: Path) -> None:
    """Leaves an existing file unopened, since closing a descriptor drops this process's locks on it."""
    make_state_folder(file.parent)
    with locked(file.parent, wait=True):  # One bridge at a time makes or replaces a file there.
        if file.exists():
            return
        _remove_side_files(file)
        # SQLite gives its side files the permissions of this one.
        file.touch(0o600)
        with closing(sqlite3.connect(file)) as connection:
            # The file shrinks when rows go. This must be chosen before there is a table.
            connection.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")


def _replace_with_copy(file: Path, connection: sqlite3.Connection) -> None:
    """Saves what only the connection can still read. As the file is new, every bridge opens it afresh."""
    copy = Path(f"{file}-copy")
    copy.unlink(missing_ok=True)
    copy.touch(0o600)
    try:
        with closing(sqlite3.connect(copy)) as target:
            connection.backup(target)
        _remove_side_files(file)
        copy.replace(file)
    finally:
        copy.unlink(missing_ok=True)


def _remove_side_files(file: Path) -> None:
    """Those of an earlier file would corrupt a new one."""
    for side in _side_files(file):
        side.unlink(missing_ok=True)


def _make_private(path: Path) -> None:
    """Another user's file is left as it is, and so is one on a file system that has no modes."""
    with suppress(OSError):
        status = path.stat()
        if status.st_uid == os.geteuid() and status.st_mode & 0o077 and path.is_file():
            path.chmod(status.st_mode & 0o700)
