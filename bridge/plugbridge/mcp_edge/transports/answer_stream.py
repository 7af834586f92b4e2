"""The event stream that answers one POST of the handshake era.

The SDK's general-purpose one starts five tasks for each request and cancels three, which is half of
all that such a call costs. The SDK still makes every event, and decides when the stream ends.
"""

import asyncio
from collections.abc import AsyncIterable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from mcp.server import streamable_http
from starlette.types import Message, Receive, Scope, Send

# As the SDK's: often enough that no proxy takes a quiet stream for a dead one.
PING_INTERVAL = 15.0

_GENERAL: Any = vars(streamable_http)["EventSourceResponse"]


def install() -> None:
    """The SDK has no setting for this. Its minor version is pinned, and a test holds that this is used."""
    vars(streamable_http)["EventSourceResponse"] = AnswerStream


@dataclass(kw_only=True)
class AnswerStream:
    """It does not watch for a disconnect, which in this era is no cancel: the call runs on either way."""

    content: AsyncIterable[Mapping[str, str]]
    data_sender_callable: Callable[[], Coroutine[Any, Any, None]]
    headers: Mapping[str, str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            await _GENERAL(**vars(self))(scope, receive, send)
            return
        loop = asyncio.get_running_loop()
        pinging: asyncio.TimerHandle | asyncio.Task[None]

        def start_pinging() -> None:
            nonlocal pinging
            pinging = loop.create_task(_ping(send))

        # Most calls end before the first ping, and a timer costs less than a task.
        pinging = loop.call_later(PING_INTERVAL, start_pinging)
        filling = loop.create_task(self.data_sender_callable())
        try:
            headers = [(name.lower().encode(), value.encode()) for name, value in self.headers.items()]
            headers.append((b"x-accel-buffering", b"no"))
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            async for event in self.content:
                # Compact JSON has no line break, so it is one line of data.
                await send(_part(f"event: {event['event']}\r\ndata: {event['data']}\r\n\r\n"))
        except BaseException:
            filling.cancel()
            raise
        finally:
            pinging.cancel()
        await send({"type": "http.response.body"})
        await filling


async def _ping(send: Send) -> None:
    while True:
        await send(_part(": ping\r\n\r\n"))
        await asyncio.sleep(PING_INTERVAL)


def _part(text: str) -> Message:
    return {"type": "http.response.body", "body": text.encode(), "more_body": True}
