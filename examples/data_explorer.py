# /// script
# requires-python = ">=3.11"
# dependencies = ["duckdb>=1.4", "matplotlib>=3.9"]
# ///
"""Lets a model answer questions about a folder of CSV and Parquet files, with SQL, tables and charts.

Each file in the folder is a table. With no DATA_FOLDER, the plugin serves the made-up sales in sample_data.

    [plugins.data]
    python = "data_explorer.py"
    env = { DATA_FOLDER = "~/exports" }
"""

import io
import json
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import duckdb
import matplotlib
from matplotlib.figure import Figure
from pydantic import Field

from plugbridge_kit import Context, Image, Plugin, ToolError

FOLDER = Path(os.environ.get("DATA_FOLDER") or Path(__file__).with_name("sample_data")).expanduser()
# A query that needs more seconds than this is more likely a runaway join than a good question.
TIMEOUT = 30
# More rows, or longer cells, crowd out everything else that the model knows.
MAX_ROWS = 200
MAX_CELL = 200
# A chart with more points or longer labels cannot be read, and matplotlib has ten colours.
MAX_POINTS = 60
MAX_LABEL = 30
MAX_SERIES = 10
# Leaves room for other calls on a laptop. With no temporary folder, a larger query fails and writes nothing.
SETTINGS: dict[str, Any] = {
    "memory_limit": "1GB",
    "temp_directory": "",
    "autoinstall_known_extensions": False,
}
# Seconds between looks for a cancel: too short for a person to notice.
CANCEL_POLL = 0.05
# Other table functions can have effects even in a SELECT: enable_logging, for one, writes files.
HARMLESS_FUNCTIONS = {"range", "generate_series", "unnest"}

# Or the text between two dollar signs in a label would be read as a formula.
matplotlib.rcParams["text.parse_math"] = False

plugin = Plugin("data", instructions="Call tables first. Queries are in DuckDB's SQL.")


def find_files() -> dict[str, str]:
    """The path of each table. A link that leads out of the folder is left out."""
    folder = FOLDER.resolve()
    if not folder.is_dir():
        raise ToolError(f"DATA_FOLDER names {folder}, which is not a folder.", code="no_folder")
    return {
        path.name: str(path.resolve())
        for path in sorted(folder.iterdir())
        if path.suffix in (".csv", ".parquet") and path.is_file() and path.resolve().is_relative_to(folder)
    }


@contextmanager
def connect(ctx: Context) -> Iterator[duckdb.DuckDBPyConnection]:
    """A database for one call. It can open only the data files, and stops on a cancel or at the deadline."""
    finished = threading.Event()

    def interrupt_on_cancel() -> None:
        # An interrupt between two statements is lost, so it is repeated until the call ends.
        while not finished.wait(CANCEL_POLL):
            if ctx.cancelled:
                database.interrupt()

    with duckdb.connect(config=SETTINGS) as database:
        database.execute("SET allowed_paths = ?", [list(find_files().values())])
        database.execute("SET enable_external_access = false; SET lock_configuration = true")
        watcher = threading.Thread(target=interrupt_on_cancel)
        watcher.start()
        try:
            yield database
        except duckdb.Error as error:
            raise ToolError(str(error), code="sql_error", suggestion="Call tables for the names.") from None
        finally:
            finished.set()
            watcher.join()


def open_table(database: duckdb.DuckDBPyConnection, path: str) -> duckdb.DuckDBPyRelation:
    return database.read_parquet(path) if path.endswith(".parquet") else database.read_csv(path)


