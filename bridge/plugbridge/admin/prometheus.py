"""/metrics. No label holds a tenant, a user or anything else that a caller chooses."""

from collections import Counter
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.requests import Request
from starlette.responses import Response

from plugbridge.admin.confined import Sight, SightOf
from plugbridge.history.writer import History
from plugbridge.telemetry.records import LABELS, CallRecord, labels_of
from plugbridge.web.gate import IDENTITY
from plugbridge_kit._common.labels import DURATION_BUCKETS


class Exporter:
    def __init__(self, sight_of: SightOf, reload_error: Callable[[], str], history: History) -> None:
        self._sight_of = sight_of
        self._reload_error = reload_error
        self._history = history
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._duration = Histogram(
            "plugbridge_call_duration_seconds",
            "How long calls took.",
            LABELS,
            registry=self._registry,
            buckets=DURATION_BUCKETS,
        )

    async def respond(self, request: Request) -> Response:
        sight = self._sight_of(request.scope[IDENTITY].as_caller())
        metrics = [*self._state(sight), *self._registry.collect()]
        for metric in metrics:
            metric.samples = [sample for sample in metric.samples if _is_seen(sample.labels, sight)]
        source: Any = SimpleNamespace(collect=lambda: metrics)
        return Response(generate_latest(source), media_type=CONTENT_TYPE_LATEST)

    def record(self, record: CallRecord) -> None:
        self._duration.labels(*labels_of(record)).observe(record.seconds)

    def _state(self, sight: Sight) -> Iterator[Metric]:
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
        for plugin in sight.status():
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
            "plugbridge_reload_failed", "1 until a reload succeeds.", int(bool(self._reload_error()))
        )
        yield CounterMetricFamily(
            "plugbridge_history_lost_records", "Records that the history did not store.", self._history.lost
        )


def _is_seen(labels: dict[str, str], sight: Sight) -> bool:
    if "plugin" in labels and not sight.has_plugin(labels["plugin"]):
        return False
    return "name" not in labels or sight.has_name(labels["name"])
