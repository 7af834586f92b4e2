"""One version of a configured plugin, with all its replicas. A reload makes another."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from plugbridge.config import Limits, PluginConfig
from plugbridge.config.kinds.address import RemotePlugin
from plugbridge.config.kinds.mcp import McpPlugin
from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.core import unread
from plugbridge.core.call import Call
from plugbridge.core.concurrency import InFlight, keep_running, spawn
from plugbridge.core.errors import CallError, too_large
from plugbridge.core.manifest import Manifest
from plugbridge.core.outcome import Outcome
from plugbridge.plugins import resolver
from plugbridge.plugins.connections.grpc import codec
from plugbridge.plugins.connections.grpc.connection import DescribeFailed, Sign
from plugbridge.plugins.pool import Pool, Pools
from plugbridge.plugins.replica import Incident, Replica
from plugbridge.plugins.supervisor import Supervisor
from plugbridge.telemetry.log import log

# How long calls wait for a launched plugin that is restarting. Most are back well within it.
RESTART_WAIT = 5.0
# A tool that always ignores Cancel must not keep the bridge busy starting processes.
REPLACE_INTERVAL = 60.0
# How long an answer is held for the Describe that it asked for. After that, the next probe will do.
REFRESH_WAIT = 1.0
# An MCP server announces a changed list apart from the call that changed it, and that may arrive just after
# the answer. So its adapter is probed this long after a call, and no more often.
FOLLOW_UP = 0.25


class Plugin:
    def __init__(
        self,
        id: str,
        config: PluginConfig,
        limits: Limits,
        on_manifest: Callable[["Plugin"], None],
        sign: Sign,
        versions: list["Plugin"],
        pools: Pools,
    ) -> None:
        """Every running version of the plugin is given the same `versions` and `pools`."""
        self.id = id
        self.config = config
        self.limits = limits
        self.sign = sign
        self.manifest: Manifest | None = None
        self.pool = Pool(id, limits, 0 if isinstance(config, RemotePlugin) else RESTART_WAIT, pools)
        self.calls = InFlight()
        self.settled = asyncio.Event()
        """Set once a replica is ready, or the first attempt at each has failed."""
        self.retired = False
        """Whether it only finishes the calls that it has."""
        self._versions = versions
        self._pools = pools
        versions.append(self)
        pools.members.append(self.pool)
        self._on_manifest = on_manifest
        self._supervisors: dict[object, Supervisor] = {}
        self._leaving: dict[asyncio.Task[None], Supervisor] = {}
        self._problem = "is still starting"
        self._stopping = False
        self._replaced_at = -math.inf
        self._followed_up: set[Replica] = set()
        self._task: asyncio.Task[None] | None = None
        if isinstance(config, RemotePlugin):
            follow = partial(self._follow_addresses, config.addresses)
            self._task = keep_running(follow, f"looking up the addresses of plugin {id}")
        elif isinstance(config, LaunchedPlugin):
            self._supervisors = {number: Supervisor(self) for number in range(config.replicas)}

    @property
    def problem(self) -> str:
        """Why it is not serving, to follow its name in a sentence; empty while it serves."""
        if self._stopping:
            return "is stopping"
        return (
            "" if self.pool.replicas else next((s.problem for s in self._supervisors.values()), self._problem)
        )

    @property
    def diagnosis(self) -> str:
        """The problem, with what the plugin itself said about it. It is for the operator alone."""
        quoted = next((supervisor.quoted for supervisor in self._supervisors.values()), "")
        return self.problem and self.problem + quoted

    @property
    def viable(self) -> bool:
        """Whether it serves, or has served and is only restarting."""
        restarting = self.manifest and any(
            supervisor.state == "restarting" for supervisor in self._supervisors.values()
        )
        return bool(self.pool.replicas or restarting)

    @property
    def restarts(self) -> int:
        return sum(supervisor.restarts for supervisor in self._supervisors.values())

    @property
    def draining_versions(self) -> list["Plugin"]:
        return [each for each in self._versions if each.retired and each.calls.count]

    def status(self) -> dict[str, Any]:
        """It includes the plugin's other versions."""
        states = [supervisor.state for supervisor in self._supervisors.values()] or [
            "down" if self.settled.is_set() else "starting"
        ]
        replicas = self._replica_rows()
        for version in self._versions:
            if version is not self:
                replicas += version._replica_rows("draining" if version.retired else "waiting")
        return {
            "id": self.id,
            "state": "degraded" if "ready" in states and len(set(states)) > 1 else states[0],
            "problem": self.problem or None,
            "restarts": self.restarts,
            "in_flight": sum(replica.load for replica in self._pools.replicas),
            "queued": sum(pool.queued for pool in self._pools.members),
            "replicas": replicas,
        }

    def _replica_rows(self, role: str = "") -> list[dict[str, Any]]:
        rows = [row for each in self._supervisors.values() for row in each.status(role)]
        return rows + [row for each in self._leaving.values() for row in each.status("draining")]

    async def invoke(self, call: Call) -> Outcome:
        """A call whose replica was lost is repeated once, if that can do no harm."""
        try:
            return await self._attempt(call)
        except codec.Lost:
            state = call.state
            had_effect = state.streamed or state.used_llm or any(state.reported) or call.resume
            if not call.safe_to_repeat or had_effect:
                raise
        return await self._attempt(call)

    async def _attempt(self, call: Call) -> Outcome:
        attempt = codec.write_attempt(call)
        size = len(attempt.request)
        if self.manifest and size > self.manifest.max_request_bytes:
            raise too_large(
                "The request", size, self.manifest.max_request_bytes, f"what plugin {self.id} accepts"
            )
        replica = await self._acquire(call, size)
        incident, signs_of_life = replica.incident, replica.signs_of_life
        try:
            if call.confirm:
                await call.confirm()
            outcome = await replica.connection.invoke(call, attempt)
            self.pool.answered(replica, outcome)
        except CallError as error:
            if isinstance(error, codec.Lost):
                # Nothing tells which call brought a replica down, so it counts only against a lone user.
                incident.users |= replica.users
                error.incident = incident if call.state.sent and len(incident.users) == 1 else None
                replica.suspect()
            else:
                await self._refresh(replica)
            raise
        except (asyncio.CancelledError, TimeoutError):
            is_silent = not replica.responsive or replica.signs_of_life == signs_of_life
            if is_silent and len(replica.users) > 1:
                # Another user's call may have blocked the process, so this one has only waited.
                call.state.queued = True
            raise
        finally:
            self.pool.release(replica, call)
        if isinstance(self.config, McpPlugin) and replica not in self._followed_up:
            self._followed_up.add(replica)
            asyncio.get_running_loop().call_later(FOLLOW_UP, self._follow_up, replica)
        await self._refresh(replica)
        return outcome

    async def _acquire(self, call: Call, size: int) -> Replica:
        """A call whose user has too much unread gives up its turn, and queues again when they have read."""
        is_exempt = call.judging or call.state.sent or call.target.background
        while replica := await self.pool.acquire(call, size):
            if is_exempt or not unread.is_full():
                return replica
            self.pool.release(replica, call)
            call.state.queued = True
            await unread.reserve(0)
        raise codec.unavailable(call, self.problem)

    async def stop(self) -> None:
        """Cuts off whatever still runs."""
        self._stopping = True
        self.settled.set()
        if self._task:
            self._task.cancel()
        await asyncio.gather(
            *(supervisor.stop() for supervisor in (*self._supervisors.values(), *self._leaving.values()))
        )
        if self in self._versions:
            self._versions.remove(self)
            self._pools.members.remove(self.pool)

    def probe(self) -> None:
        for replica in self.pool.replicas:
            replica.probe_soon()

    def probed(self, replica: Replica) -> None:
        if not replica.responsive:
            replica.responsive, replica.incident = True, Incident()
            self._pools.dispatch()
        # Replicas may differ during a roll-out. The latest to change wins, so the catalog does not flap.
        if replica.manifest is not replica.published:
            self.manifest = replica.manifest
            self._on_manifest(self)
            replica.published = replica.manifest

    def attempted(self) -> None:
        if self.pool.replicas or all(supervisor.tried for supervisor in self._supervisors.values()):
            self.settled.set()

    def may_replace_stuck(self) -> bool:
        if time.monotonic() < self._replaced_at + REPLACE_INTERVAL:
            return False
        self._replaced_at = time.monotonic()
        return True

    def _follow_up(self, replica: Replica) -> None:
        self._followed_up.remove(replica)
        replica.probe_soon()

    async def _refresh(self, replica: Replica) -> None:
        """Reads a changed manifest before the answer goes out, so the client can use a new tool at once."""
        if replica.connection.catalog_changed:
            with suppress(DescribeFailed):
                await replica.describe(REFRESH_WAIT)
                self.probed(replica)

    async def _follow_addresses(self, addresses: tuple[str, ...]) -> None:
        """A name that stops resolving keeps its replicas."""
        resolved: dict[str, list[str]] = {}
        while True:
            for address in addresses:
                try:
                    resolved[address] = await resolver.resolve(address)
                except OSError as error:
                    if (problem := f"has no replica at {address}: {error}") != self._problem:
                        log.error("plugin %s %s", self.id, problem)
                    self._problem = problem
            self._keep({each: name for name, found in resolved.items() for each in found})
            self.attempted()
            if not any(map(resolver.is_name, addresses)):
                return
            await asyncio.sleep(self.config.probe_interval)

    def _keep(self, wanted: dict[str, str]) -> None:
        for address, name in wanted.items():
            if address not in self._supervisors:
                self._supervisors[address] = Supervisor(self, address, name)
        # While none of the new addresses serves, the old ones are better than nothing.
        if any(self._supervisors[address].replica for address in wanted):
            for gone in self._supervisors.keys() - wanted.keys():
                supervisor = self._supervisors.pop(gone)
                task = spawn(supervisor.stop(drain=True), f"leaving a replica of plugin {self.id}")
                self._leaving[task] = supervisor
                task.add_done_callback(self._leaving.pop)
