"""JSON-RPC batches, on either transport."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

import mcp_types as types
from msgspec import Raw

from plugbridge.core import jsontext
from plugbridge.core.shares import Hold
from plugbridge.mcp_edge.protocol.messages import Refused, read_message
from plugbridge.mcp_edge.protocol.results import Json

LAST_BATCHING_VERSION = "2025-03-26"


def read_batch(body: list[Any], version: str, most: int) -> list[types.JSONRPCMessage]:
    """Raises Refused, for the whole batch."""
    if version > LAST_BATCHING_VERSION:
        raise Refused(400, f"Batches ended with {LAST_BATCHING_VERSION}: send one message at a time.")
    if not 0 < len(body) <= most:
        raise Refused(400, f"A batch holds from 1 to {most:,} messages (http.batch_size).")
    batch = list(map(read_message, body))
    if any(isinstance(each, types.JSONRPCRequest) and each.method == "initialize" for each in batch):
        raise Refused(400, "initialize cannot be part of a batch.")
    return batch


async def gather_answers(requests: Iterable[Awaitable[Json | None]], unread: Hold) -> list[Raw]:
    """Runs the requests side by side. The answers that wait for the last one count in `unread`."""
    answers: list[Raw] = []

    async def gather(request: Awaitable[Json | None]) -> None:
        if answer := await request:
            answers.append(Raw(jsontext.encode(answer)))
            unread.set(unread.amount + len(answers[-1]))

    with unread:
        await asyncio.gather(*map(gather, requests))
    return answers
