"""Calling a model through the bridge, which holds the key and charges the caller."""

import contextlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from plugbridge_kit._calls.call import Call
from plugbridge_kit._values import encoding
from plugbridge_kit._values.content import Message
from plugbridge_kit._values.errors import ToolError
from plugbridge_proto.v1 import llm_pb2

Messages = str | Sequence[Message | Mapping[str, Any]]


@dataclass(frozen=True)
class ChatChunk:
    text: str


@dataclass(frozen=True)
class ChatReply:
    text: str
    model: str
    finish_reason: str
    input_tokens: int
    output_tokens: int


class LlmGateway:
    """Given to any parameter of an async handler with this type. A failure is raised as a ToolError."""

    def __init__(self, call: Call) -> None:
        self._call = call

    async def chat(
        self,
        messages: Messages,
        *,
        model: str = "",
        max_output_tokens: int | None = None,
        temperature: float | None = None,
    ) -> ChatReply:
        """The whole answer. `messages` is a user's text, or a list of {"role": ..., "content": ...}."""
        events = [event async for event in self._events(messages, model, max_output_tokens, temperature)]
        text, done = "".join(event.text for event in events), events[-1].done
        return ChatReply(
            text, done.model, done.finish_reason, done.usage.input_tokens, done.usage.output_tokens
        )

    async def stream(
        self,
        messages: Messages,
        *,
        model: str = "",
        max_output_tokens: int | None = None,
        temperature: float | None = None,
    ) -> AsyncGenerator[ChatChunk, None]:
        """The answer as it is written."""
        async with contextlib.aclosing(
            self._events(messages, model, max_output_tokens, temperature)
        ) as events:
            async for event in events:
                if event.text:
                    yield ChatChunk(event.text)

    async def _events(
        self, messages: Messages, model: str, max_output_tokens: int | None, temperature: float | None
    ) -> AsyncGenerator[llm_pb2.ChatResponse, None]:
        """The gateway's events for one request. The last one has `done` set."""
        if not self._call.request.HasField("llm"):
            raise ToolError(
                "This plugin may not call a model.",
                code="no_gateway",
                suggestion='The operator can grant it one, with llm = { models = ["..."] } in its settings.',
            )
        turns = [Message(messages)] if isinstance(messages, str) else messages
        request = llm_pb2.ChatRequest(
            model=model,
            messages=map(_turn, turns),
            max_output_tokens=max_output_tokens,
            temperature=temperature,
        )
        async with contextlib.aclosing(self._call.host.chat(self._call.request.llm, request)) as events:
            async for event in events:
                if event.HasField("error"):
                    raise encoding.read_error(event.error)
                yield event
                if event.HasField("done"):
                    return
        raise ToolError("The gateway broke off its answer.", code="llm_unavailable", retryable=True)


def _turn(message: Message | Mapping[str, Any]) -> llm_pb2.ChatMessage:
    if isinstance(message, Message):
        return llm_pb2.ChatMessage(role=message.role, content=encoding.blocks(message.content))
    role, content = message["role"], message["content"]
    return llm_pb2.ChatMessage(role=role, content=encoding.blocks(content))
