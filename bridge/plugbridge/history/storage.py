"""What the history asks of a store, and the form in which both stores keep an entry."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from plugbridge.history.entries import Entry, Query, all_redacted

FORMAT = 1
PURPOSE = "history"

S = TypeVar("S", Entry, Query)

_decoder = msgspec.json.Decoder(Entry)


class Encoded(NamedTuple):
    entry: Entry
    json: bytes
    replaces: float | None = None
    """The time of an earlier entry of the same call, which goes as this one is stored."""


class Storage(Protocol):
    """Each method raises CallError if the store cannot be used."""

    async def write(self, batch: Sequence[Encoded], keep: float, size: int) -> None:
        """A batch that failed may be written again."""

    async def prune(self, keep: float, size: int) -> bool:
        """Takes a short step toward removing what is too old or too much. True if there may be more to do.

        When there is too much, the oldest entries of whoever has most go first.
        """

    async def query(self, query: Query) -> list[Entry]: ...

    async def close(self) -> None: ...


def encode(entries: Sequence[Entry]) -> list[Encoded]:
    try:
        return [Encoded(entry, msgspec.json.encode(entry)) for entry in all_redacted(entries)]
    except UnicodeEncodeError:
        return encode(list(map(well_formed, entries)))


def decode(json: bytes) -> Entry:
    return _decoder.decode(json)


def well_formed(value: S) -> S:
    """Escapes lone surrogates, which a JSON string or a command line can hold and UTF-8 cannot."""
    texts = {
        name: text.encode(errors="backslashreplace").decode()
        for name, text in msgspec.structs.asdict(value).items()
        if isinstance(text, str)
    }
    return msgspec.structs.replace(value, **texts)
