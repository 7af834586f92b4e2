"""The replicas of a plugin that serve one owner, with their queue and their health."""

import asyncio
import ipaddress
import math
import socket
import time
from collections.abc import Callable
from typing import Any

from plugbridge.core.concurrency import keep_running, spawn
from plugbridge.core.manifest import Manifest
from plugbridge.plugins.pool import Places, Pool
from plugbridge.plugins.replica import Blueprint, Replica
from plugbridge.plugins.supervisor import Supervisor
from plugbridge.telemetry.log import log

# A tool that always ignores Cancel must not keep the bridge busy starting processes.
REPLACE_INTERVAL = 60.0


class Instance:
    def __init__(self, blueprint: Blueprint, places: Places, on_manifest: Callable[[Manifest], None]) -> None:
        """Nothing runs until `start`."""
        self.blueprint = blueprint
        self.pool = Pool(blueprint, places, lambda: self.problem)
        self.settled = asyncio.Event()
        """Set once a replica is ready, or the first attempt at each has failed."""
        self._places = places
        self._on_manifest = on_manifest
        self._supervisors: dict[object, Supervisor] = {}
        self._leaving: dict[asyncio.Task[None], Supervisor] = {}
        self._problem = "is still starting"
        self._stopping = False
        self._replaced_at = -math.inf
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        id, config = self.blueprint.id, self.blueprint.config
        if config.addresses:
            self._task = keep_running(self._follow_addresses, f"looking up the addresses of plugin {id}")
        else:
            self._supervisors = {number: Supervisor(self) for number in range(config.replica_count)}

    @property
    def problem(self) -> str:
        """Why it is not serving, to follow its name in a sentence; empty while it serves."""
        if self._stopping:
            return "is stopping"
        if self.pool.replicas:
            return ""
        return next((supervisor.problem for supervisor in self._supervisors.values()), self._problem)

    @property
    def diagnosis(self) -> str:
        """The problem, with what the plugin itself said about it. It is for the operator alone."""
        quoted = next((supervisor.quoted for supervisor in self._supervisors.values()), "")
        return self.problem and self.problem + quoted

    @property
    def is_restarting(self) -> bool:
        return any(supervisor.state == "restarting" for supervisor in self._supervisors.values())

    def status(self) -> dict[str, Any]:
        states = [supervisor.state for supervisor in self._supervisors.values()] or [
            "down" if self.settled.is_set() else "starting"
        ]
        return {
            "state": "degraded" if "ready" in states and len(set(states)) > 1 else states[0],
            "problem": self.problem or None,
            "restarts": sum(supervisor.restarts for supervisor in self._supervisors.values()),
            "in_flight": sum(replica.load for replica in self._places.replicas),
            "queued": sum(pool.queued for pool in self._places.waiting),
            "replicas": self.replica_rows(),
        }

    def replica_rows(self, role: str = "") -> list[dict[str, Any]]:
        rows = [row for each in self._supervisors.values() for row in each.status(role)]
        return rows + [row for each in self._leaving.values() for row in each.status("draining")]

    async def stop(self) -> None:
        """Cuts off whatever still runs."""
        self._stopping = True
        self.settled.set()
        if self._task:
            self._task.cancel()
        await asyncio.gather(
            *(supervisor.stop() for supervisor in (*self._supervisors.values(), *self._leaving.values()))
        )

    def admit(self, replica: Replica) -> None:
        published: Manifest | None = None

        def on_change() -> None:
            nonlocal published
            self._places.dispatch()
            # Replicas may differ during a roll-out. The latest to change wins, so the catalog does not flap.
            if replica.manifest is not published:
                self._on_manifest(replica.manifest)
                published = replica.manifest

        replica.on_change = on_change
        self.pool.add(replica)
        on_change()
        self.attempted()

    def attempted(self) -> None:
        """An attempt to start a replica has ended, well or not."""
        if self.pool.replicas or all(supervisor.tried for supervisor in self._supervisors.values()):
            self.settled.set()

    def may_replace_stuck(self) -> bool:
        if time.monotonic() < self._replaced_at + REPLACE_INTERVAL:
            return False
        self._replaced_at = time.monotonic()
        return True

    async def _follow_addresses(self) -> None:
        """A name that stops resolving keeps its replicas."""
        addresses = self.blueprint.config.addresses
        resolved: dict[str, list[str]] = {}
        while True:
            for address in addresses:
                try:
                    resolved[address] = await _resolve(address)
                except OSError as error:
                    if (problem := f"has no replica at {address}: {error}") != self._problem:
                        log.error("plugin %s %s", self.blueprint.id, problem)
                    self._problem = problem
            self._keep({each: name for name, found in resolved.items() for each in found})
            self.attempted()
            if not any(map(_is_name, addresses)):
                return
            await asyncio.sleep(self.blueprint.config.probe_interval)

    def _keep(self, wanted: dict[str, str]) -> None:
        for address, name in wanted.items():
            if address not in self._supervisors:
                self._supervisors[address] = Supervisor(self, address, name)
        # While none of the new addresses serves, the old ones are better than nothing.
        if any(self._supervisors[address].replica for address in wanted):
            for gone in self._supervisors.keys() - wanted.keys():
                supervisor = self._supervisors.pop(gone)
                task = spawn(supervisor.stop(drain=True), f"leaving a replica of plugin {self.blueprint.id}")
                self._leaving[task] = supervisor
                task.add_done_callback(self._leaving.pop)


def _is_name(address: str) -> bool:
    """`localhost` is none: its two addresses are one replica."""
    host = address.rpartition(":")[0].strip("[]")
    if address.startswith("unix:") or host.lower() == "localhost":
        return False
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return True
    return False


async def _resolve(address: str) -> list[str]:
    """Only IPv4 if the name has any, as both families would list each replica twice. Raises OSError."""
    if not _is_name(address):
        return [address]
    host, _, port = address.rpartition(":")
    try:
        found = await asyncio.to_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    except UnicodeError as error:  # Such as an empty label.
        raise OSError(str(error)) from None
    hosts = {str(each[4][0]) for each in found if each[0] == socket.AF_INET}
    return [f"{host}:{port}" for host in sorted(hosts or {f"[{each[4][0]}]" for each in found})]
