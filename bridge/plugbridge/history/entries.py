"""A call's record as the history keeps it, and as the console shows it."""

import fnmatch
import glob
import json
import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from plugbridge.core import secrets
from plugbridge.core.jsontext import Json
from plugbridge.telemetry.records import CallRecord

# Enough to see what was asked and why it failed, and little enough that a million records fit on a disk.
MAX_ERROR_CHARACTERS = 2000
MAX_ARGUMENT_CHARACTERS = 4000


class Entry(Struct, frozen=True, kw_only=True):
    id: str
    time: float
    """When the call ended, in seconds since 1970."""
    tenant: str
    user: str
    plugin: str
    kind: str
    name: str
    """The published name; for a call of an unknown one, the name that was asked for."""
    outcome: str
    error: str | None = None
    duration_ms: float = 0
    correlation_id: str
    session_id: str | None = None
    trace_id: str | None = None
    decided_by: str | None = None
    """Who granted or denied its approval."""
    arguments: str | None = None
    """JSON text, unless it was cut."""
    failed: bool


class Query(Struct, frozen=True, kw_only=True):
    """Entries that have all of these, newest first."""

    id: str | None = None
    user: str | None = None
    tenant: str | None = None
    tool: str | None = None
    """A pattern over names, in which only "*" is special."""
    since: float = 0
    before: float = math.inf
    failed: bool = False
    limit: int = 100

    def matches(self, entry: Entry) -> bool:
        pattern = "*".join(map(glob.escape, (self.tool or "*").split("*")))
        return (
            self.id in (None, entry.id)
            and self.user in (None, entry.user)
            and self.tenant in (None, entry.tenant)
            and self.since <= entry.time < self.before
            and (entry.failed or not self.failed)
            and fnmatch.fnmatchcase(entry.name, pattern)
        )


def entry_of(record: CallRecord, *, with_arguments: bool) -> Entry:
    """It holds nothing large of the call's. Pass it to `redacted` before it is stored or shown."""
    caller = record.caller
    return Entry(
        id=record.id,
        time=record.time,
        tenant=caller.tenant,
        user=caller.user,
        plugin=record.plugin,
        kind=record.kind,
        name=record.asked_for or record.name,
        outcome=record.outcome,
        error=record.error[: MAX_ERROR_CHARACTERS + secrets.MARGIN] or None,
        duration_ms=round(record.seconds * 1000, 1),
        correlation_id=caller.correlation_id,
        session_id=caller.session_id or None,
        trace_id=record.trace_id or None,
        decided_by=record.decided_by or None,
        arguments=_start_of(record.arguments) if with_arguments else None,
        failed=record.result is None,
    )


def _start_of(arguments: Json) -> str:
    try:
        data = arguments.data
    except UnicodeEncodeError:  # A command line can hold a lone surrogate, which this encoder escapes.
        data = json.dumps(arguments.value).encode()
    most = MAX_ARGUMENT_CHARACTERS + secrets.MARGIN
    # A character takes up to four bytes, and the cut may split one.
    return data[: 4 * most].decode(errors="ignore")[:most]


def redacted(entry: Entry) -> Entry:
    """With secrets taken out of its error and its arguments, and those cut to size."""
    return all_redacted([entry])[0]


def all_redacted(entries: Sequence[Entry]) -> list[Entry]:
    """Most batches hold no credential, which one search of all their text shows.

    That matters in a thread, which must take the GIL back from the event loop after each search.
    """
    texts = [text for entry in entries for text in (entry.error, entry.arguments) if text is not None]
    if not texts:
        return list(entries)
    has_secrets = bool(secrets.find("\n".join(texts)))

    def clean(text: str | None, most: int) -> str | None:
        if text is None:
            return None
        kept = secrets.redact(text, most) if has_secrets else text[:most]
        return kept if len(text) <= most else f"{kept}... [cut]"

    return [
        replace(
            entry,
            error=clean(entry.error, MAX_ERROR_CHARACTERS),
            arguments=clean(entry.arguments, MAX_ARGUMENT_CHARACTERS),
        )
        for entry in entries
    ]
