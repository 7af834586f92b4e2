"""/metrics. No label holds a tenant, a user or anything else that a caller chooses."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from plugbridge.admin.confined import Sight
from plugbridge.bridge import Bridge
from plugbridge.telemetry.records import LABELS, CallRecord, labels_of
from plugbridge.web.gate import IDENTITY
from plugbridge_kit._common.labels import DURATION_BUCKETS


class Exporter(Collector):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._duration = Histogram(
            "plugbridge_call_duration_seconds",
            "How long calls took.",
            LABELS,
            registry=self._registry,
            buckets=DURATION_BUCKETS,
        )
        bridge.recorder.readers.append(self._record)

    async def respond(self, request: Request) -> Response:
        source = _Confined(self._registry, Sight(self._bridge, request.scope[IDENTITY].as_caller()))
        return Response(generate_latest(source), media_type=CONTENT_TYPE_LATEST)

    def _record(self, record: CallRecord) -> None:
        self._duration.labels(*labels_of(record)).observe(record.seconds)

    def collect(self) -> Iterator[Metric]:
        queued = GaugeMetricFamily(
            "plugbridge_queued_calls", "Calls that wait for a replica.", labels=["plugin"]
        )
        running = GaugeMetricFamily(
            "plugbridge_calls_in_flight", "Calls on a replica, cancelled or not.", labels=["plugin"]
        )
        ready = GaugeMetricFamily("plugbridge_replicas_ready", "Replicas that take calls.", labels=["plugin"])
        restarts = CounterMetricFamily("plugbridge_restarts", "Replicas started again.", labels=["plugin"])
        breakers = GaugeMetricFamily(
            "plugbridge_open_breakers", "Tenants in which a user's breaker is open.", labels=LABELS[:3]
        )
        for plugin in self._bridge.status():
            id = plugin["id"]
            queued.add_metric([id], plugin["queued"])
            running.add_metric([id], plugin["in_flight"])
            ready.add_metric([id], sum(each["state"] == "ready" for each in plugin["replicas"]))
            restarts.add_metric([id], plugin["restarts"])
            for target, count in Counter(
                (each["kind"], each["name"]) for each in plugin["open_breakers"]
            ).items():
                breakers.add_metric([id, *target], count)
        yield from (queued, running, ready, restarts, breakers)
        yield GaugeMetricFamily(
            "plugbridge_reload_failed", "1 until a reload succeeds.", int(bool(self._bridge.reload_error))
        )
        yield CounterMetricFamily(
            "plugbridge_history_lost_records",
            "Records that the history did not store.",
            self._bridge.history.lost,
        )


class _Confined(Collector):
    """Only the samples that name nothing that the caller may not see."""

    def __init__(self, source: Collector, sight: Sight) -> None:
        self._source = source
        self._sight = sight

    def collect(self) -> Iterator[Metric]:
        for metric in self._source.collect():
            metric.samples = [sample for sample in metric.samples if self._is_seen(sample.labels)]
            yield metric

    def _is_seen(self, labels: dict[str, str]) -> bool:
        if "plugin" in labels and not self._sight.has_plugin(labels["plugin"]):
            return False
        return "name" not in labels or self._sight.has_name(labels["name"])
