"""The history in the shared store. `history_scripts` describes its keys.

The store only hands out indexes, a few at a time, and the bridge searches them. So no query keeps the store
from its other work, and a write costs the same whatever can be asked for.
"""

import hashlib
import itertools
import re
import secrets
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

from plugbridge.core import jsontext
from plugbridge.state.history import TRIM_TO, Encoded, Entry, Query, choose, decode, excess_of
from plugbridge.state.valkey import history_scripts as scripts
from plugbridge.state.valkey.history_scripts import ENTRY_OVERHEAD, PREFIX
from plugbridge.state.valkey.server import Server

# Records expire a segment at a time, so a segment is closed at this share of `keep` or of `size`.
SEGMENT_SHARE = 0.01
# And at this size, so that the store reads or rewrites one in a few milliseconds.
MAX_SEGMENT_BYTES = 512 * 1024
# The indexes that one request asks for: about a megabyte.
INDEXES_IN_PAGE = 16
# One bridge at a time makes room. Another takes over if it takes no step for this long.
TRIMMER_SECONDS = 10
# Where a line has the checksums of its user and tenant, not counting its line break.
_OWNER = slice(1, 17)


class ValkeyHistory:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._writer = secrets.token_hex(8)

    async def write(self, batch: Sequence[Encoded], keep: float, size: int) -> None:
        times = [each.entry.time for each in batch]
        # The two lines of a call differ only in whether it failed.
        replaced = [(each.replaces, _line(each.entry)[2:]) for each in batch if each.replaces is not None]
        await self._run(
            scripts.WRITE,
            self._writer,
            f"{batch[0].entry.id} {zlib.crc32(batch[0].json)}",
            min(times),
            max(times),
            *_segment_limits(keep, size),
            b"".join(_line(each.entry) for each in batch),
            len(replaced),
            *itertools.chain(*replaced),
            *(each.json for each in batch),
        )

    async def prune(self, keep: float, size: int) -> None:
        while (used := await self._run(scripts.EXPIRE, time.time() - keep)) is None:
            pass
        if used > size and await self._lead(TRIMMER_SECONDS):
            await self._trim(keep, size)
            await self._lead(0)

    async def query(self, query: Query) -> list[Entry]:
        listed = await self._run(scripts.LIST, query.since, query.before)
        newest = dict(zip(listed[::2], map(float, listed[1::2]), strict=True))
        pattern = _pattern(query)
        found: list[Entry] = []
        seen: set[bytes] = set()
        for start in range(0, len(newest), INDEXES_IN_PAGE):
            for number, index in await self._indexes(list(newest)[start : start + INDEXES_IN_PAGE]):
                # Bridges write at their own pace, so the times in two segments may overlap.
                if len(found) == query.limit and found[-1].time >= newest[number]:
                    return found
                if positions := _positions(pattern, index):
                    read = await self._run(scripts.READ, number, *_fingerprint(index), *positions)
                    # An entry that has just been moved may be read twice.
                    fresh = [text for text in read if text not in seen]
                    seen.update(fresh)
                    found += filter(query.matches, map(decode, fresh))
                    if len(found) >= query.limit:
                        found = _newest(found, query.limit)
        return _newest(found, query.limit)

    async def _lead(self, seconds: int) -> bool:
        """Makes this the one bridge that may make room, for that long. False if another is."""
        return bool(await self._run(scripts.LEAD, self._writer, seconds))

    async def _trim(self, keep: float, size: int) -> None:
        """Adds up what each user has, and then removes the excess."""
        numbers = (await self._run(scripts.LIST, "-inf", "inf"))[::2]
        sizes = Counter[bytes]()
        for number in numbers:
            if not await self._lead(TRIMMER_SECONDS):
                return
            for owner, cost in (await self._measure(number))[1]:
                sizes[owner] += cost
        excess = excess_of(sizes, size * TRIM_TO)
        for number in reversed(numbers):
            if not excess or not await self._lead(TRIMMER_SECONDS):
                return
            index, costs = await self._measure(number)
            # The segment may change before it is thinned, and then its records still count.
            left = excess.copy()
            marks = "".join("x" if goes else "-" for goes in choose(costs, left))
            limits = _segment_limits(keep, size)
            if "x" in marks and await self._run(scripts.THIN, number, *_fingerprint(index), marks, *limits):
                excess = left

    async def _measure(self, number: bytes) -> tuple[bytes, list[tuple[bytes, int]]]:
        """A segment's index, and each entry's owner and cost."""
        index, lengths = await self._run(scripts.MEASURE, number)
        lines = zip(index.split(b"\n")[1:], jsontext.decode(lengths), strict=False)
        return index, [
            (line[_OWNER], 2 * (len(line) + 1) + length + ENTRY_OVERHEAD) for line, length in lines
        ]

    async def _indexes(self, numbers: list[bytes]) -> list[tuple[bytes, bytes]]:
        keys = [f"{PREFIX}index:{number.decode()}" for number in numbers]
        indexes = await self._server.command("history", "MGET", *keys)
        # A segment may have been pruned since it was listed.
        return [(number, index) for number, index in zip(numbers, indexes, strict=True) if index]

    async def _run(self, script: str, *arguments: object) -> Any:
        return await self._server.run("history", script, [], arguments)


def _segment_limits(keep: float, size: int) -> tuple[float, float]:
    return min(size * SEGMENT_SHARE, MAX_SEGMENT_BYTES), keep * SEGMENT_SHARE


def _fingerprint(index: bytes) -> tuple[int, str]:
    """Lets a script tell that a segment has only been appended to since this index was read."""
    return len(index), hashlib.sha1(index, usedforsecurity=False).hexdigest()


def _newest(entries: list[Entry], count: int) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.time, reverse=True)[:count]


def _line(entry: Entry) -> bytes:
    """Checksums keep it short. An entry that matches only by its checksum is dropped once it is read."""
    sums = _checksum(entry.user), _checksum(entry.tenant), _checksum(entry.id)
    return b"\n%d%b%b%b%b" % (entry.failed, *sums, _name(entry.name))


def _checksum(text: str) -> bytes:
    return b"%08x" % zlib.crc32(text.encode())


def _name(text: str) -> bytes:
    return text.replace("\n", " ").encode()


def _pattern(query: Query) -> re.Pattern[bytes]:
    """Matches the start of each line that may be that of a wanted entry."""
    pattern = b"\n1" if query.failed else b"\n."
    for text in (query.user, query.tenant, query.id):
        pattern += b".{8}" if text is None else _checksum(text)
    if query.tool:
        first, *rest = map(re.escape, _name(query.tool).split(b"*"))
        pattern += first
        # Atomic groups, as in fnmatch, so that many stars cannot make the search slow.
        pattern += b"".join(b"(?>.*?%b)" % part for part in rest[:-1])
        if rest:
            pattern += b".*" + rest[-1]
        pattern += b"$"
    return re.compile(pattern, re.MULTILINE)


def _positions(pattern: re.Pattern[bytes], index: bytes) -> list[int]:
    """The numbers of the lines that match."""
    starts = [0, *(match.start() for match in pattern.finditer(index))]
    return list(itertools.accumulate(index.count(b"\n", *span) for span in itertools.pairwise(starts)))
