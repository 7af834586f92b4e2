"""Reads a response's body, within a size and a time."""

import asyncio
from contextlib import aclosing
from typing import NamedTuple

import httpx2

# Others are decoded only where an optional package is installed.
ENCODINGS = "gzip, deflate"


class Received(NamedTuple):
    data: bytes
    is_too_large: bool = False
    is_late: bool = False


async def read(response: httpx2.Response, limit: int, seconds: float | None = None) -> Received:
    """Stops once it has more than `limit` bytes, as decompressed. Raises httpx2.RequestError."""
    pieces: list[bytes] = []
    size = 0
    try:
        # It inflates a megabyte at a time.
        async with asyncio.timeout(seconds), aclosing(response.aiter_bytes()) as stream:
            async for piece in stream:
                pieces.append(piece)
                size += len(piece)
                if size > limit:
                    return Received(b"".join(pieces), is_too_large=True)
                if len(pieces) > 1:
                    await asyncio.sleep(0)  # One read can inflate to many pieces, with no wait between.
    except TimeoutError:
        return Received(b"".join(pieces), is_late=True)
    return Received(b"".join(pieces))


def declared_size(response: httpx2.Response) -> int | None:
    length = response.headers.get("content-length", "")
    return int(length) if length.isdecimal() else None
