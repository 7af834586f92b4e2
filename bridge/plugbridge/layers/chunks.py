"""Keeps a stream's chunks for the client that ignores progress: all on success, the last on failure."""

import io
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from plugbridge.config import Limits
from plugbridge.core import secrets
from plugbridge.core.call import Call, Handler
from plugbridge.core.errors import CallError, result_too_large
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Chunk, Content, Event, JsonChunk, Outcome, TextChunk

# Enough to show where a stream broke off, and little enough to leave the model's context alone.
PARTIAL_CHARACTERS = 4096
# More is kept than shown, so that a secret which began earlier is still known, even a private key.
_KEPT_CHARACTERS = 3 * PARTIAL_CHARACTERS


async def join_chunks(limits: Limits, call: Call, inner: Handler) -> Outcome:
    """It holds chunks up to the limit. The stream may go on past that and end in a result of its own."""
    limit, size = call.result_limit(limits), 0
    texts, values = io.StringIO(), io.StringIO()

    def add(chunk: Chunk) -> None:
        nonlocal size
        text = chunk.text
        size += len(text)
        if size <= limit and isinstance(chunk, TextChunk):
            texts.write(text)
        elif size <= limit:
            values.write(f",{text}")

    outcome = await inner(_collecting(call, add))
    if outcome.value or outcome.content or outcome.questions:
        return outcome
    if size > limit:
        raise result_too_large("The streamed result", size, limits, call)
    if text := texts.getvalue():
        outcome.content.append(Content(text))
    if items := values.getvalue():
        outcome.value = Json.read(f'{{"chunks":[{items[1:]}]}}')
        outcome.content.append(Content(outcome.value.text))
    return outcome


async def keep_partial(call: Call, inner: Handler) -> Outcome:
    tail = _Tail()
    try:
        return await inner(_collecting(call, tail.add))
    except CallError as error:
        if partial := tail.partial():
            if error.details is None:
                error.details = {}
            elif not isinstance(error.details, dict):
                error.details = {"value": error.details}
            error.details["partial"] = partial
        raise


def _collecting(call: Call, add: Callable[[Chunk], None]) -> Call:
    async def emit(event: Event) -> None:
        if isinstance(event, Chunk):
            add(event)
        await call.emit(event)

    return replace(call, emit=emit)


class _Tail:
    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self._size = 0

    def add(self, chunk: Chunk) -> None:
        if not chunk.text:
            return
        if len(chunk.text) > PARTIAL_CHARACTERS:
            chunk = TextChunk(chunk.text[-_KEPT_CHARACTERS:])
        self._chunks.append(chunk)
        self._size += len(chunk.text)
        while self._size - len(self._chunks[0].text) >= _KEPT_CHARACTERS:
            self._size -= len(self._chunks.popleft().text)

    def partial(self) -> str | list[Any]:
        """Text as one string; a list as soon as one chunk is JSON. A secret may span chunks of text."""
        whole = "".join(chunk.text for chunk in self._chunks)
        spans = secrets.find(whole)
        first = max(len(whole) - PARTIAL_CHARACTERS, 0)
        shown: list[Any] = []
        has_json = False
        end = 0
        for chunk in self._chunks:
            start, end = end, end + len(chunk.text)
            if isinstance(chunk, JsonChunk):
                if start >= first:
                    shown.append(chunk.value.value)
                    has_json = True
                elif end > first:
                    first = end  # Part of a value is of no use.
            elif end > first:
                shown.append(secrets.without(whole, spans, max(start, first), end))
        return shown if has_json else secrets.without(whole, spans, first, end)
