"""One span, one measurement and one log line for every call."""

import time

from opentelemetry import trace

from plugbridge import tracing
from plugbridge.calls import Call, Caller, Handler, Outcome
from plugbridge.errors import CallError
from plugbridge.log import log, log_call
from plugbridge.metrics import Metrics
from plugbridge_kit._logfmt import fields

_METHODS = {
    "tool": "tools/call",
    "resource": "resources/read",
    "prompt": "prompts/get",
    "completion": "completion/complete",
}


def observe(inner: Handler, metrics: Metrics) -> Handler:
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
            plugins_own = isinstance(failure, CallError) and failure.source == "plugin"
            failure = None  # Or this frame and the error's traceback keep each other alive.
            tracing.end(span, outcome)
            seconds, target = time.perf_counter() - started, call.target
            outcome = "input_required" if asked else outcome
            labels = {"plugin": target.plugin, "kind": target.kind, "name": target.name, "outcome": outcome}
            metrics.record(seconds, labels, plugins_own_code=plugins_own)
            _log(call.caller, labels, seconds, span.get_span_context())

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
    }
    if caller.session_id:
        attributes["llm.session.id"] = caller.session_id
    if target.kind == "tool":
        attributes["gen_ai.tool.name"] = target.name
    span, call.trace = tracing.start(f"{method} {target.name}", call.trace, trace.SpanKind.SERVER, attributes)
    return span


def _log(caller: Caller, labels: dict[str, str], seconds: float, span: trace.SpanContext) -> None:
    line = fields(
        **labels,
        duration_ms=round(seconds * 1000, 1),
        tenant=caller.tenant,
        user=caller.user,
        session_id=caller.session_id or None,
        correlation_id=caller.correlation_id,
        trace_id=trace.format_trace_id(span.trace_id) if span.is_valid else None,
    )
    log_call(line)
