"""What a service is told of a call's trace."""

from opentelemetry import baggage, propagate


def trace_headers() -> dict[str, str]:
    """Without baggage, which is the client's and stays within the operator's own plugins."""
    headers: dict[str, str] = {}
    propagate.inject(headers, baggage.clear())
    return headers
