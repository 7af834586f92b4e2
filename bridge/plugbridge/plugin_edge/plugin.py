"""One version of a configured plugin, with all its replicas. A reload makes another."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from plugbridge.calls import Call, Outcome
from plugbridge.config import Limits, PluginConfig
from plugbridge.errors import CallError, too_large
from plugbridge.log import log
from plugbridge.offers import Offer
from plugbridge.plugin_edge import resolver, statuses, wire
from plugbridge.plugin_edge.connection import DescribeFailed, Sign
from plugbridge.plugin_edge.pool import Pool
from plugbridge.plugin_edge.replica import Replica
from plugbridge.plugin_edge.slot import Slot
from plugbridge.tally import Tally
from plugbridge.tasks import keep_running, spawn

# How long calls wait for a launched plugin that is restarting. Most are back well within it.
RESTART_WAIT = 5.0
# A tool that always ignores Cancel must not keep the bridge busy starting processes.
REPLACE_INTERVAL = 60.0
# How long an answer is held for the Describe that it asked for. After that, the next probe will do.
REFRESH_WAIT = 1.0
# The bytes that InvokeStreamRequest adds around a request, at most.
ENVELOPE_BYTES = 6


class Plugin:
    def __init__(
        self, id: str, config: PluginConfig, limits: Limits, on_offer: Callable[["Plugin"], None], sign: Sign
    ) -> None:
        self.id = id
        self.config = config
        self.limits = limits
        self.sign = sign
        self.offer: Offer | None = None
        self.pool = Pool(id, limits, 0 if config.address else RESTART_WAIT)
        self.calls = Tally()
        self.settled = asyncio.Event()
        """Set once a replica is ready, or the first attempt at each has failed."""
        self._on_offer = on_offer
        self._slots: dict[object, Slot] = {}
        self._leaving: dict[asyncio.Task[None], Slot] = {}
        self._problem = "is still starting"
        self._stopping = False
        self._replaced_at = -math.inf
        self._task: asyncio.Task[None] | None = None
        if config.address:
            self._task = keep_running(self._follow_addresses, f"looking up the addresses of plugin {id}")
        else:
            self._slots = {number: Slot(self) for number in range(config.replicas)}

    @property
    def problem(self) -> str:
        """Why it is not serving, to follow its name in a sentence; empty while it serves."""
        if self._stopping:
            return "is stopping"
        return "" if self.pool.replicas else next((s.problem for s in self._slots.values()), self._problem)

    @property
    def diagnosis(self) -> str:
        """The problem, with what the plugin itself said about it. It is for the operator alone."""
        quoted = next((slot.quoted for slot in self._slots.values()), "")
        return self.problem and self.problem + quoted

    @property
    def viable(self) -> bool:
        """Whether it serves, or has served and is only restarting."""
        restarting = self.offer and any(slot.state == "restarting" for slot in self._slots.values())
        return bool(self.pool.replicas or restarting)

    @property
    def restarts(self) -> int:
        return sum(slot.restarts for slot in self._slots.values())

    def status(self) -> dict[str, Any]:
        states = [slot.state for slot in self._slots.values()] or [
            "down" if self.settled.is_set() else "starting"
        ]
        return {
            "id": self.id,
            "state": "degraded" if "ready" in states and len(set(states)) > 1 else states[0],
            "problem": self.problem or None,
            "restarts": self.restarts,
            "in_flight": sum(replica.in_flight.count for replica in self.pool.replicas),
            "queued": len(self.pool.queue),
            "replicas": [slot.status() for slot in self._slots.values()],
        }

    async def invoke(self, call: Call) -> Outcome:
        request = wire.write_request(call)
        size = request.ByteSize() + ENVELOPE_BYTES
        if self.offer and size > self.offer.max_request_bytes:
            raise too_large(
                "The request", size, self.offer.max_request_bytes, f"what plugin {self.id} accepts"
            )
        replica = await self.pool.acquire(call, size)
        if replica is None:
            raise statuses.unavailable(call, self.problem)
        incident = replica.incident
        try:
            outcome = await replica.connection.invoke(call, request)
        except CallError as error:
            if error.code == "unavailable" and error.source == "bridge":
                error.incident = incident if call.sent else None
                replica.suspect()
            else:
                await self._refresh(replica)
            raise
        finally:
            self.pool.release(replica)
        await self._refresh(replica)
        return outcome

    async def stop(self) -> None:
        """Cuts off whatever still runs."""
        self._stopping = True
        self.settled.set()
        if self._task:
            self._task.cancel()
        await asyncio.gather(*(slot.stop() for slot in (*self._slots.values(), *self._leaving.values())))

    def probe(self) -> None:
        for replica in self.pool.replicas:
            replica.probe_soon()

    def probed(self, replica: Replica) -> None:
        if not replica.responsive:
            replica.responsive, replica.incident = True, object()
            self.pool.dispatch()
        # Replicas may differ during a roll-out. The latest to change wins, so the catalog does not flap.
        if replica.offer is not replica.published:
            self.offer = replica.offer
            self._on_offer(self)
            replica.published = replica.offer

    def attempted(self) -> None:
        if self.pool.replicas or all(slot.tried for slot in self._slots.values()):
            self.settled.set()

    def may_replace(self) -> bool:
        if time.monotonic() < self._replaced_at + REPLACE_INTERVAL:
            return False
        self._replaced_at = time.monotonic()
        return True

    async def _refresh(self, replica: Replica) -> None:
        """Before the answer goes out, so that the client can use at once what the call has added."""
        if replica.connection.catalog_changed:
            with suppress(DescribeFailed):
                await replica.describe(REFRESH_WAIT)
                self.probed(replica)

    async def _follow_addresses(self) -> None:
        """A name that stops resolving keeps its replicas."""
        resolved: dict[str, list[str]] = {}
        while True:
            for address in self.config.addresses:
                try:
                    resolved[address] = await resolver.resolve(address)
                except OSError as error:
                    if (problem := f"has no replica at {address}: {error}") != self._problem:
                        log.error("plugin %s %s", self.id, problem)
                    self._problem = problem
            self._keep({each: name for name, found in resolved.items() for each in found})
            self.attempted()
            if not any(map(resolver.is_name, self.config.addresses)):
                return
            await asyncio.sleep(self.config.probe_interval)

    def _keep(self, wanted: dict[str, str]) -> None:
        for address, name in wanted.items():
            if address not in self._slots:
                self._slots[address] = Slot(self, address, name)
        # While none of the new addresses serves, the old ones are better than nothing.
        if any(self._slots[address].replica for address in wanted):
            for gone in self._slots.keys() - wanted.keys():
                slot = self._slots.pop(gone)
                task = spawn(slot.stop(drain=True), f"leaving a replica of plugin {self.id}")
                self._leaving[task] = slot
                task.add_done_callback(self._leaving.pop)
