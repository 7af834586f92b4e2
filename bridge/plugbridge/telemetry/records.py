"""One record for every call, with its span. The log line and the metrics only read the record."""

import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from msgspec import Struct
from opentelemetry import metrics, trace

from plugbridge.core.call import Call, Caller, Request
from plugbridge.core.errors import CallError
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Outcome
from plugbridge.core.target import Kind, Target
from plugbridge.telemetry import tracing
from plugbridge.telemetry.log import write_event
from plugbridge_kit._common.labels import DURATION_BUCKETS, Outcomes

# Stands for the plugin and the name when nothing is published as what the caller asked for.
UNKNOWN = "(unknown)"
# Twice the longest name that can be published.
MAX_LOGGED_NAME = 128

# The outcome and the error of a record that is stored before its call ends.
UNFINISHED = "unfinished"
_UNFINISHED_MESSAGE = (
    "No ending is recorded. The call is still running, or its bridge stopped. It may have run."
)

LABELS = ("plugin", "kind", "name", "outcome")

_METHODS = {
    "tool": "tools/call",
    "resource": "resources/read",
    "prompt": "prompts/get",
    "completion": "completion/complete",
}


class CallRecord(Struct, frozen=True, kw_only=True):
    """How one call ended. A reader must not keep it, since it refers to the arguments and the result."""

    id: str
    time: float
    plugin: str
    kind: Kind
    name: str
    asked_for: str
    """The name that the caller gave, if it is UNKNOWN. A URI is left out, since it may hold arguments."""
    caller: Caller
    outcome: str
    """The error's code, or else "ok" or "input_required"."""
    outcome_label: str
    """The outcome for a metric, which must have few values."""
    seconds: float
    trace_id: str
    decided_by: str
    # The rest may quote what the caller sent, so it is for admins: no log, span or metric has it.
    error: str
    arguments: Json
    result: Outcome | None


class Recorder:
    def __init__(self) -> None:
        self.readers: list[Callable[[CallRecord], None]] = [_log, self._measure]
        self.start_readers: list[Callable[[CallRecord], Awaitable[None]]] = []
        """They are given the records of `Recording.record_start`."""
        self.running: dict[str, Recording] = {}
        """By id, the oldest first."""
        self._duration = metrics.get_meter("plugbridge").create_histogram(
            "plugbridge.call.duration",
            "s",
            "How long calls took.",
            explicit_bucket_boundaries_advisory=DURATION_BUCKETS,
        )
        self._codes = defaultdict[str, Outcomes](Outcomes)

    def start(self, request: Request, target: Target | None) -> "Recording":
        id = secrets.token_hex(8)
        recording = self.running[id] = Recording(self, id, request, target)
        return recording

    def label(self, plugin: str, code: str) -> str:
        """The label for a code that a plugin chose."""
        return self._codes[plugin].label(code)

    def _measure(self, record: CallRecord) -> None:
        self._duration.record(record.seconds, dict(zip(LABELS, labels_of(record), strict=True)))


class Recording:
    """A call that has begun. Its span is open until `finish`."""

    def __init__(self, recorder: Recorder, id: str, request: Request, target: Target | None) -> None:
        self.id = id
        self.began = time.time()
        self.call: Call | None = None
        """Set once it enters the layers."""
        self._arguments = request.arguments
        if request.kind == "resource" and not request.completing:
            self._arguments = Json({"uri": request.name})
        self._recorder = recorder
        self.caller = request.caller
        self._kind: Kind = "completion" if request.completing else request.kind
        self._plugin, self.name = (target.plugin, target.name) if target else (UNKNOWN, UNKNOWN)
        self._asked_for = "" if target or request.kind == "resource" else request.name[:MAX_LOGGED_NAME]
        method = _METHODS[self._kind]
        attributes = self._attributes(request) if tracing.is_on() else {}
        self._span, self.trace = tracing.start(
            f"{method} {self.name}", request.trace, trace.SpanKind.SERVER, attributes
        )
        self._started = time.perf_counter()
        self._start_recorded = False

    def _attributes(self, request: Request) -> dict[str, str]:
        """OpenTelemetry's conventions also name `mcp.resource.uri`, but a URI may hold arguments."""
        caller = request.caller
        attributes = {
            **request.span_attributes,
            "mcp.method.name": _METHODS[self._kind],
            "plugbridge.plugin": self._plugin,
            "plugbridge.correlation_id": caller.correlation_id,
            "tenant.id": caller.tenant,
            "user.id": caller.user,
        }
        if caller.session_id:
            attributes["llm.session.id"] = caller.session_id
        if self._kind == "tool":
            attributes["gen_ai.operation.name"] = "execute_tool"
            attributes["gen_ai.tool.name"] = self.name
        if request.kind == "prompt":
            attributes["gen_ai.prompt.name"] = self.name
        return attributes

    async def record_start(self) -> None:
        """Stores a record now, for a call that must have one even if the bridge is killed.

        The record of its ending replaces this one. Raises CallError if it cannot be stored.
        """
        if not self._start_recorded:
            self._start_recorded = True
            record = self._record(UNFINISHED, UNFINISHED, _UNFINISHED_MESSAGE, None)
            for read in self._recorder.start_readers:
                await read(record)

    def finish(self, ending: Outcome | BaseException) -> None:
        del self._recorder.running[self.id]
        if isinstance(ending, Outcome):
            outcome = label = "input_required" if ending.questions else "ok"
            self._span.end()
        else:
            outcome = label = tracing.outcome_of(ending)
            if isinstance(ending, CallError) and ending.source == "plugin":
                label = self._recorder.label(self._plugin, outcome)
            tracing.end(self._span, outcome)
        record = self._record(
            outcome, label, _message_of(ending), ending if isinstance(ending, Outcome) else None
        )
        for read in self._recorder.readers:
            read(record)

    def _record(self, outcome: str, label: str, error: str, result: Outcome | None) -> CallRecord:
        span = self._span.get_span_context()
        return CallRecord(
            id=self.id,
            time=time.time(),
            plugin=self._plugin,
            kind=self._kind,
            name=self.name,
            asked_for=self._asked_for,
            caller=self.caller,
            outcome=outcome,
            outcome_label=label,
            seconds=time.perf_counter() - self._started,
            trace_id=trace.format_trace_id(span.trace_id) if span.is_valid else "",
            decided_by=self.call.state.decided_by if self.call else "",
            error=error,
            arguments=self._arguments,
            result=result,
        )


def _message_of(ending: Outcome | BaseException) -> str:
    if isinstance(ending, CallError):
        return ending.message
    return f"The bridge failed: {type(ending).__name__}." if isinstance(ending, Exception) else ""


def _log(record: CallRecord) -> None:
    caller = record.caller
    write_event(
        "call",
        plugin=record.plugin,
        kind=record.kind,
        name=record.name,
        asked_for=record.asked_for or None,
        outcome=record.outcome,
        duration_ms=round(record.seconds * 1000, 1),
        tenant=caller.tenant,
        user=caller.user,
        session_id=caller.session_id or None,
        correlation_id=caller.correlation_id,
        trace_id=record.trace_id or None,
    )


def labels_of(record: CallRecord) -> tuple[str, str, str, str]:
    return record.plugin, record.kind, record.name, record.outcome_label
