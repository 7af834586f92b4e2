"""The state of one call, shared by its RPC, its handler and Cancel."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from plugbridge_proto.v1 import plugin_pb2 as pb

from ._asking import Conversation
from ._gateway_client import Chat
from ._outbox import Gathered, Stream

# The bridge's clock runs out just before ours, so an RPC dropped this near its deadline has timed out.
DEADLINE_SLACK_SECONDS = 0.05

_CANCELLED = pb.CallError(code="cancelled", message="The call was cancelled.")
_TIMED_OUT = pb.CallError(code="deadline_exceeded", message="The call's deadline passed.")


class Host(NamedTuple):
    """What all the calls of a running plugin share."""

    name: str
    state: object
    chat: Chat


class Call:
    """One call. Its outcome is settled once, by its handler or by `stop`; its work may go on after that."""

    def __init__(
        self,
        request: pb.InvokeRequest,
        outbox: Gathered | Stream,
        host: Host,
        timeout: float | None,
        trace_id: str | None,
    ) -> None:
        self.request = request
        self.outbox = outbox
        self.host = host
        self.trace_id = trace_id
        self.deadline = None if timeout is None else time.monotonic() + timeout
        self.stopped = False
        self.conversation: Conversation | None = None
        self.updated_uris: dict[str, None] = {}
        self.response: pb.InvokeResponse | None = None
        self.settled = asyncio.Event()
        # Set while async code of the handler runs. A thread cannot be interrupted, and polls instead.
        self.interrupt: Callable[[], object] | None = None

    @property
    def time_remaining(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    @property
    def cancelled(self) -> bool:
        return self.stopped or self.time_remaining == 0

    def settle(self, response: pb.InvokeResponse) -> pb.InvokeResponse:
        """Give the call its outcome, unless it has one; return the one that stands."""
        if self.response is None:
            self.response = response
            self.outbox.close(response)
            self.settled.set()
        return self.response

    def stop(self, *, timed_out: bool = False) -> None:
        """Signal the work to stop. Safe to repeat, and harmless once the call is over."""
        if self.response is not None:
            return
        remaining = self.time_remaining
        timed_out = timed_out or (remaining is not None and remaining < DEADLINE_SLACK_SECONDS)
        self.stopped = True
        self.settle(pb.InvokeResponse(error=_TIMED_OUT if timed_out else _CANCELLED))
        if self.interrupt is not None:
            self.interrupt()