def select(database: duckdb.DuckDBPyConnection, sql: str) -> duckdb.DuckDBPyRelation:
    """Refuses anything but one SELECT that only reads, going by DuckDB's own parse of it."""

    def check(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "TABLE_FUNCTION":
            name = node["function"]["function_name"]
            if name not in HARMLESS_FUNCTIONS:
                raise ToolError(f"{name} is not allowed. Select from a table by its name.", code="refused")
        return node

    [(text,)] = database.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()
    parsed = json.loads(text, object_hook=check)
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise ToolError(f"Send exactly one SELECT. {parsed.get('error_message', '')}".strip(), code="refused")
    # Opening only the files that the query names is quicker, and one broken file spoils no other.
    for name, path in find_files().items():
        if name.lower() in sql.lower():
            open_table(database, path).create_view(name)
    return database.sql(sql)


def markdown(relation: duckdb.DuckDBPyRelation, limit: int) -> str:
    as_text = f"coalesce(left(COLUMNS(*)::VARCHAR, {MAX_CELL}), 'NULL')"
    rows = relation.limit(limit + 1).project(as_text).fetchall()
    lines = []
    for row in [relation.columns, ["---"] * len(relation.columns), *rows[:limit]]:
        cells = [" ".join(cell.splitlines()).replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    if len(rows) > limit:
        lines.append(f"\nThese are only the first {limit} rows.")
    return "\n".join(lines)


@plugin.tool(read_only=True, timeout=TIMEOUT)
def tables(ctx: Context) -> str:
    """List the tables, with their columns and types."""
    lines = []
    with connect(ctx) as database:
        for name, path in find_files().items():
            try:
                table = open_table(database, path)
            except duckdb.Error as error:
                lines.append(f'"{name}" cannot be read: {str(error).splitlines()[0]}')
                continue
            columns = [f"{column} {kind}" for column, kind in zip(table.columns, table.types, strict=True)]
            lines.append(f'"{name}": {", ".join(columns)}')
    return "\n".join(lines) or "The folder has no CSV or Parquet file."


@plugin.tool(read_only=True, timeout=TIMEOUT)
def query(sql: str, limit: Annotated[int, Field(ge=1, le=MAX_ROWS)] = 50, *, ctx: Context) -> str:
    """Answer one SELECT with a Markdown table.

    Args:
        sql: Such as SELECT drink, sum(cups) FROM "sales.csv" GROUP BY drink
        limit: The most rows to show.
    """
    with connect(ctx) as database:
        return markdown(select(database, sql), limit)


@plugin.tool(read_only=True, timeout=TIMEOUT)
def chart(sql: str, title: str, kind: Literal["bar", "line"] = "bar", *, ctx: Context) -> Image:
    """Draw one SELECT as a chart.

    Args:
        sql: Its first column gives the labels, in order. Each further column is a series of numbers.
        title: What the chart shows.
        kind: Bars to compare, or lines for a trend.
    """
    with connect(ctx) as database:
        relation = select(database, sql)
        label, *series = relation.columns
        columns = [f"left(#1::VARCHAR, {MAX_LABEL})", *(f"#{n + 2}::DOUBLE" for n in range(len(series)))]
        rows = relation.limit(MAX_POINTS + 1).project(", ".join(columns)).fetchall()
    if not 1 <= len(series) <= MAX_SERIES or not 1 <= len(rows) <= MAX_POINTS:
        raise ToolError(
            f"A chart needs 1 to {MAX_POINTS} rows, each a label and 1 to {MAX_SERIES} numbers.",
            code="bad_shape",
        )

    # Unlike pyplot, a Figure has no global state, so calls can draw at the same time.
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(series)
    for index, name in enumerate(series):
        values = [math.nan if row[index + 1] is None else row[index + 1] for row in rows]
        if kind == "line":
            axes.plot(values, marker="o", label=name)
        else:
            offset = (index - (len(series) - 1) / 2) * width
            axes.bar([x + offset for x in range(len(rows))], values, width, label=name)
    axes.set_xticks(range(len(rows)), [str(row[0]) for row in rows], rotation=45, ha="right")
    axes.set(title=title, xlabel=label)
    figure.legend(loc="outside right upper")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return Image(png.getvalue())


if __name__ == "__main__":
    plugin.run()
