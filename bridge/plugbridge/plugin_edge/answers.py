"""Reads what a plugin answers to a call."""

import math
from typing import Any

from msgspec import Raw

from plugbridge import jsontext, uris
from plugbridge.calls import (
    Amount,
    Asking,
    Call,
    Content,
    Event,
    JsonChunk,
    Log,
    Outcome,
    Progress,
    Question,
    TextChunk,
)
from plugbridge.config import Limits
from plugbridge.errors import MAX_ERROR_PART, CallError, invalid_response, too_large
from plugbridge_kit._logfmt import LOG_LEVELS
from plugbridge_proto.v1 import plugin_pb2 as pb

_QUESTIONS = ("elicitation/create", "sampling/createMessage", "roots/list")
# A line for a person to read; and far within every client's limit on a message.
MAX_LOG_CHARACTERS = 32 * 1024
# Past any budget, and far from overflowing a ledger, should a plugin report a negative number as unsigned.
MAX_REPORTED = 10**12


def charge(call: Call, usage: pb.Usage) -> None:
    tokens = call.reported.tokens + usage.input_tokens + usage.output_tokens
    call.reported = Amount(
        min(tokens, MAX_REPORTED), min(call.reported.micros + usage.cost_micros, MAX_REPORTED)
    )
    call.spent |= any(call.reported)


class Reader:
    """Reads one plugin's answers, and raises CallError for any that breaks the contract or a limit."""

    def __init__(self, plugin: str, limits: Limits) -> None:
        self._plugin = plugin
        self._limits = limits

    def outcome(self, response: pb.InvokeResponse) -> Outcome:
        match response.WhichOneof("outcome"):
            case "result":
                return self._result(response.result)
            case "error":
                raise self._error(response.error)
            case "input_required":
                return Outcome(asking=self._asking(response.input_required))
        raise invalid_response(self._plugin, "answered with neither a result nor an error.")

    def event(self, message: pb.InvokeStreamResponse) -> Event | None:
        """None for an event that this bridge does not know."""
        match message.WhichOneof("event"):
            case "progress":
                progress = message.progress
                known_total = progress.HasField("total") and math.isfinite(progress.total)
                completed = progress.completed if math.isfinite(progress.completed) else 0
                return Progress(completed, progress.total if known_total else None, progress.message)
            case "chunk" if message.chunk.HasField("text"):
                return TextChunk(message.chunk.text)
            case "chunk" if message.chunk.HasField("value_json"):
                text = message.chunk.value_json
                return JsonChunk(self._value(text, "a chunk"), text)
            case "log":
                level = message.log.level if message.log.level in LOG_LEVELS else "info"
                return Log(self._plugin, level, message.log.message[:MAX_LOG_CHARACTERS])
        return None

    def _asking(self, required: pb.InputRequired) -> Asking:
        if (size := required.ByteSize()) > self._limits.result_size // 2:  # Sealing makes the state grow.
            limit = self._limits.result_size // 2
            raise too_large(
                "The request for input", size, limit, "half of limits.result_size", may_have_run=True
            )
        questions = {}
        for key, request in sorted(required.requests.items()):
            params = self._json(request.params_json or "{}", "a question")
            if request.method not in _QUESTIONS or not isinstance(params, dict):
                raise invalid_response(
                    self._plugin, f"asked a question that is none of {', '.join(_QUESTIONS)}."
                )
            questions[key] = Question(request.method, params)
        return Asking(questions, required.state)

    def _result(self, result: pb.CallResult) -> Outcome:
        outcome = Outcome(content=[self._content(block) for block in result.content])
        if result.messages:
            outcome.content = [self._content(message.content) for message in result.messages]
            outcome.roles = [
                "assistant" if each.role == pb.ROLE_ASSISTANT else "user" for each in result.messages
            ]
        if text := result.value_json:
            outcome.value = self._value(text, "a result")
        return outcome

    def _content(self, block: pb.Content) -> Content:
        body = block.WhichOneof("body")
        if body is None and not block.uri:
            raise invalid_response(self._plugin, "sent a block of content with no text, data or URI.")
        uri = uris.publish(self._plugin, block.uri) if block.uri else ""
        return Content(getattr(block, body) if body else None, block.mime_type, uri, block.name)

    def _error(self, error: pb.CallError) -> CallError:
        return CallError(
            error.code or "unknown",
            error.message,
            retryable=error.retryable,
            may_have_run=True,
            source="plugin",
            suggestion=error.suggestion,
            retry_after=max(error.retry_after.ToNanoseconds() / 1e9, 0)
            if error.HasField("retry_after")
            else None,
            details=self._details(error.details_json),
        )

    def _details(self, text: str) -> Any:
        """Details that cannot be read travel as text, so that the error keeps its code."""
        if len(text) > MAX_ERROR_PART and jsontext.is_bulky(text):
            return text  # They would be cut, as text, in any case.
        try:
            return self._json(text, "error details") if text else None
        except CallError:
            return text

    def _value(self, text: str, what: str) -> Any:
        """A bulky one stays text, which a layer has a worker check."""
        if len(text) <= self._limits.result_size and jsontext.is_bulky(text):
            return Raw(text.encode())
        return self._json(text, what)

    def _json(self, text: str, what: str) -> Any:
        limits = self._limits
        if len(text) > limits.result_size:
            raise too_large(
                "The result", len(text), limits.result_size, "limits.result_size", may_have_run=True
            )
        try:
            return jsontext.loads(text, limits.json_depth)
        except jsontext.TooDeep as error:
            raise CallError("too_large", f"Plugin {self._plugin} sent {error}.", may_have_run=True) from None
        except ValueError as error:
            raise invalid_response(self._plugin, f"sent {what} that is not valid JSON: {error}") from None
