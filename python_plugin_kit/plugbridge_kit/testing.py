"""Call a plugin in the test's own process, through the code that serves real calls.

async with Harness(plugin) as harness:
    reply = await harness.call("search", {"keyword": "tea"}, caller=Caller(user_id="ada"))
"""

import asyncio
import contextlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from plugbridge_proto.v1 import plugin_pb2 as pb

from . import _encoding, _json, _resource
from ._content import Audio, Block, File, Image, Link
from ._errors import ToolError
from ._outbox import Stream
from ._plugin import Plugin
from ._runtime import Runtime, running

__all__ = ["Caller", "Harness", "Progress", "Reply", "RunningCall"]

# The bridge's deadline for a tool that declares none.
_DEFAULT_TIMEOUT_SECONDS = 60.0
# Longer than the bridge waits, so that a busy machine does not fail a test.
_CANCEL_WAIT_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Who is calling. The defaults are those of a caller without a credential."""

    tenant_id: str = "default"
    user_id: str = "anonymous"
    scopes: Sequence[str] = ()
    session_id: str = ""
    correlation_id: str = ""


class Progress(NamedTuple):
    """One call of `ctx.progress`."""

    completed: float
    total: float | None = None
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a successful call produced. A stream without a final result has its chunks joined here."""

    value: Any = None
    content: list[Block] = field(default_factory=list)
    chunks: list[Any] = field(default_factory=list)
    progress: list[Progress] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The text that the model reads: the text blocks, or else the value."""
        if self.content or self.value is None:
            return "\n".join(block for block in self.content if isinstance(block, str))
        return self.value if isinstance(self.value, str) else _json.dumps(self.value)


class RunningCall:
    """A call in progress, from `Harness.start`. Iterate over it for its chunks.

    `chunks` and `progress` hold what has been read so far, and remain after a failure.
    """

    def __init__(self, runtime: Runtime, request: pb.InvokeRequest, timeout: float) -> None:
        self.chunks: list[Any] = []
        self.progress: list[Progress] = []
        self._runtime = runtime
        self._pieces: list[pb.Chunk] = []
        self._done: pb.InvokeResponse | None = None
        self._stream = Stream()
        self._call = runtime.start(request, self._stream, timeout)
        self._deadline = asyncio.get_running_loop().call_later(timeout, self._call.stop)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while self._done is None:
            event = await self._stream.next()
            if event.HasField("done"):
                self._done = event.done
                self._deadline.cancel()
            elif event.HasField("progress"):
                total = event.progress.total if event.progress.HasField("total") else None
                self.progress.append(Progress(event.progress.completed, total, event.progress.message))
            elif event.HasField("chunk"):
                piece = event.chunk
                self._pieces.append(piece)
                self.chunks.append(piece.text if piece.HasField("text") else _json.loads(piece.value_json))
                return self.chunks[-1]
        raise StopAsyncIteration

    async def result(self) -> Reply:
        """Wait for the end of the call. A failure of any kind is raised as a ToolError."""
        async for _ in self:
            pass
        assert self._done is not None
        if self._done.HasField("error"):
            raise _error(self._done.error)
        result = self._done.result if self._done.result.ListFields() else _encoding.joined(self._pieces)
        return Reply(
            value=_json.loads(result.value_json) if result.value_json else None,
            content=[_block(content) for content in result.content],
            chunks=self.chunks,
            progress=self.progress,
        )

    async def cancel(self, *, wait: float = _CANCEL_WAIT_SECONDS) -> bool:
        """Cancel the call, and say whether its handler stopped within `wait` seconds."""
        request = pb.CancelRequest(call_id=self._call.request.call_id, reason=pb.CANCEL_REASON_CLIENT)
        return not await self._runtime.cancel(request, wait)


class Harness:
    """An async context manager that runs a plugin's lifespan and calls it.

    `caller` is the caller of every call that names none. An unknown tool or resource raises LookupError.
    """

    def __init__(self, plugin: Plugin, *, caller: Caller | None = None) -> None:
        self._plugin = plugin
        self._caller = caller or Caller()
        self._stack = contextlib.AsyncExitStack()
        self._runtime: Runtime | None = None

    async def __aenter__(self) -> Self:
        self._runtime = await self._stack.enter_async_context(
            running(self._plugin._catalog, self._plugin._lifespan)
        )
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._runtime = None
        await self._stack.aclose()

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller | None = None,
        timeout: float | None = None,
    ) -> Reply:
        """Call a tool and wait for its reply. `timeout` defaults to the tool's own."""
        return await self.start(tool, arguments, caller=caller, timeout=timeout).result()

    def start(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller | None = None,
        timeout: float | None = None,
    ) -> RunningCall:
        """Start a call, to read its chunks as they come or to cancel it."""
        if timeout is None:
            tools = self._plugin._catalog.describe().tools
            declared = (t.timeout for t in tools if t.name == tool and t.HasField("timeout"))
            timeout = next((duration.ToTimedelta().total_seconds() for duration in declared), None)
        target = pb.ToolCall(name=tool, arguments_json=_json.dumps(dict(arguments or {})))
        return self._start(pb.InvokeRequest(tool=target), caller, timeout)

    async def read(self, uri: str, *, caller: Caller | None = None, timeout: float | None = None) -> Reply:
        """Read a resource by the plugin's own URI for it, such as "tables/users"."""
        target = pb.ResourceRead(uri=uri)
        templates = [resource.uri for resource in self._plugin._catalog.describe().resources]
        if uri not in templates:
            for template in templates:
                if (variables := _resource.match(template, uri)) is not None:
                    target = pb.ResourceRead(uri=template, variables=variables)
                    break
        return await self._start(pb.InvokeRequest(resource=target), caller, timeout).result()

    def _start(self, request: pb.InvokeRequest, caller: Caller | None, timeout: float | None) -> RunningCall:
        if self._runtime is None:
            raise RuntimeError('use the harness as "async with Harness(plugin) as harness"')
        request.call_id = uuid.uuid4().hex
        request.caller.CopyFrom(pb.Caller(**vars(caller or self._caller)))
        request.caller.correlation_id = request.caller.correlation_id or request.call_id
        return RunningCall(self._runtime, request, _DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout)


def _error(error: pb.CallError) -> ToolError:
    return ToolError(
        error.message,
        code=error.code,
        retryable=error.retryable,
        suggestion=error.suggestion,
        retry_after=error.retry_after.ToTimedelta().total_seconds()
        if error.HasField("retry_after")
        else None,
        details=_json.loads(error.details_json) if error.details_json else None,
    )


def _block(content: pb.Content) -> Block:
    body = content.WhichOneof("body")
    if body is None:
        return Link(content.uri, name=content.name, mime_type=content.mime_type)
    if not content.uri:
        if body == "text":
            return content.text
        if content.mime_type.startswith("image/"):
            return Image(content.data, content.mime_type)
        if content.mime_type.startswith("audio/"):
            return Audio(content.data, content.mime_type)
    return File(getattr(content, body), uri=content.uri, mime_type=content.mime_type)
