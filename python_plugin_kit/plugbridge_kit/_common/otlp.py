"""OTLP export of traces and metrics, turned on by the standard OTEL_* variables.

The SDK and its exporters are slow to import, so they are imported only for a signal that is on.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from plugbridge_kit._common.requirements import how_to_install

# An exporter retries for many seconds when its collector is down; stopping must not wait for that.
FLUSH_SECONDS = 2.0

# Twice the SDK's defaults: a busy process ends thousands of spans a second, and each export stalls it.
BATCH_SPANS = 1024
QUEUE_SPANS = 4096

_DEFAULT_PROTOCOL = "http/protobuf"
_EXPORTER_PACKAGES = {
    "grpc": "opentelemetry.exporter.otlp.proto.grpc",
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http",
}

_log = logging.getLogger(__name__)
_shutdowns: list[Callable[[], object]] = []


def configure(service_name: str) -> bool:
    """Install global providers for the signals that the environment turns on; say whether any is.

    A signal is on if it has an endpoint or its exporter is "otlp". OTEL_SERVICE_NAME wins over
    `service_name`. A bad setting is logged and leaves its signal off: telemetry never stops a start.
    """
    if _shutdowns or _setting("OTEL_SDK_DISABLED").lower() == "true":
        return bool(_shutdowns)
    for signal, install in (("TRACES", _install_traces), ("METRICS", _install_metrics)):
        try:
            package = _exporter_package(signal)
            if package:
                _shutdowns.append(install(package, _resource(service_name)))
        except ImportError as error:
            _log.warning("%s are not exported: %s; %s", signal.lower(), error, how_to_install("otel"))
        except Exception as error:
            _log.warning("%s are not exported: %s", signal.lower(), error)
    return bool(_shutdowns)


def shutdown() -> None:
    """Flush what is pending, giving up after FLUSH_SECONDS."""
    threads = [threading.Thread(target=stop, name="otlp-flush", daemon=True) for stop in _shutdowns]
    _shutdowns.clear()
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + FLUSH_SECONDS
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))


def _setting(*names: str) -> str:
    """The first of these variables that is not empty."""
    for name in names:
        value = os.environ.get(name, "").strip()
        if value:
            return value
    return ""


def _exporter_package(signal: str) -> str | None:
    exporters = _setting(f"OTEL_{signal}_EXPORTER").lower()
    if exporters == "none":
        return None
    if exporters and "otlp" not in map(str.strip, exporters.split(",")):
        raise ValueError(f'OTEL_{signal}_EXPORTER is "{exporters}"; use "otlp" or "none"')
    if not exporters and not _setting(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"):
        return None
    protocol = _setting(f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and protocol not in _EXPORTER_PACKAGES:
        raise ValueError(f'the OTLP protocol is "{protocol}"; use "grpc" or "http/protobuf"')
    return _EXPORTER_PACKAGES[protocol or _DEFAULT_PROTOCOL]


def _resource(service_name: str) -> Any:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    named = OTELResourceDetector().detect().attributes.get("service.name")
    return Resource.create({"service.name": named or service_name})


def _install_traces(package: str, resource: Any) -> Callable[[], object]:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    exporter = import_module(f"{package}.trace_exporter").OTLPSpanExporter()
    # The SDK's own exit hook would wait for the collector without our bound.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    if _setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "OTEL_BSP_MAX_QUEUE_SIZE"):
        processor = BatchSpanProcessor(exporter)
    else:
        processor = BatchSpanProcessor(
            exporter, max_queue_size=QUEUE_SPANS, max_export_batch_size=BATCH_SPANS
        )
    provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)
    return provider.shutdown


def _install_metrics(package: str, resource: Any) -> Callable[[], object]:
    from opentelemetry import metrics
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    reader = PeriodicExportingMetricReader(import_module(f"{package}.metric_exporter").OTLPMetricExporter())
    provider = MeterProvider(metric_readers=[reader], resource=resource, shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    return provider.shutdown
