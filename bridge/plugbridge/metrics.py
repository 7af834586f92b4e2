"""Where each call's duration and outcome are recorded."""

from collections import defaultdict
from collections.abc import Callable

from opentelemetry import metrics

from plugbridge_kit._labels import DURATION_BUCKETS, Outcomes

LABELS = ("plugin", "kind", "name", "outcome")


class Metrics:
    def __init__(self) -> None:
        duration = metrics.get_meter("plugbridge").create_histogram(
            "plugbridge.call.duration",
            "s",
            "How long calls took.",
            explicit_bucket_boundaries_advisory=DURATION_BUCKETS,
        )
        self.sinks: list[Callable[[float, dict[str, str]], None]] = [duration.record]
        self._outcomes = defaultdict[str, Outcomes](Outcomes)

    def record(self, seconds: float, labels: dict[str, str], *, plugins_own_code: bool) -> None:
        if plugins_own_code:
            labels = {**labels, "outcome": self._outcomes[labels["plugin"]].label(labels["outcome"])}
        for sink in self.sinks:
            sink(seconds, labels)
