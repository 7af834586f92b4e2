"""A span and a duration for each call. Imported only when telemetry is on."""

import inspect
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry import metrics, trace

from plugbridge_kit._calls.call import Call
from plugbridge_kit._common.labels import DURATION_BUCKETS, Outcomes
from plugbridge_kit._definitions.catalog import Target


class Telemetry:
    def __init__(self, plugin_name: str) -> None:
        self._plugin_name = plugin_name
        self._outcomes = Outcomes()
        self._tracer = trace.get_tracer("plugbridge_kit")
        meter = metrics.get_meter("plugbridge_kit")
        buckets: dict[str, Any] = {}
        # OpenTelemetry takes this advice from 1.30, and protobuf 4 allows no later than 1.27.
        if "explicit_bucket_boundaries_advisory" in inspect.signature(meter.create_histogram).parameters:
            buckets["explicit_bucket_boundaries_advisory"] = DURATION_BUCKETS
        self._duration = meter.create_histogram(
            "plugbridge.plugin.call.duration",
            unit="s",
            description="How long a plugin's handler ran.",
            **buckets,
        )

    def span(self, target: Target, call: Call) -> AbstractContextManager[object]:
        """Start the call's span, which is current within the returned context and ends with it."""
        caller = call.request.caller
        attributes = {
            "tenant.id": caller.tenant_id,
            "user.id": caller.user_id,
            "llm.session.id": caller.session_id,
            "plugbridge.correlation_id": caller.correlation_id,
        }
        name = f"plugin.{self._plugin_name}.{target.kind}.{target.name}"
        span = self._tracer.start_span(name, attributes={k: v for k, v in attributes.items() if v})
        context = span.get_span_context()
        if context.is_valid:
            call.trace_id = trace.format_trace_id(context.trace_id)
        return trace.use_span(span, end_on_exit=True)

    def record(self, target: Target, outcome: str, failed: bool, seconds: float) -> None:
        """Put the outcome on the span and in the histogram. Messages stay out: they quote arguments."""
        span = trace.get_current_span()
        span.set_attribute("plugbridge.outcome", outcome)
        if failed:
            span.set_attribute("error.type", outcome)
            span.set_status(trace.StatusCode.ERROR, outcome)
        outcome = self._outcomes.label(outcome) if failed else outcome
        labels = {"plugin": self._plugin_name, "kind": target.kind, "name": target.name, "outcome": outcome}
        self._duration.record(seconds, labels)
