"""Stops calling a tool that keeps failing for a tenant, and tries it again after a while."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.errors import CallError
from plugbridge.log import log

# How much of the last fault a refusal repeats.
MAX_QUOTED = 300
# Past this many records the oldest goes, so that passing tenants cannot fill memory.
MAX_RECORDS = 10_000
# Calls from the crashes of several replicas may end interleaved.
REMEMBERED_INCIDENTS = 16

# The target's kind and name, and the tenant.
Key = tuple[str, str, str]


@dataclass(slots=True)
class _Record:
    """Kept only from a fault to the next success."""

    plugin: str
    faults: int = 0
    last_fault: str = ""
    incidents: deque[object] = field(default_factory=lambda: deque(maxlen=REMEMBERED_INCIDENTS))
    open_until: float | None = None
    on_trial: bool = False


class Breakers:
    def __init__(self) -> None:
        self._records: dict[Key, _Record] = {}
        self._versions = Counter[str]()

    def guard(self, inner: Handler) -> Handler:
        async def handle(call: Call) -> Outcome:
            key = call.target.kind, call.target.name, call.caller.tenant
            trial = self._admit(call, self._records.get(key))
            version = self._versions[call.target.plugin]
            try:
                outcome = await inner(call)
            except BaseException as error:
                if version != self._versions[call.target.plugin]:
                    raise
                if fault := _fault(call, error):
                    self._count(key, call, fault, getattr(error, "incident", None), trial is not None)
                elif isinstance(error, CallError) and error.source == "plugin":
                    self._succeed(key, trial)
                raise
            finally:
                if trial:
                    trial.on_trial = False
            self._succeed(key, trial)
            return outcome

        return handle

    def open(self, plugin: str) -> list[dict[str, Any]]:
        return [
            {"kind": kind, "name": name, "tenant": tenant, "fault": record.last_fault}
            for (kind, name, tenant), record in self._records.items()
            if record.plugin == plugin and record.open_until is not None
        ]

    def forget(self, plugin: str) -> None:
        """A new version of a plugin gets a clean record, which its predecessor's calls do not touch."""
        self._versions[plugin] += 1
        self._records = {key: record for key, record in self._records.items() if record.plugin != plugin}

    def _admit(self, call: Call, record: _Record | None) -> _Record | None:
        """Returns the record if this call is its trial."""
        if record is None or record.open_until is None:
            return None
        wait = record.open_until - time.monotonic()
        if wait <= 0 and not record.on_trial:
            record.on_trial = True
            return record
        raise CallError(
            "circuit_open",
            f"{call.target.name} is paused after {record.faults} faults in a row. "
            f"The last: {record.last_fault}",
            retryable=True,
            retry_after=wait if wait > 0 else None,
            suggestion="Try again later, or use another tool.",
        )

    def _count(self, key: Key, call: Call, fault: str, incident: object, trial: bool) -> None:
        record = self._records.setdefault(key, _Record(call.target.plugin))
        if len(self._records) > MAX_RECORDS:
            del self._records[next(iter(self._records))]
        # Once it is open, calls that were already running have no say.
        if not trial and (record.open_until is not None or (incident and incident in record.incidents)):
            return
        if incident:
            record.incidents.append(incident)
        record.faults += 1
        record.last_fault = fault[:MAX_QUOTED]
        if record.faults >= (settings := call.target.breaker).failures:
            record.open_until = time.monotonic() + settings.cooldown
            log.warning("the breaker of %s %s is open for tenant %s, after %s", *key, fault.partition(":")[0])

    def _succeed(self, key: Key, trial: _Record | None) -> None:
        if (record := self._records.get(key)) and (trial or record.open_until is None):
            del self._records[key]
            if trial:
                log.info("the breaker of %s %s is closed for tenant %s", *key)


def _fault(call: Call, error: BaseException) -> str:
    """What the plugin did wrong, if this error shows that it did."""
    if isinstance(error, CallError):
        broke_contract = error.code == "invalid_response" and error.source == "bridge"
        return str(error) if error.code == "internal" or broke_contract or error.incident else ""
    if call.expired and call.sent and not call.shortened and not call.queued:
        return f"deadline_exceeded: it did not finish within {call.target.timeout:g} s."
    return ""
