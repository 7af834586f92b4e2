"""`plugbridge history`."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import Any

import click
import msgspec

from plugbridge.cli import BadUsage
from plugbridge.cli.lifecycle import load, run
from plugbridge.cli.tables import print_table, with_name
from plugbridge.config import Config
from plugbridge.config.settings import HistoryConfig
from plugbridge.config.units import parse_duration
from plugbridge.core.clock import iso
from plugbridge.history.writer import search
from plugbridge.state import open_state
from plugbridge.state.history import Entry, Query

# The table is for finding a call. --json has the whole message.
MAX_SHOWN_ERROR = 200


def show(sources: Sequence[str], since: str | None, as_json: bool, **filters: Any) -> None:
    try:
        query = Query(since=0 if since is None else time.time() - parse_duration(since), **filters)
    except ValueError as error:
        raise BadUsage(f"--since: {error}") from None
    config = load(sources)
    if config.history is None:
        raise BadUsage(
            "There is no [history], so no calls are being recorded. Add that line to the configuration."
        )
    run(_show(config, config.history, query, as_json))


async def _show(config: Config, settings: HistoryConfig, query: Query, as_json: bool) -> int:
    async with aclosing(open_state(config)) as state:
        entries = await search(state.history, settings, query)

    if as_json:
        # With one call on each line, and in ASCII, so that no caller's text can steer a terminal.
        calls = ",".join(f"\n{_json_of(entry)}" for entry in entries)
        print(f'{{"calls": [{calls}\n]}}')
    elif entries:
        headings = ("TIME (UTC)", "TENANT", "USER", "NAME", "OUTCOME", "MS", "DECIDED BY", "ERROR")
        print_table(headings, list(map(_row, entries)))
        if len(entries) == query.limit:
            click.echo(f"These are the newest {query.limit:,}. --limit shows more.", err=True)
    else:
        print("No recorded call matches.")
    return 0


def _json_of(entry: Entry) -> str:
    call = msgspec.structs.asdict(entry) | {"time": iso(entry.time)}
    if entry.arguments is None:
        del call["arguments"]
    else:
        # Arguments that were cut, or that are nested too deeply to print, stay text.
        with suppress(ValueError, RecursionError):
            json.dumps(json.loads(entry.arguments), allow_nan=False)
            # They go in as they were recorded, so that their numbers keep their digits.
            others = json.dumps({key: value for key, value in call.items() if key != "arguments"})
            text = f'{others[:-1]}, "arguments": {entry.arguments}}}'
            return re.sub(r"[^ -~]+", lambda found: json.dumps(found[0])[1:-1], text)
    return json.dumps(call)


def _row(entry: Entry) -> tuple[str, ...]:
    error = entry.error or ""
    if len(error) > MAX_SHOWN_ERROR:
        error = f"{error[:MAX_SHOWN_ERROR]}..."
    when, duration = iso(entry.time), f"{entry.duration_ms:.1f}"
    user = with_name(entry.user, entry.user_name)
    return when, entry.tenant, user, entry.name, entry.outcome, duration, entry.decided_by or "", error
