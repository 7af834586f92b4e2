"""One span, one measurement and one log line for every call."""

import time

from opentelemetry import metrics, trace

from plugbridge import tracing
from plugbridge.calls import Call, Handler, Outcome
from plugbridge.errors import CallError
from plugbridge.log import log
from plugbridge_kit._logfmt import fields

_METHODS = {
    "tool": "tools/call",
    "resource": "resources/read",
    "prompt": "prompts/get",
    "completion": "completion/complete",
}

# From a local echo to the longest deadline in common use, in seconds.
_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

_duration = metrics.get_meter("plugbridge").create_histogram(
    "plugbridge.call.duration", "s", "How long calls took.", explicit_bucket_boundaries_advisory=_BUCKETS
)


def observe(inner: Handler) -> Handler:
    async def handle(call: Call) -> Outcome:
        span = _start_span(call)
        started = time.perf_counter()
        failure: BaseException | None = None
        asked = False
        try:
            result = await inner(call)
            asked = result.asking is not None
            return result
        except BaseException as error:
            failure = error
            if isinstance(error, CallError) or not isinstance(error, Exception):
                raise
            log.exception("the bridge failed on a call of %s", call.target.name)
            message = "The bridge failed; its log has the details."
            raise CallError("internal", message, may_have_run=call.sent) from error
        finally:
            outcome = tracing.outcome_of(failure)
            failure = None  # Or this frame and the error's traceback keep each other alive.
            tracing.end(span, outcome)
            _record(
                call,
                "input_required" if asked else outcome,
                time.perf_counter() - started,
                span.get_span_context(),
            )

    return handle


def _start_span(call: Call) -> trace.Span:
    target, caller = call.target, call.caller
    method = _METHODS[target.kind]
    attributes = {
        "mcp.method.name": method,
        "plugbridge.plugin": target.plugin,
        "plugbridge.correlation_id": caller.correlation_id,
        "tenant.id": caller.tenant,
        "user.id": caller.user,
        "llm.session.id": caller.session_id,
    }
    if target.kind == "tool":
        attributes["gen_ai.tool.name"] = target.name
    span = tracing.tracer.start_span(f"{method} {target.name}", call.trace, trace.SpanKind.SERVER, attributes)
    if span.get_span_context().is_valid:
        call.trace = trace.set_span_in_context(span, call.trace)
    return span


def _record(call: Call, outcome: str, seconds: float, span: trace.SpanContext) -> None:
    target, caller = call.target, call.caller
    labels = {"plugin": target.plugin, "kind": target.kind, "name": target.name, "outcome": outcome}
    _duration.record(seconds, labels)
    line = fields(
        **labels,
        duration_ms=round(seconds * 1000, 1),
        tenant=caller.tenant,
        user=caller.user,
        session_id=caller.session_id or None,
        correlation_id=caller.correlation_id,
        trace_id=trace.format_trace_id(span.trace_id) if span.is_valid else None,
    )
    log.info("call %s", line)
