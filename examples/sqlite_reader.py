"""Lets a model explore a SQLite database that it cannot change.

The setting `database` is the file's path. Without it, the plugin serves a small demo bookshop.
"""

import csv
import io
import math
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from plugbridge_kit import Context, Plugin, ToolError

# More rows than this crowd out everything else that the model knows; `export` is for those.
MAX_ROWS = 1000
# An export's chunks make up its result, which must fit in the bridge's 8 MiB.
MAX_EXPORT_ROWS = 50_000
# Enough rows to make a message worth sending, few enough that they keep coming.
ROWS_PER_CHUNK = 500
# Enough to show what a table's values look like.
SAMPLE_ROWS = 5
# A query can ask for a value of a gigabyte; no result could carry more than this.
MAX_VALUE_BYTES = 8 * 1024 * 1024
# SQLite looks for a cancel after this many steps, well under a millisecond of work.
STEPS_PER_CANCEL_CHECK = 10_000
# These only describe; full-text search needs the last one. Others could lift the read-only setting.
HARMLESS_PRAGMAS = {
    "table_info",
    "table_list",
    "index_list",
    "index_info",
    "foreign_key_list",
    "data_version",
}

DEMO = """
CREATE TABLE authors (id INTEGER PRIMARY KEY, name TEXT NOT NULL, born INTEGER);
CREATE TABLE books (
    id INTEGER PRIMARY KEY, author_id INTEGER REFERENCES authors,
    title TEXT NOT NULL, year INTEGER, price REAL
);
INSERT INTO authors VALUES (1, 'Jane Austen', 1775), (2, 'Лев Толстой', 1828), (3, 'Mary Shelley', 1797);
INSERT INTO books VALUES
    (1, 1, 'Pride and Prejudice', 1813, 7.5), (2, 1, 'Emma', 1815, 6.0), (3, 2, 'Война и мир', 1869, 14.0),
    (4, 2, 'Анна Каренина', 1878, 11.0), (5, 3, 'Frankenstein', 1818, 5.5);
"""

Cell = int | float | str | None


@dataclass
class Rows:
    """Rows of a query. `truncated` says that there were more than the limit."""

    columns: list[str]
    rows: list[list[Cell]]
    truncated: bool


class Settings(BaseModel):
    database: str = Field(
        default_factory=lambda: os.environ.get("SQLITE_DATABASE", ""),
        description="The path of the database. By default $SQLITE_DATABASE, or else a demo bookshop.",
    )


def find_database(settings: Settings) -> Iterator[Path]:
    if settings.database:
        path = Path(settings.database).expanduser().resolve()
        if not path.is_file():
            raise FileNotFoundError(f"The database {path} is not a file")
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "demo.db").resolve()
        with closing(sqlite3.connect(path)) as database:
            database.executescript(DEMO)
        yield path


plugin = Plugin(
    "sqlite",
    instructions="Read the schema resource, or query sqlite_master, before writing a query.",
    settings=Settings,
    lifespan=find_database,
)


def authorize(action: int, subject: str | None, *_: str | None) -> int:
    # A read-only connection can still create other files, with ATTACH or VACUUM INTO.
    if action == sqlite3.SQLITE_ATTACH:
        return sqlite3.SQLITE_DENY
    if action == sqlite3.SQLITE_PRAGMA and str(subject).lower() not in HARMLESS_PRAGMAS:
        return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK


@contextmanager
def connect(ctx: Context) -> Iterator[sqlite3.Connection]:
    """A read-only connection for one call, interrupted when that call is cancelled."""
    try:
        with closing(sqlite3.connect(f"{ctx.state.as_uri()}?mode=ro", uri=True)) as database:
            database.execute("PRAGMA query_only = ON")
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
            database.set_authorizer(authorize)
            database.set_progress_handler(lambda: ctx.cancelled, STEPS_PER_CANCEL_CHECK)
            database.text_factory = lambda data: data.decode(errors="replace")
            yield database
    except sqlite3.Error as error:
        raise ToolError(
            f"SQLite says: {error}",
            code="sql_error",
            retryable=getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY,
            suggestion="Send one SELECT. To see the tables: SELECT sql FROM sqlite_master",
        ) from None


def cell(value: Cell | bytes) -> Cell:
    """JSON has neither blobs nor infinity."""
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def columns_of(cursor: sqlite3.Cursor) -> list[str]:
    return [column[0] for column in cursor.description or ()]


@plugin.tool(read_only=True, timeout=30)
def query(
    sql: str,
    parameters: tuple[Cell, ...] = (),
    limit: Annotated[int, Field(ge=1, le=MAX_ROWS)] = 100,
    *,
    ctx: Context,
) -> Rows:
    """Run one read-only SQL query. To see the tables: SELECT sql FROM sqlite_master

    Args:
        sql: A SELECT statement in SQLite's dialect.
        parameters: A value for each ? in the statement.
        limit: The most rows to return.
    """
    with connect(ctx) as database:
        cursor = database.execute(sql, parameters)
        rows = [list(map(cell, row)) for row in cursor.fetchmany(limit + 1)]
        return Rows(columns_of(cursor), rows[:limit], truncated=len(rows) > limit)


@plugin.tool(read_only=True, timeout=120)
def export(sql: str, *, ctx: Context) -> Iterator[str]:
    """Stream all the rows of a query as CSV, with a header.

    Args:
        sql: A SELECT statement in SQLite's dialect.
    """
    with connect(ctx) as database:
        cursor = database.execute(sql)
        yield as_csv([columns_of(cursor)])
        sent = 0
        while rows := cursor.fetchmany(ROWS_PER_CHUNK):
            sent += len(rows)
            if sent > MAX_EXPORT_ROWS:
                raise ToolError(
                    f"The query has more than {MAX_EXPORT_ROWS} rows.",
                    code="too_many_rows",
                    suggestion="Export it in parts, with LIMIT and OFFSET.",
                )
            yield as_csv(rows)
            ctx.progress(sent, message=f"{sent} rows")


def as_csv(rows: list[Any]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


@plugin.resource("schema", name="Database schema", mime_type="application/sql")
def schema(ctx: Context) -> str:
    """The statements that define every table, view and index."""
    with connect(ctx) as database:
        statements = database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY name")
        return "".join(f"{sql};\n" for (sql,) in statements)


@plugin.resource("tables/{name}", name="Table", mime_type="application/json")
def table(name: str, ctx: Context) -> dict[str, Any]:
    """One table's columns and its first few rows."""
    with connect(ctx) as database:
        quoted = '"' + name.replace('"', '""') + '"'
        columns = database.execute(f"PRAGMA table_info({quoted})").fetchall()
        if not columns:
            raise ToolError(f"There is no table {name!r}.", code="not_found")
        sample = database.execute(f"SELECT * FROM {quoted} LIMIT ?", [SAMPLE_ROWS])
        return {
            "columns": [{"name": column[1], "type": column[2]} for column in columns],
            "sample": [list(map(cell, row)) for row in sample],
        }


if __name__ == "__main__":
    plugin.run()
