"""An older server's requests that wait while a person answers their questions."""

import asyncio
import secrets
from typing import NamedTuple

from plugbridge.core import roots
from plugbridge.core.call import Call
from plugbridge.core.errors import CHECK_FIRST, CallError
from plugbridge.core.outcome import Questions
from plugbridge.plugins.connections.mcp.exchange import Asked, Exchange, Id
from plugbridge.plugins.connections.mcp.session import Session

# Each waiting request holds a connection on HTTP. One caller cannot take all the places.
MAX_WAITING = 256
MAX_WAITING_PER_CALLER = 32
# As long as the bridge waits for an answer.
WAIT_SECONDS = 600.0
# It tells this module's states from those of a newer server, so that a request is never sent twice.
STATE_PREFIX = "plugbridge-waiting:"
# The key of an older server's question, of which a round has one.
QUESTION = "question"


class _Request(NamedTuple):
    session: Session
    exchange: Exchange
    question_id: Id
    key: str
    timer: asyncio.TimerHandle


class Waiting:
    def __init__(self) -> None:
        self.by_state: dict[str, _Request] = {}

    def hold(self, session: Session, exchange: Exchange, asked: Asked) -> Questions:
        """Raises CallError if there is no room."""
        own = sum(each.exchange.user == exchange.user for each in self.by_state.values())
        if len(self.by_state) >= MAX_WAITING or own >= MAX_WAITING_PER_CALLER:
            message = "Too many of the MCP server's questions are unanswered."
            raise CallError("overloaded", message, may_have_run=True)
        state = STATE_PREFIX + secrets.token_urlsafe()
        timer = asyncio.get_running_loop().call_later(WAIT_SECONDS, self._give_up, state)
        key = roots.KEY if session.roots and asked.question.method == "roots/list" else QUESTION
        self.by_state[state] = _Request(session, exchange, asked.id, key, timer)
        return Questions({key: asked.question}, state)

    def resume(self, call: Call) -> tuple[Session, Exchange]:
        """Passes on the call's answer, once, and only to its own caller's request. Raises CallError."""
        assert call.resume
        request = self.by_state.get(call.resume.state)
        if request is None or request.exchange.user != (call.caller.tenant, call.caller.user):
            raise CallError(
                "unavailable",
                "The MCP server's request is no longer waiting for this answer.",
                may_have_run=True,
                source="plugin",
                suggestion=CHECK_FIRST,
            )
        del self.by_state[call.resume.state]
        request.timer.cancel()
        request.exchange.credentials = call.credentials  # Those of its first round are no longer renewed.
        request.session.answer(request.exchange, request.question_id, call.resume.responses.get(request.key))
        return request.session, request.exchange

    def close(self) -> None:
        while self.by_state:
            self.by_state.popitem()[1].timer.cancel()

    def _give_up(self, state: str) -> None:
        request = self.by_state.pop(state)
        request.session.cancel(request.exchange)
