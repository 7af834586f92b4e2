"""Where each call's duration and outcome are recorded."""

from collections import defaultdict
from collections.abc import Callable

from opentelemetry import metrics

from plugbridge_kit._labels import Outcomes

# From a local echo to the longest deadline in common use, in seconds.
BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
LABELS = ("plugin", "kind", "name", "outcome")


class Metrics:
    def __init__(self) -> None:
        duration = metrics.get_meter("plugbridge").create_histogram(
            "plugbridge.call.duration",
            "s",
            "How long calls took.",
            explicit_bucket_boundaries_advisory=BUCKETS,
        )
        self.sinks: list[Callable[[float, dict[str, str]], None]] = [duration.record]
        self._outcomes = defaultdict[str, Outcomes](Outcomes)

    def record(self, seconds: float, labels: dict[str, str], *, plugins_own_code: bool) -> None:
        if plugins_own_code:
            labels = {**labels, "outcome": self._outcomes[labels["plugin"]].label(labels["outcome"])}
        for sink in self.sinks:
            sink(seconds, labels)
