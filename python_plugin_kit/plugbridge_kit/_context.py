"""What a handler knows about its call."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from plugbridge_proto.v1 import plugin_pb2 as pb

from ._call import Call
from ._json import clean
from ._log import Logger


class Context:
    """Given to any handler parameter with this type. Safe to use from any thread."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._caller = call.request.caller

    @property
    def tenant_id(self) -> str:
        """From the caller's credential; "default" without one."""
        return self._caller.tenant_id

    @property
    def user_id(self) -> str:
        """From the caller's credential; "anonymous" without one."""
        return self._caller.user_id

    @property
    def scopes(self) -> frozenset[str]:
        """The credential's scopes."""
        return frozenset(self._caller.scopes)

    @property
    def session_id(self) -> str:
        """The conversation, or "" if the client names none. The client chooses it, so it proves nothing."""
        return self._caller.session_id

    @property
    def correlation_id(self) -> str:
        """Names this call in the logs of the bridge and of the plugin."""
        return self._caller.correlation_id

    @property
    def cancelled(self) -> bool:
        """Whether the call was cancelled or is past its deadline. Plain functions poll this."""
        return self._call.cancelled

    @property
    def time_remaining(self) -> float | None:
        """Seconds until the deadline; None if the call has none."""
        return self._call.time_remaining

    @property
    def state(self) -> Any:
        """What the plugin's lifespan yielded; None without one."""
        return self._call.state

    @cached_property
    def logger(self) -> Logger:
        """The plugin's log, with this call's ids on every line. The client does not see it."""
        return Logger(correlation_id=self.correlation_id, trace_id=self._call.trace_id)

    def progress(self, completed: float, total: float | None = None, message: str = "") -> None:
        """Tell the client how far the work has come. It returns at once, so it is never awaited."""
        if not math.isfinite(completed) or not math.isfinite(total or 0):
            raise ValueError("progress must be finite; leave out a total that is unknown")
        self._call.outbox.progress(pb.Progress(completed=completed, total=total, message=clean(message)))


# The types of the parameters that the kit fills in, and how it makes each.
INJECTED: dict[type, Callable[[Call], object]] = {Context: Context}
