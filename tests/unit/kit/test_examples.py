"""The example plugins, and the snippets of the kit's manual."""

import asyncio
import re
import runpy
import sqlite3
import sys
import types
from contextlib import closing

import pytest

from harness import ROOT
from plugbridge_kit import ToolError
from plugbridge_kit.testing import Harness

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def reader():
    return runpy.run_path(str(ROOT / "examples/sqlite_reader.py"))["plugin"]


@pytest.fixture
async def demo(reader, monkeypatch):
    monkeypatch.delenv("SQLITE_DATABASE", raising=False)
    async with Harness(reader) as harness:
        yield harness


async def test_query_takes_parameters_and_a_limit(demo):
    sql = "SELECT title, x'00ff' AS blob, 1e999 AS big FROM books WHERE year > ? ORDER BY year"
    reply = await demo.call("query", {"sql": sql, "parameters": [1850], "limit": 1})
    assert reply.value == {
        "columns": ["title", "blob", "big"],
        "rows": [["Война и мир", "x'00ff'", "inf"]],
        "truncated": True,
    }


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM t",
        "CREATE TEMP TABLE u (x)",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/copy.db'",
        "SELECT 1; DROP TABLE t",
    ],
)
async def test_no_query_writes_anything(reader, tmp_path, sql):
    path = tmp_path / "my #1?.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1);")
    before = path.read_bytes()
    async with Harness(reader, settings={"database": str(path)}) as harness:
        with pytest.raises(ToolError, match="SQLite says"):
            await harness.call("query", {"sql": sql.format(folder=tmp_path)})
        assert (await harness.call("query", {"sql": "SELECT x FROM t"})).value["rows"] == [[1]]
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


async def test_cancel_interrupts_an_endless_query(demo):
    # The first rows come at once, and the search for another never ends.
    call = demo.start("export", {"sql": NUMBERS + "SELECT i FROM n WHERE i < 3"})
    assert await asyncio.wait_for(anext(call), 20) == "i\n"
    assert await call.cancel()


async def test_export_streams_csv(demo):
    reply = await demo.call("export", {"sql": NUMBERS + "SELECT i FROM n LIMIT 1200"})
    assert len(reply.chunks) == 4
    assert reply.text.split() == ["i", *map(str, range(1, 1201))]


async def test_resources_describe_the_database(demo):
    assert "CREATE TABLE books" in (await demo.read("schema")).text
    assert (await demo.read("tables/authors")).value["sample"][0] == [1, "Jane Austen", 1775]
    with pytest.raises(ToolError) as failure:
        await demo.read('tables/no"such')
    assert failure.value.code == "not_found"


async def test_the_manuals_snippets_run(monkeypatch):
    snippets = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/authors/python.md").read_text("utf-8"), re.DOTALL
    )
    notes, test = types.ModuleType("notes"), {}
    monkeypatch.setitem(sys.modules, "notes", notes)
    exec("\n".join(snippets[:-1]), vars(notes))
    exec(snippets[-1], test)
    await test["TestNotes"]().test_notes()
    async with Harness(notes.forge, settings={"host": "git.example.com"}) as harness:
        assert (await harness.call("address")).text == "https://git.example.com:443"
