"""A gateway for tests."""

import re
from collections.abc import AsyncGenerator
from typing import Any

from plugbridge_proto.v1 import llm_pb2
from plugbridge_proto.v1 import plugin_pb2 as pb

from . import _encoding
from ._errors import ToolError


class FakeGateway:
    """Gives each request the next of `replies`: text, streamed a word at a time, or an error to raise.

    `requests` holds what was asked: each has `model`, `messages`, `max_output_tokens` and `temperature`.
    """

    def __init__(self, *replies: str | ToolError, default_model: str = "fake") -> None:
        self.default_model = default_model
        self.requests: list[dict[str, Any]] = []
        self._replies = list(replies)

    async def _chat(
        self, access: pb.LlmAccess, request: llm_pb2.ChatRequest
    ) -> AsyncGenerator[llm_pb2.ChatResponse, None]:
        model = request.model or self.default_model
        self.requests.append(
            {
                "model": model,
                "messages": [
                    {"role": m.role, "content": "".join(b.text for b in m.content)} for m in request.messages
                ],
                "max_output_tokens": request.max_output_tokens or None,
                "temperature": request.temperature if request.HasField("temperature") else None,
            }
        )
        if not self._replies:
            raise LookupError("the FakeGateway has no reply left")
        if isinstance(reply := self._replies.pop(0), ToolError):
            yield llm_pb2.ChatResponse(error=_encoding.failure(reply).error)
            return
        words = re.findall(r"\S+\s*|\s+", reply)
        for word in words:
            yield llm_pb2.ChatResponse(text=word)
        usage = pb.Usage(output_tokens=len(words))
        yield llm_pb2.ChatResponse(done=llm_pb2.ChatDone(model=model, finish_reason="stop", usage=usage))
