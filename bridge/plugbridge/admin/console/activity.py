"""What this bridge has done lately, in memory: its calls, their counts over time, and its plugins' output."""

import itertools
import re
import time
from collections import defaultdict, deque
from typing import Any, NamedTuple

from msgspec import Struct

from plugbridge.core.fair_table import FairTable
from plugbridge.core.outcome import Outcome
from plugbridge.history.entries import entry_of
from plugbridge.own_tools.definition import BRIDGE
from plugbridge.state.history import Entry
from plugbridge.telemetry.records import CallRecord
from plugbridge_kit._common.logfmt import fields

# With the limits on an entry and on a result, these take some tens of megabytes at most.
KEPT_CALLS = 1000
MAX_RESULT_CHARACTERS = 8000
KEPT_LINES = 200
MAX_LINE_CHARACTERS = 1000
# The most rows in one answer.
MAX_ROWS = 200
# The chart covers a quarter of an hour.
STEP_SECONDS = 10
STEPS = 90
# Kits indent a traceback. Before that comes the instance's owner, if it has one.
_BELOW_A_RECORD = re.compile(r"(\(for .*?\) )?\s")


class Recent(NamedTuple):
    entry: Entry
    result: str | None


class Step(Struct):
    time: int
    calls: int = 0
    errors: int = 0
    total_ms: float = 0
    longest_ms: float = 0


class Activity:
    def __init__(self, *, keeps_contents: bool) -> None:
        """With `keeps_contents`, it also keeps each call's arguments and result."""
        self.keeps_contents = keeps_contents
        self._calls = FairTable[int, Recent](KEPT_CALLS)
        self._numbers = itertools.count()
        self.output = defaultdict[str, deque[str]](lambda: deque(maxlen=KEPT_LINES))
        self._steps = deque[Step](maxlen=STEPS)

    def record(self, record: CallRecord) -> None:
        entry = entry_of(record, with_arguments=self.keeps_contents)
        result = _text_of(record.result) if record.result and self.keeps_contents else None
        self._calls.put((entry.tenant, entry.user), next(self._numbers), Recent(entry, result))
        if record.plugin == BRIDGE:
            return  # Waiting for a task would look like latency.
        start = _step_of(record.time)
        if not self._steps or self._steps[-1].time != start:
            self._steps.append(Step(start))
        step = self._steps[-1]
        step.calls += 1
        step.errors += entry.failed
        step.total_ms += entry.duration_ms
        step.longest_ms = max(step.longest_ms, entry.duration_ms)

    def newest_first(self) -> list[Recent]:
        by_number = {number: recent for _, number, recent in self._calls}
        return [by_number[number] for number in sorted(by_number, reverse=True)]

    def hear(self, plugin: str, lines: list[str]) -> None:
        self.output[plugin].extend(line[:MAX_LINE_CHARACTERS] for line in lines[-KEPT_LINES:])

    def errors_of(self, entry: Entry) -> list[str]:
        """The errors that its plugin logged with its correlation id, each with any traceback below it."""
        field = f" {fields(correlation_id=entry.correlation_id)} "
        lines, is_wanted = [], False
        for line in self.output.get(entry.plugin, ()):
            if not _BELOW_A_RECORD.match(line):
                is_wanted = field in f"{line} " and " level=error " in line.lower()
            if is_wanted:
                lines.append(line)
        return lines

    def chart(self) -> dict[str, Any]:
        """Every step up to now, the oldest first."""
        known, now = {step.time: step for step in self._steps}, _step_of(time.time())
        starts = range(now - (STEPS - 1) * STEP_SECONDS, now + 1, STEP_SECONDS)
        return {"step_seconds": STEP_SECONDS, "steps": [known.get(start) or Step(start) for start in starts]}


def _step_of(moment: float) -> int:
    return int(moment) // STEP_SECONDS * STEP_SECONDS


def _text_of(outcome: Outcome) -> str:
    parts = []
    for block in outcome.content[:MAX_RESULT_CHARACTERS]:
        if isinstance(block.body, str):
            parts.append(block.body[: MAX_RESULT_CHARACTERS + 1])
        elif block.body is None:
            parts.append(f"[link: {block.uri}]")
        else:
            parts.append(f"[{block.mime_type or 'file'}, {len(block.body):,} bytes]")
    text = "\n".join(parts)
    return text if len(text) <= MAX_RESULT_CHARACTERS else f"{text[:MAX_RESULT_CHARACTERS]}... [cut]"
