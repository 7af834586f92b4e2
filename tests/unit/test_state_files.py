"""The SQLite files of state: who can read them, and what happens when they are removed."""

import asyncio
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from harness import WAIT
from harness.books import open_books
from plugbridge.state.sqlite.database import Database

pytestmark = pytest.mark.anyio

SCHEMA = "CREATE TABLE IF NOT EXISTS notes (text)"
# Stands for a second bridge. For each line it adds a note, and prints all that it sees.
OTHER = f"""
import asyncio, pathlib, sys
from plugbridge.state.sqlite.database import Database
database = Database(pathlib.Path(sys.argv[1]), {SCHEMA!r}, 1, "notes")
for line in sys.stdin:
    asyncio.run(database.write(lambda c: c.execute("INSERT INTO notes VALUES (?)", line.split()).close()))
    notes = asyncio.run(database.read(lambda c: c.execute("SELECT text FROM notes").fetchall(), []))
    print(*(text for (text,) in notes), flush=True)
"""


@pytest.mark.parametrize("exists", [False, True])
async def test_the_spending_file_and_its_side_files_are_private(tmp_path, exists):
    with closing(sqlite3.connect(tmp_path / "plugbridge-spending.sqlite" if exists else ":memory:")) as old:
        old.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA user_version = 1;
            CREATE TABLE spending (period TEXT, tenant TEXT, user TEXT, tokens INTEGER NOT NULL,
                micros INTEGER NOT NULL, PRIMARY KEY (period, tenant, user)) WITHOUT ROWID;
            INSERT INTO spending VALUES ('2020-01', 'acme', '', 1, 2)
        """)
        for file in tmp_path.glob("*.sqlite*"):
            file.chmod(0o644)
        async with open_books(tmp_path) as books:
            await books.priced()
            assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*.sqlite*")] == [0o600] * 3
            spent = sorted((await books.ledger.spending(None)).values())
            assert spent == [(0, 7), (0, 7), (1, 2)][: 2 + exists]


async def test_removed_files_are_made_again_for_two_bridges(tmp_path, caplog):
    file = tmp_path / "state/notes.sqlite"
    database, expected = Database(file, SCHEMA, 1, "notes"), []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    other = await asyncio.create_subprocess_exec(sys.executable, "-c", OTHER, file, **pipes)

    async def here():
        await database.write(lambda c: c.execute("INSERT INTO notes VALUES ('here')").close())
        expected.append("here")

    async def there():
        other.stdin.write(b"there\n")
        assert await asyncio.wait_for(other.stdout.readline(), WAIT)
        expected.append("there")

    async def at_once():
        await asyncio.gather(here(), there())

    try:
        await at_once()
        for removed in ("folder", [""], ["-wal"], ["-shm"], ["-wal", "-shm"], ["", "-wal"]):
            for steps in ((here, there), (there, here), (at_once,)):
                caplog.clear()
                if removed == "folder":
                    shutil.rmtree(file.parent)
                else:
                    for suffix in removed:
                        file.with_name(file.name + suffix).unlink()
                if removed == "folder" or "" in removed:
                    expected.clear()
                for step in (*steps, here, there):
                    await step()
                notes = await database.inspect(lambda c: c.execute("SELECT * FROM notes").fetchall(), [])
                assert sorted(text for (text,) in notes) == sorted(expected), (removed, steps)
                assert caplog.text.count("was removed") == 1
                modes = [stat.S_IMODE(each.stat().st_mode) for each in file.parent.glob("notes*")]
                assert modes == [0o600] * 3
    finally:
        other.stdin.close()
        await asyncio.wait_for(other.wait(), WAIT)
        await database.close()
