"""W3C trace context, from the client's request to the plugin's gRPC metadata."""

import functools
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from plugbridge.core.errors import CallError

# gRPC servers begin to refuse calls at 8 KB of metadata; the two lists and the rest stay well below.
MAX_LIST_LENGTH = 2048

_tracer = trace.get_tracer("plugbridge")
_trace_context = TraceContextTextMapPropagator()
_baggage = W3CBaggagePropagator()


def extract(*carriers: Mapping[str, Any]) -> Context:
    """Takes the trace from the first carrier that holds a valid one, and likewise the baggage."""
    context = Context()
    for carrier in reversed(carriers):
        if isinstance(parent := carrier.get("traceparent"), str):
            fields = {"traceparent": parent, "tracestate": _capped(carrier.get("tracestate"))}
            context = _trace_context.extract(fields, context)
    for carrier in carriers:
        if "baggage" in carrier and (baggage := _capped(carrier["baggage"])):
            return _baggage.extract({"baggage": baggage}, context)
    return context


def start(
    name: str, parent: Context, kind: trace.SpanKind, attributes: Mapping[str, AttributeValue]
) -> tuple[trace.Span, Context]:
    """A span, and the context within it. With no exporter, the client's context passes on as it came."""
    if not parent and not is_on():
        return trace.INVALID_SPAN, parent
    span = _tracer.start_span(name, parent, kind, attributes)
    return span, trace.set_span_in_context(span, parent) if span.get_span_context().is_valid else parent


def server_at(address: str) -> dict[str, AttributeValue]:
    """The attributes of a client's span, from a URL, "host:port" or "unix:/path"."""
    if address.startswith("unix:"):
        return {"server.address": address.removeprefix("unix:")}
    parts = urlsplit(address if "://" in address else f"//{address}")
    port = parts.port or (80 if parts.scheme == "http" else 443)
    return {"server.address": parts.hostname or "", "server.port": port}


@functools.cache
def is_on() -> bool:
    """Export is set up before the first call, or never."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def metadata(context: Context) -> list[tuple[str, str]]:
    if not context:
        return []
    fields: dict[str, str] = {}
    _trace_context.inject(fields, context)
    _baggage.inject(fields, context)
    # Escaping can lengthen the baggage, so it is capped again.
    return [(key, capped) for key, value in fields.items() if (capped := _capped(value))]


def outcome_of(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    if isinstance(error, CallError):
        # A plugin may choose any code, but cannot have a failure counted as a success.
        return "other" if error.code in ("ok", "input_required") else error.code
    return "internal" if isinstance(error, Exception) else "cancelled"


def end(span: trace.Span, outcome: str) -> None:
    """Records the code alone, since a message may quote arguments or results."""
    if outcome != "ok":
        span.set_attribute("error.type", outcome)
        span.set_status(trace.StatusCode.ERROR, outcome)
    span.end()


def _capped(members: object) -> str:
    """The leading members of a comma-separated list that fit in gRPC metadata."""
    if not isinstance(members, str):
        return ""
    if len(members) > MAX_LIST_LENGTH:
        members = members[: MAX_LIST_LENGTH + 1].rpartition(",")[0]
    if members.isascii() and members.isprintable():
        return members
    return ",".join(member for member in members.split(",") if member.isascii() and member.isprintable())
