"""The stdio transport. The SDK's own has no limit on a line, and does its I/O in threads."""

import asyncio
import json
import re
from contextlib import suppress
from typing import Self

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from plugbridge.bridge import Bridge
from plugbridge.core import jsontext
from plugbridge.core.errors import too_large
from plugbridge.mcp_edge.protocol import bulk
from plugbridge.mcp_edge.protocol.server import LAST_OUTPUT_WAIT, McpServer, message_limit
from plugbridge.mcp_edge.transports import pipes
from plugbridge.telemetry.log import log

# After stdin ends, quick requests are still answered, as `echo ... | plugbridge serve` expects.
# Slower ones are cancelled, since the client has gone.
LAST_ANSWERS_WAIT = 0.5

# Clients write the id before the params or after them, so it can be found in a line that cannot be parsed.
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[ !#-\[\]-~]{1,128}")'
_OTHER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"'
_LEADING_ID = re.compile(rb"\s*\{\s*(?:" + _OTHER + rb"\s*,\s*)*" + _ID + rb"\s*[,}]")
_TRAILING_ID = re.compile(_ID + rb"(?:\s*,\s*" + _OTHER + rb")*\s*\}\s*\Z")


async def serve_stdio(bridge: Bridge, stdin: int, stdout: int, finish: asyncio.Event) -> None:
    """Serves until stdin ends or `finish` is set, and then lets the last answers leave."""
    server = McpServer(bridge)
    outbox = _Outbox(pipes.LineWriter(stdout))
    sender, receiver = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def end_when_told() -> None:
        await finish.wait()
        server.close()
        with anyio.move_on_after(LAST_OUTPUT_WAIT):
            await outbox.all_answered.wait()
        tasks.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_receive, bridge, stdin, sender, outbox)
            tasks.start_soon(end_when_told)
            await server.run(receiver, outbox, server.create_initialization_options())
            tasks.cancel_scope.cancel()
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(outbox.writer.drain(), LAST_OUTPUT_WAIT)


class _Outbox:
    """The SDK's write stream. It also knows which requests still await their answers."""

    def __init__(self, writer: pipes.LineWriter) -> None:
        self.writer = writer
        self.all_answered = asyncio.Event()
        self.all_answered.set()
        self._unanswered: set[str] = set()

    def note(self, received: types.JSONRPCMessage) -> None:
        if isinstance(received, types.JSONRPCRequest) and received.method != "subscriptions/listen":
            self._unanswered.add(str(received.id))
            self.all_answered.clear()
        elif isinstance(received, types.JSONRPCNotification) and received.method == "notifications/cancelled":
            self._settle((received.params or {}).get("requestId"))

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        written = message.__pydantic_serializer__.to_json(message, by_alias=True, exclude_unset=True)
        await self.writer.write(bulk.unpack_values(written))
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            self._settle(message.id)

    async def refuse(self, line: bytes, code: int, reason: str) -> None:
        log.warning("refused a line on stdin: %s", reason)
        found = _LEADING_ID.match(line[: pipes.END_BYTES]) or _TRAILING_ID.search(line[-pipes.END_BYTES :])
        id = None
        with suppress(ValueError):
            id = jsontext.decode(found[1]) if found else None
        error = {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": reason}}
        await self.writer.write(jsontext.encode(error))

    def _settle(self, id: object) -> None:
        self._unanswered.discard(str(id))
        if not self._unanswered:
            self.all_answered.set()

    async def aclose(self) -> None:
        """The descriptor stays open until the process ends."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


async def _receive(
    bridge: Bridge, stdin: int, sender: MemoryObjectSendStream[SessionMessage | Exception], outbox: _Outbox
) -> None:
    async with sender:
        async for line in pipes.read_lines(stdin, message_limit(bridge)):
            if isinstance(line, pipes.Overlong):
                limit = bridge.config.limits.request_size
                reason = too_large("The request", line.size, limit, "limits.request_size").message
                await outbox.refuse(line.ends, types.INVALID_REQUEST, reason)
            elif line and not line.isspace() and (message := await _parse(line, outbox)):
                outbox.note(message)
                await sender.send(SessionMessage(message))
        if not outbox.all_answered.is_set():
            await bridge.registry.started()
            # A file of requests has no client behind it that could have gone away.
            with anyio.move_on_after(LAST_ANSWERS_WAIT if pipes.is_stream(stdin) else None):
                await outbox.all_answered.wait()


async def _parse(line: bytes, outbox: _Outbox) -> types.JSONRPCMessage | None:
    line = line.removeprefix(b"\xef\xbb\xbf")  # PowerShell begins what it pipes with a byte order mark.
    try:
        line = bulk.pack_arguments(line, lambda name: None)  # There are no headers here.
    except bulk.TooManyValues as error:
        await outbox.refuse(line, types.INVALID_REQUEST, str(error))
        return None
    # Most lines are requests, and the SDK's union would also try the other three kinds of message.
    with suppress(ValidationError):
        return types.JSONRPCRequest.model_validate_json(line, by_name=False)
    try:
        message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        # The SDK takes a request with an unusable id for a notification, which would get no answer.
        if not (isinstance(message, types.JSONRPCNotification) and "id" in json.loads(line)):
            return message
        code, reason = types.INVALID_REQUEST, "Invalid request: an id is a string or an integer."
    except ValidationError as invalid:
        code, reason = types.INVALID_REQUEST, "Invalid request: a line holds one JSON-RPC 2.0 message."
        if (problem := invalid.errors(include_input=False)[0])["type"] == "json_invalid":
            code, reason = types.PARSE_ERROR, f"Parse error: {problem['msg']}"
    await outbox.refuse(line, code, reason)
    return None
