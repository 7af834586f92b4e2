"""The two ways to reach a server: its stdin and stdout, or Streamable HTTP."""

import asyncio
import json
import logging
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from msgspec import Struct

# Above any message that the bridge would pass on, so that its refusal is the one that is seen.
MAX_MESSAGE_BYTES = 64 * 1024 * 1024
# A result may come twice: as structured content, and escaped as text.
MAX_ANSWER_BYTES = 3 * MAX_MESSAGE_BYTES
# Enough of a stray line to recognise it.
MAX_QUOTED_BYTES = 2000
# How long a server has to exit once its stdin is closed, and again after TERM. The bridge allows 3 s in all.
EXIT_SECONDS = 1.0
# asyncio reports an exit only once the pipes close, and a child of the server may hold them open.
EXIT_POLL_SECONDS = 0.1
# The only timeout on HTTP. Calls have the bridge's deadlines, and an event stream may be silent for hours.
CONNECT_SECONDS = 10.0

log = logging.getLogger(__name__)


class Settings(Struct):
    """What the operator has said about the server. The bridge has checked it, and passes it as JSON."""

    mcp: str | list[str]
    headers: dict[str, str]
    questions: bool
    env: dict[str, str]


class Lost(Exception):
    """Why the server cannot be used, to follow "the MCP server" in a sentence."""


@asynccontextmanager
async def over_http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    """The SDK follows a redirect only within the URL's origin, so the headers go to no other host."""
    async with (
        httpx2.AsyncClient(
            headers={name: value.strip() for name, value in headers.items()},
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            # The bridge bounds the calls, and each needs a connection of its own.
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [_report_refusal]},
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_ANSWER_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _report_refusal(response: httpx2.Response) -> None:
    """The SDK's error leaves the status out. A 400 or a 404 is an ordinary part of the protocol."""
    status = response.status_code
    if status in (401, 403):
        log.error("the MCP server answered HTTP %d; check the credential in `headers`", status)
    elif status > 404 and response.request.method == "POST":
        log.error("the MCP server answered HTTP %d", status)


@asynccontextmanager
async def over_stdio(
    command: list[str], env: dict[str, str], on_lost: Callable[[str], None]
) -> AsyncIterator[Any]:
    """The SDK's own transport starts a new process group, which would outlive a killed bridge."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PLUGBRIDGE_")}
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=inherited | env,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=MAX_ANSWER_BYTES,
        )
    except OSError as error:
        raise Lost(f"could not be launched: {command[0]}: {error.strerror}") from None
    stdin, stdout = process.stdin, process.stdout
    assert stdin and stdout
    received, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        try:
            async for line in stdout:
                message = _parse(line)
                if message:
                    await received.send(message)
        except ValueError:
            on_lost(f"sent a line of more than {MAX_ANSWER_BYTES:,} bytes")
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            return
        else:
            await _exited(process, EXIT_SECONDS)
            on_lost(_ending(process))
        received.close()

    async def write() -> None:
        async for each in to_send:
            # A server that has gone is reported by the other two tasks.
            with suppress(ConnectionError):
                stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
                await stdin.drain()

    async def watch() -> None:
        await _exited(process, None)
        await asyncio.sleep(EXIT_POLL_SECONDS)  # Its last answers may still be in the pipe.
        on_lost(_ending(process))
        received.close()

    tasks = [asyncio.create_task(work()) for work in (read, write, watch)]
    try:
        with received, incoming, outgoing, to_send:
            yield incoming, outgoing
    finally:
        for task in tasks:
            task.cancel()
        stdin.close()
        for stop in (process.terminate, process.kill):
            await _exited(process, EXIT_SECONDS)
            if process.returncode is None:
                stop()


def _parse(line: bytes) -> SessionMessage | None:
    """Many servers print a banner to stdout. Such a line goes to the operator."""
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_python(json.loads(line), by_name=False))
    except (ValueError, RecursionError):
        if line.strip():
            text = line[:MAX_QUOTED_BYTES].decode(errors="replace").rstrip()
            if len(line) > MAX_QUOTED_BYTES:
                # It is cut between words, since the bridge would not know half a secret.
                text = re.sub(r"""[^\s"']+$""", "...", text)
            log.warning("the MCP server printed a line that is not JSON-RPC: %s", text)
        return None


async def _exited(process: asyncio.subprocess.Process, seconds: float | None) -> None:
    with anyio.move_on_after(seconds):
        while process.returncode is None:
            with anyio.move_on_after(EXIT_POLL_SECONDS):
                await process.wait()


def _ending(process: asyncio.subprocess.Process) -> str:
    code = process.returncode
    if code is None:
        return "closed its stdout"
    if code < 0:
        return f"was killed by signal {-code}"
    return f"exited with code {code}"
