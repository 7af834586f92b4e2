"""A call's record as an entry of the history: cut to size, and with no secrets."""

import json
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from plugbridge.core import secrets
from plugbridge.core.jsontext import Json
from plugbridge.state.history import Encoded, Entry, Query
from plugbridge.telemetry.records import CallRecord

# Enough to see what was asked and why it failed, and little enough that a million records fit on a disk.
MAX_ERROR_CHARACTERS = 2000
MAX_ARGUMENT_CHARACTERS = 4000

S = TypeVar("S", Entry, Query)


def entry_of(record: CallRecord, *, with_arguments: bool) -> Entry:
    """It holds nothing large of the call's. Pass it to `redacted` before it is stored or shown."""
    caller = record.caller
    return Entry(
        id=record.id,
        time=record.time,
        tenant=caller.tenant,
        user=caller.user,
        user_name=caller.user_name or None,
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


def trimmed(entry: Entry, *, with_arguments: bool) -> Entry:
    """For an entry that is not a call's. It keeps as much of the arguments as `entry_of` does."""
    if with_arguments and entry.arguments:
        return replace(entry, arguments=entry.arguments[: MAX_ARGUMENT_CHARACTERS + secrets.MARGIN])
    return replace(entry, arguments=None)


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


def encode(entries: Sequence[Entry]) -> list[Encoded]:
    try:
        return [Encoded(entry, msgspec.json.encode(entry)) for entry in all_redacted(entries)]
    except UnicodeEncodeError:
        return encode(list(map(well_formed, entries)))


def well_formed(value: S) -> S:
    """Escapes lone surrogates, which a JSON string or a command line can hold and UTF-8 cannot."""
    texts = {
        name: text.encode(errors="backslashreplace").decode()
        for name, text in msgspec.structs.asdict(value).items()
        if isinstance(text, str)
    }
    return msgspec.structs.replace(value, **texts)
