"""One record for every call, with its span. The log line and the metrics only read the record."""

import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from opentelemetry import metrics, trace

from plugbridge.core.call import Call, Request
from plugbridge.core.errors import CallError, reason_for
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Outcome
from plugbridge.core.target import Kind, Target
from plugbridge.telemetry import tracing
from plugbridge.telemetry.log import write_event
from plugbridge_kit._common.labels import DURATION_BUCKETS, Outcomes

# Stands for the plugin and the name when nothing is published as what the caller asked for.
UNKNOWN = "(unknown)"
# In metrics, it stands for all the names that only one owner's instance offers.
PRIVATE = "(private)"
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


class Recorder:
    def __init__(self) -> None:
        self.readers: list[Callable[[CallRecord], None]] = [_log, self._measure]
        """A reader must not keep the record, since it refers to the arguments and the result."""
        self.start_readers: list[Callable[[CallRecord], Awaitable[None]]] = []
        """They are given the records of `CallRecord.record_start`."""
        self.running: dict[str, CallRecord] = {}
        """By id, the oldest first."""
        self._duration = metrics.get_meter("plugbridge").create_histogram(
            "plugbridge.call.duration",
            "s",
            "How long calls took.",
            explicit_bucket_boundaries_advisory=DURATION_BUCKETS,
        )
        self.codes = defaultdict[str, Outcomes](Outcomes)
        """By plugin, the labels for the codes that it chose."""

    def start(self, request: Request, target: Target | None) -> "CallRecord":
        record = CallRecord(self, request, target)
        self.running[record.id] = record
        return record

    def _measure(self, record: "CallRecord") -> None:
        self._duration.record(record.seconds, dict(zip(LABELS, labels_of(record), strict=True)))


class CallRecord:
    """One call, from its start. Its span is open until `finish`, which says how it ended."""

    def __init__(self, recorder: Recorder, request: Request, target: Target | None) -> None:
        self.id = os.urandom(8).hex()
        self.time = self.began = time.time()
        self.seconds = 0.0
        self.caller = request.caller
        self.kind: Kind = "completion" if request.completing else request.kind
        self.plugin, self.name = (target.plugin, target.name) if target else (UNKNOWN, UNKNOWN)
        self.name_label = PRIVATE if target and target.is_private else self.name
        self.asked_for = "" if target or request.kind == "resource" else request.name[:MAX_LOGGED_NAME]
        """The name that the caller gave, if it is UNKNOWN. A URI is left out, since it may hold arguments."""
        self.call: Call | None = None
        """Set once it enters the layers."""
        self.outcome = UNFINISHED
        """The error's code, or else "ok" or "input_required"."""
        self.outcome_label = UNFINISHED
        """The outcome for a metric, which must have few values."""
        # These three may quote the caller, so they are for admins: no log, span or metric has them.
        self.error = ""
        self.arguments = Json({"uri": request.name}) if self.kind == "resource" else request.arguments
        self.result: Outcome | None = None

        self._recorder = recorder
        self._start_recorded = False
        attributes = self._attributes(request) if tracing.is_on() else {}
        self._span, self.trace = tracing.start(
            f"{_METHODS[self.kind]} {self.name}", request.trace, trace.SpanKind.SERVER, attributes
        )
        context = self._span.get_span_context()
        self.trace_id = trace.format_trace_id(context.trace_id) if context.is_valid else ""
        self._started = time.perf_counter()

    @property
    def decided_by(self) -> str:
        return self.call.state.decided_by if self.call else ""

    def _attributes(self, request: Request) -> dict[str, str]:
        """OpenTelemetry's conventions also name `mcp.resource.uri`, but a URI may hold arguments."""
        caller = request.caller
        attributes = {
            **request.span_attributes,
            "mcp.method.name": _METHODS[self.kind],
            "plugbridge.plugin": self.plugin,
            "plugbridge.correlation_id": caller.correlation_id,
            "tenant.id": caller.tenant,
            "user.id": caller.user,
        }
        if caller.session_id:
            attributes["llm.session.id"] = caller.session_id
        if self.kind == "tool":
            attributes["gen_ai.operation.name"] = "execute_tool"
            attributes["gen_ai.tool.name"] = self.name
        if request.kind == "prompt":
            attributes["gen_ai.prompt.name"] = self.name
        return attributes

    async def record_start(self) -> None:
        """Stores the record now, for a call that must have one even if the bridge is killed.

        `finish` replaces it. Raises CallError if it cannot be stored.
        """
        if self._start_recorded:
            return
        self._start_recorded = True
        self.error = _UNFINISHED_MESSAGE
        self.time, self.seconds = time.time(), time.perf_counter() - self._started
        for read in self._recorder.start_readers:
            await read(self)

    def finish(self, ending: Outcome | BaseException) -> None:
        del self._recorder.running[self.id]
        self.time, self.seconds = time.time(), time.perf_counter() - self._started
        self.error = ""
        if isinstance(ending, Outcome):
            self.result = ending
            self.outcome = self.outcome_label = "input_required" if ending.questions else "ok"
            self._span.end()
        else:
            ending = reason_for(ending) or ending
            self.outcome = self.outcome_label = tracing.outcome_of(ending)
            tracing.end(self._span, self.outcome)
        if isinstance(ending, CallError):
            self.error = ending.message
            if ending.source == "plugin":
                self.outcome_label = self._recorder.codes[self.plugin].label(self.outcome)
        elif isinstance(ending, Exception):
            self.error = f"The bridge failed: {type(ending).__name__}."
        for read in self._recorder.readers:
            read(self)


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
    return record.plugin, record.kind, record.name_label, record.outcome_label
