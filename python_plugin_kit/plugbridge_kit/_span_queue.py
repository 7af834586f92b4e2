"""Where spans wait for export. Imported only when traces are on."""

import os

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

# Twice the SDK's own sizes: a busy process ends thousands of spans a second, and each export stalls it.
BATCH_SPANS = 1024
QUEUE_SPANS = 4096


class SpanQueue(BatchSpanProcessor):
    def __init__(self, exporter: SpanExporter) -> None:
        if os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE"):
            super().__init__(exporter)
        else:
            super().__init__(exporter, max_queue_size=QUEUE_SPANS, max_export_batch_size=BATCH_SPANS)

    def on_end(self, span: ReadableSpan) -> None:
        """Queues a copy without the locks and bounded lists that only an open span needs."""
        if not (span.dropped_attributes or span.dropped_events or span.dropped_links):
            span = ReadableSpan(
                name=span.name,
                context=span.context,
                parent=span.parent,
                resource=span.resource,
                attributes=span.attributes.copy(),  # type: ignore[attr-defined]
                events=span.events,
                links=span.links,
                kind=span.kind,
                status=span.status,
                start_time=span.start_time,
                end_time=span.end_time,
                instrumentation_scope=span.instrumentation_scope,
            )
        super().on_end(span)
