"""Stops a user's calls of a tool that keeps failing, and tries them again after a while.

Each user has a breaker of their own, so what one user does shuts out nobody else. An uncaught exception is
often the fault of the arguments, so it pauses only the arguments that failed.
"""

import hashlib
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from plugbridge.core import jsontext, pauses
from plugbridge.core.call import Call, Handler
from plugbridge.core.errors import CallError
from plugbridge.core.fair_table import FairTable
from plugbridge.core.outcome import Outcome
from plugbridge.telemetry.log import log

# Past each of these the oldest is forgotten, which can only let a call through.
MAX_BREAKERS = 10_000
MAX_FAILED_ARGUMENTS = 16
# Calls from the crashes of several replicas may end interleaved.
REMEMBERED_INCIDENTS = 16

# A fault is named by its kind alone, since a plugin's text may quote a caller's arguments.
_EXCEPTION = "internal: the tool raised an exception."
_LOST = "unavailable: the plugin crashed or its connection broke."
_INVALID = "invalid_response: the plugin's answer broke the contract."


@dataclass(slots=True)
class _Breaker:
    """Kept only from a fault to the next success."""

    plugin: str
    faults: int = 0
    last_fault: str = ""
    open_until: float | None = None
    trial_until: float = 0
    """While a trial runs, other calls wait for its verdict; but not for all of a background call."""
    failed: deque[bytes] = field(default_factory=lambda: deque(maxlen=MAX_FAILED_ARGUMENTS))
    """The digests of the arguments that raised an exception."""
    incidents: deque[object] = field(default_factory=lambda: deque(maxlen=REMEMBERED_INCIDENTS))

    @property
    def cooldown_left(self) -> float:
        return 0 if self.open_until is None else max(self.open_until - time.monotonic(), 0)

    @property
    def refuses(self) -> bool:
        return self.cooldown_left > 0 or time.monotonic() < self.trial_until

    def is_open_for(self, call: Call) -> bool:
        if self.open_until is None:
            return False
        return self.last_fault != _EXCEPTION or _digest(call) in self.failed

    def count(self, call: Call, fault: str, incident: object) -> bool:
        """Counts a fault, and says whether that opened the breaker."""
        if fault == _EXCEPTION and (digest := _digest(call)) not in self.failed:
            self.failed.append(digest)
        # Calls that were already running do not prolong a cooldown, and one crash is one fault.
        if self.cooldown_left or incident in self.incidents:
            return False
        if incident:
            self.incidents.append(incident)
        self.faults += 1
        self.last_fault = fault
        if self.faults >= call.target.breaker.failures:
            self.open_until = time.monotonic() + call.target.breaker.cooldown
        return self.open_until is not None

    def refusal(self, name: str) -> CallError:
        if self.last_fault == _EXCEPTION:
            paused, suggestion = "paused for these arguments", "Change the arguments, or use another tool."
        else:
            paused, suggestion = "paused", "Try again later, or use another tool."
        return CallError(
            "circuit_open",
            f"{name} is {paused} after {self.faults} faults in a row. The last: {self.last_fault}",
            retryable=True,
            retry_after=self.cooldown_left or None,
            suggestion=suggestion,
        )


class Breakers:
    def __init__(self) -> None:
        self._breakers = FairTable[tuple[str, str], _Breaker](MAX_BREAKERS)
        """By user, and then by the target's kind and name."""
        self._versions = Counter[str]()

    def open(self, plugin: str) -> list[dict[str, Any]]:
        """One entry for each target and tenant in which some user is shut out. It names no user."""
        faults = {
            (kind, name, tenant): breaker.last_fault
            for (tenant, _), (kind, name), breaker in self._breakers
            if breaker.plugin == plugin and breaker.refuses and breaker.last_fault != _EXCEPTION
        }
        return [
            {"kind": kind, "name": name, "tenant": tenant, "fault": fault}
            for (kind, name, tenant), fault in faults.items()
        ]

    def forget(self, plugin: str) -> None:
        """A plugin's new version starts with closed breakers, which the old one's calls do not touch."""
        self._versions[plugin] += 1
        for user, key, breaker in list(self._breakers):
            if breaker.plugin == plugin:
                self._breakers.discard(user, key)

    async def guard(self, call: Call, inner: Handler) -> Outcome:
        target = call.target
        trial = self._start_trial(call)
        version, began = self._versions[target.plugin], time.monotonic()
        try:
            outcome = await inner(call)
        except BaseException as error:
            if version != self._versions[target.plugin] or pauses.since(began):
                raise
            if fault := _fault(call, error):
                self._count(call, fault, getattr(error, "incident", None))
            elif _is_deliberate(error):
                self._close(call)
            raise
        finally:
            if trial:
                trial.trial_until = 0
        self._close(call)
        return outcome

    def _start_trial(self, call: Call) -> _Breaker | None:
        """The open breaker, if this call is the one that tries again. Raises `circuit_open` for any other."""
        breaker = self._breakers.get(*_place(call))
        if breaker is None or not breaker.is_open_for(call):
            return None
        if breaker.refuses:
            raise breaker.refusal(call.target.name)
        breaker.trial_until = call.excused_until
        return breaker

    def _count(self, call: Call, fault: str, incident: object) -> None:
        user, key = _place(call)
        breaker = self._breakers.get(user, key) or _Breaker(call.target.plugin)
        self._breakers.put(user, key, breaker)
        if breaker.count(call, fault, incident):
            message = "the breaker of %s %s is open for tenant %s's user %s, after %s"
            log.warning(message, *key, *user, fault.partition(":")[0])

    def _close(self, call: Call) -> None:
        """A call that began earlier, or had other arguments, proves nothing, so it ends no cooldown."""
        user, key = _place(call)
        breaker = self._breakers.get(user, key)
        if breaker and not breaker.cooldown_left:
            self._breakers.discard(user, key)
            if breaker.open_until is not None:
                log.info("the breaker of %s %s is closed for tenant %s's user %s", *key, *user)


def _place(call: Call) -> tuple[tuple[str, str], tuple[str, str]]:
    return (call.caller.tenant, call.caller.user), (call.target.kind, call.target.name)


def _digest(call: Call) -> bytes:
    """Answers to questions count as arguments, and the order of keys does not."""
    sent = [call.arguments, call.resume and call.resume.responses]
    return hashlib.sha256(jsontext.encode_sorted(sent)).digest()


def _is_deliberate(error: BaseException) -> bool:
    """An error that a plugin chose to report shows that it works."""
    return isinstance(error, CallError) and error.source == "plugin"


def _fault(call: Call, error: BaseException) -> str:
    """What the plugin did wrong, or nothing if the error is not its fault."""
    if isinstance(error, CallError):
        if error.incident:
            return _LOST
        if error.code == "internal":
            return _EXCEPTION
        return _INVALID if error.code == "invalid_response" and error.source == "bridge" else ""
    if call.expired and call.state.sent and not call.shortened and not call.state.queued:
        return f"deadline_exceeded: it did not finish within {call.target.timeout:g} s."
    return ""
