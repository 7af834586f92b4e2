"""The test harness's side of one call: it reads the events, answers the questions and makes the reply."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, cast

from plugbridge_kit._calls.outbox import Stream
from plugbridge_kit._serving.runtime import Runtime
from plugbridge_kit._values import encoding, jsontext
from plugbridge_kit._values.content import Annotations, Audio, Block, File, Icon, Image, Link, Message, Text
from plugbridge_proto.v1 import plugin_pb2 as pb

# Longer than the bridge waits, so that a busy machine does not fail a test.
_CANCEL_WAIT_SECONDS = 1.0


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
    logs: list[str] = field(default_factory=list)
    questions: list[dict[str, Any]] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    charged_tokens: int = 0
    charged_cost: float = 0
    meta: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The text that the model reads: the text blocks, or else the value."""
        if self.content or self.value is None:
            blocks = (block.text if isinstance(block, Text) else block for block in self.content)
            return "\n".join(block for block in blocks if isinstance(block, str))
        return self.value if isinstance(self.value, str) else jsontext.dumps(self.value)


class RunningCall:
    """A call in progress, from `Harness.start`. Iterate over it for its chunks.

    `chunks` and `progress` hold what has been read so far, and remain after a failure.
    """

    def __init__(
        self, runtime: Runtime, request: pb.InvokeRequest, timeout: float, answers: Iterable[Any]
    ) -> None:
        self.chunks: list[Any] = []
        self.progress: list[Progress] = []
        self.logs: list[str] = []
        self.questions: list[dict[str, Any]] = []
        self._charges: list[pb.Usage] = []
        self._runtime = runtime
        self._timeout = timeout
        self._answers = list(answers)
        self._done: pb.InvokeResponse | None = None
        self._start(request)

    def _start(self, request: pb.InvokeRequest) -> None:
        self._pieces: list[pb.Chunk] = []
        self._stream = Stream()
        self._call = self._runtime.start(request, self._stream, self._timeout)
        self._deadline = asyncio.get_running_loop().call_later(self._timeout, self._call.stop)

    def _resume(self, required: pb.InputRequired) -> None:
        request = pb.InvokeRequest()
        request.CopyFrom(self._call.request)
        request.resume.CopyFrom(pb.Resume(state=required.state))
        # In the order of asking, which a protobuf map forgets.
        assert self._call.conversation is not None
        for key, question in self._call.conversation.unanswered.items():
            self.questions.append(jsontext.loads(question.params_json))
            if not self._answers:
                raise LookupError(f"no answer is left for {question.method} {question.params_json}")
            request.resume.responses_json[key] = jsontext.dumps(
                _response(question.method, self.questions[-1], self._answers.pop(0))
            )
        self._start(request)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while self._done is None:
            event = await self._stream.next()
            if event.HasField("done"):
                self._deadline.cancel()
                if event.done.HasField("input_required"):
                    self._resume(event.done.input_required)
                else:
                    self._done = event.done
            elif event.HasField("usage"):
                self._charges.append(event.usage)
            elif event.HasField("log"):
                self.logs.append(event.log.message)
            elif event.HasField("progress"):
                total = event.progress.total if event.progress.HasField("total") else None
                self.progress.append(Progress(event.progress.completed, total, event.progress.message))
            elif event.HasField("chunk"):
                piece = event.chunk
                self._pieces.append(piece)
                self.chunks.append(piece.text if piece.HasField("text") else jsontext.loads(piece.value_json))
                return self.chunks[-1]
        raise StopAsyncIteration

    async def result(self) -> Reply:
        """Wait for the end of the call. A failure of any kind is raised as a ToolError."""
        async for _ in self:
            pass
        assert self._done is not None
        if self._done.HasField("error"):
            raise encoding.read_error(self._done.error)
        result = encoding.joined(self._pieces, self._done.result)
        return Reply(
            value=jsontext.loads(result.value_json) if result.value_json else None,
            content=[_block(content) for content in result.content],
            chunks=self.chunks,
            progress=self.progress,
            logs=self.logs,
            charged_tokens=sum(each.input_tokens + each.output_tokens for each in self._charges),
            charged_cost=sum(each.cost_micros for each in self._charges) / 1e6,
            questions=self.questions,
            meta=jsontext.loads(result.meta_json or "{}"),
            messages=[Message(_block(each.content), _role(each.role)) for each in result.messages],
        )

    async def cancel(self, *, wait: float = _CANCEL_WAIT_SECONDS) -> bool:
        """Cancel the call, and say whether its handler stopped within `wait` seconds."""
        request = pb.CancelRequest(call_id=self._call.request.call_id, reason=pb.CANCEL_REASON_CLIENT)
        return not await self._runtime.cancel(request, wait)


def _response(method: str, params: dict[str, Any], answer: Any) -> dict[str, Any]:
    if method == "sampling/createMessage":
        return {"role": "assistant", "model": "test", "content": {"type": "text", "text": answer}}
    if method == "roots/list":
        return {"roots": [{"uri": uri} for uri in answer]}
    if answer is None or answer is False:
        return {"action": "decline"}
    if answer is not True and not params.get("requestedSchema", {}).get("properties"):
        raise TypeError(f"the answer to a confirmation is True or False, not {answer!r}")
    return {"action": "accept", "content": {} if answer is True else answer}


def _block(content: pb.Content) -> Block:
    shared: dict[str, Any] = {}
    if content.HasField("annotations"):
        shared["annotations"] = _annotations(content.annotations)
    if content.meta_json:
        shared["meta"] = jsontext.loads(content.meta_json)
    body = content.WhichOneof("body")
    if body is None:
        return Link(
            content.uri,
            name=content.name,
            mime_type=content.mime_type,
            title=content.title,
            description=content.description,
            size=content.size if content.HasField("size") else None,
            icons=tuple(map(_icon, content.icons)),
            **shared,
        )
    if not content.uri:
        if body == "text":
            return Text(content.text, **shared) if shared else content.text
        if content.mime_type.startswith("image/"):
            return Image(content.data, content.mime_type, **shared)
        if content.mime_type.startswith("audio/"):
            return Audio(content.data, content.mime_type, **shared)
    return File(getattr(content, body), uri=content.uri, mime_type=content.mime_type, **shared)


def _annotations(given: pb.Annotations) -> Annotations:
    return Annotations(
        audience=tuple(map(_role, given.audience)),
        priority=given.priority if given.HasField("priority") else None,
        last_modified=given.last_modified,
    )


def _icon(given: pb.Icon) -> Icon:
    theme = cast(Literal["light", "dark"] | None, given.theme or None)
    return Icon(given.src, mime_type=given.mime_type, sizes=tuple(given.sizes), theme=theme)


def _role(role: int) -> Literal["user", "assistant"]:
    return "assistant" if role == pb.ROLE_ASSISTANT else "user"
