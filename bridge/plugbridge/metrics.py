"""The duration of calls, as an OpenTelemetry histogram."""

from opentelemetry import metrics

from plugbridge.records import CallRecord
from plugbridge_kit._labels import DURATION_BUCKETS

LABELS = ("plugin", "kind", "name", "outcome")


def labels_of(record: CallRecord) -> tuple[str, str, str, str]:
    return record.plugin, record.kind, record.name, record.outcome_label


class Metrics:
    def __init__(self) -> None:
        self._duration = metrics.get_meter("plugbridge").create_histogram(
            "plugbridge.call.duration",
            "s",
            "How long calls took.",
            explicit_bucket_boundaries_advisory=DURATION_BUCKETS,
        )

    def read(self, record: CallRecord) -> None:
        self._duration.record(record.seconds, dict(zip(LABELS, labels_of(record), strict=True)))
