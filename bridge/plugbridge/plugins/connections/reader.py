"""Holds what a plugin sends to the limits, whichever protocol brought it."""

import time
from typing import Any

from plugbridge.config import Limits
from plugbridge.core import jsontext
from plugbridge.core.call import Call
from plugbridge.core.capabilities import QUESTION_METHODS
from plugbridge.core.errors import MAX_ERROR_PART, CallError, bad_json, invalid_response, result_too_large
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Event, Log, Question
from plugbridge_kit._common.logfmt import LOG_LEVELS

# A line for a person to read; and far within every client's limit on a message.
MAX_LOG_CHARACTERS = 32 * 1024
# A client that holds up a stream for more than this share of its timeout has left the plugin short of time.
NOTABLE_WAIT = 0.1
# Clients believe these keys of `_meta` to come from the bridge or from the protocol.
_RESERVED_META = ("plugbridge/", "io.modelcontextprotocol/")


class Reader:
    """Reads the parts of one plugin's answers. Raises CallError for one that is not valid or too large."""

    def __init__(self, plugin: str, limits: Limits) -> None:
        self.plugin = plugin
        self._limits = limits

    def value(self, call: Call, text: str | bytes) -> Json:
        if len(text) > call.result_limit(self._limits):
            raise result_too_large("The result", len(text), self._limits, call)
        return Json.read(text)

    def log(self, level: str, message: str) -> Log:
        return Log(self.plugin, level if level in LOG_LEVELS else "info", message[:MAX_LOG_CHARACTERS])

    def question(self, method: str, params_json: str) -> Question:
        params = self._json(params_json or "{}", "a question")
        if method not in QUESTION_METHODS.values() or not isinstance(params, dict):
            known = ", ".join(QUESTION_METHODS.values())
            raise invalid_response(self.plugin, f"asked a question that is none of {known}.")
        return Question(method, params)

    def meta(self, text: str) -> dict[str, Any]:
        meta = self._json(text, "a meta_json")
        if not isinstance(meta, dict):
            raise invalid_response(self.plugin, "sent a meta_json that is not a JSON object.")
        return {key: value for key, value in meta.items() if not key.startswith(_RESERVED_META)}

    def details(self, text: str) -> Any:
        """An error's details. Any that cannot be read travel as text, so that the error keeps its code."""
        if len(text) > MAX_ERROR_PART and jsontext.is_bulky(text):
            return text  # They would be cut, as text, in any case.
        try:
            return self._json(text, "error details") if text else None
        except CallError:
            return text

    def check_questions(self, size: int) -> None:
        """`size` is that of a round's questions and state, which sealing makes grow."""
        self.check_size(2 * size, "The request for input, once sealed,")

    def check_size(self, size: int, what: str) -> None:
        limit = self._limits.result_size
        if size > limit:
            message = f"{what} is {size:,} bytes, over the limit of {limit:,} (limits.result_size)."
            raise CallError("too_large", message, may_have_run=True, suggestion="Ask for less at a time.")

    def _json(self, text: str, what: str) -> Any:
        self.check_size(len(text), "The result")
        try:
            return jsontext.loads(text, self._limits.json_depth)
        except ValueError as error:
            raise bad_json(self.plugin, what, error) from None


async def emit(call: Call, event: Event, waited: float) -> float:
    """Returns `waited` plus the time that the client took over the event, which is not the plugin's fault."""
    state, began = call.state, time.monotonic()
    state.streamed = True
    # Set beforehand, because the deadline may pass during the wait.
    was_queued, state.queued = state.queued, True
    await call.emit(event)
    waited += time.monotonic() - began
    state.queued = was_queued or waited > call.target.timeout * NOTABLE_WAIT
    return waited
