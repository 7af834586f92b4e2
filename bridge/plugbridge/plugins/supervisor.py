"""Keeps one replica running: starts it, watches it, and starts another when it is lost or stuck."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from plugbridge.core.concurrency import keep_running, spawn
from plugbridge.plugins import health
from plugbridge.plugins.replica import Replica
from plugbridge.plugins.runners import Refusal, StartFailed
from plugbridge.plugins.settings import NEEDS_SETTINGS, PROBLEM, NeedsSettings
from plugbridge.telemetry.log import log

if TYPE_CHECKING:
    from plugbridge.plugins.instance import Instance

# A replica that lived this long, or finished a call, is restarted at once. Any other has failed.
STABLE_AFTER = 10.0
# The wait after a failure, which doubles with each one in a row.
FIRST_BACKOFF = 0.25
MAX_BACKOFF = 30.0
# Failures in a row that make a crash loop, for which calls no longer wait.
CRASH_LOOP = 3
# Trying an address costs next to nothing, so it needs no backoff.
RECONNECT_INTERVAL = 0.5
# Replaced replicas that may still be finishing calls. Each is a process, so no more are made until one ends.
MAX_DRAINING_REPLICAS = 2

_IN_SANDBOX = "; it ran in a sandbox, and may need more in sandbox.read, write or network"


class Supervisor:
    def __init__(self, instance: "Instance", address: str = "", authority: str = "") -> None:
        """With no address, the replica is the bridge's own to start."""
        self.replica: Replica | None = None
        self.problem = "is still starting"
        self.quoted = ""
        """What the plugin itself said about the problem, which only the operator may see."""
        self.last_lines: list[str] = []
        """The end of what it printed before the problem, also for the operator alone."""
        self.refusal: Refusal | None = None
        """Set if the server turned the last start away."""
        self.restarts = 0
        self.tried = False
        self._instance = instance
        self._plugin = instance.name
        self._address = address
        self._authority = authority
        self._failures = 0
        self._retiring: dict[asyncio.Task[None], Replica] = {}
        self._task = keep_running(self._run, f"the supervision of plugin {self._plugin}")

    @property
    def state(self) -> str:
        if self.replica:
            return "ready" if self.replica.responsive else "unresponsive"
        if not self.tried:
            return "starting"
        if self.problem == PROBLEM:
            return NEEDS_SETTINGS
        if self._address or self._instance.blueprint.config.obstacle:
            return "down"
        return "crash_loop" if self._failures >= CRASH_LOOP else "restarting"

    def status(self, role: str = "") -> list[dict[str, Any]]:
        """Its replica, and then the earlier ones that are still finishing calls.

        A replica that takes no new calls has its `role` in place of its state, and is left out while down.
        """
        earlier = [self._status(each, "draining") for each in self._retiring.values() if each.load]
        if role and not self.replica:
            return earlier
        return [self._status(self.replica, role or self.state), *earlier]

    def _status(self, replica: Replica | None, state: str) -> dict[str, Any]:
        return {
            "state": state,
            "address": self._address or None,
            "pid": replica.runner.process.pid if replica and replica.runner else None,
            "in_flight": replica.load if replica else 0,
            "problem": None if replica else self.problem,
        }

    async def stop(self, *, drain: bool = False) -> None:
        """With `drain`, running calls finish first. A later stop without it cuts that short."""
        if not self._task.cancelling():
            self._task.cancel()
        await asyncio.wait([self._task])
        if not drain:
            self._instance.pool.give_up()
        if self._retiring:
            for replica in () if drain else self._retiring.values():
                replica.cut_off()
            await asyncio.wait(self._retiring)

    async def _run(self) -> None:
        while True:
            try:
                if replica := await self._start():
                    await self._serve(replica)
                else:
                    self._failures += 1
            except Exception:
                self.problem, self.tried = "is restarting after a fault in the bridge", True
                self._instance.attempted()
                raise
            if self._address:
                await asyncio.sleep(RECONNECT_INTERVAL)
                continue
            if self.state in (NEEDS_SETTINGS, "down"):
                self._instance.pool.give_up()
                return  # A reload makes another version.
            if self._failures:
                await self._back_off()
            self.restarts += 1

    async def _back_off(self) -> None:
        delay = min(FIRST_BACKOFF * 2 ** min(self._failures - 1, 16), MAX_BACKOFF)
        if self.refusal:  # An earlier try would only spend the server's quota.
            delay = max(delay, min(self.refusal.wait_left, MAX_BACKOFF))
        if self._failures >= CRASH_LOOP:
            self._instance.pool.give_up()
            message = "plugin %s is in a crash loop: %d failures in a row; the next try is in %g s"
            log.error(message, self._plugin, self._failures, delay)
        await asyncio.sleep(delay)

    async def _start(self) -> Replica | None:
        replica = Replica(self._instance.blueprint, self._address, self._authority)
        try:
            await replica.start()
        except StartFailed as failure:
            if not self._instance.excuses(replica, failure):
                self._report(replica, f"{failure}{_sandbox_hint(replica, failure)}", failure.quoted)
            self.refusal = failure.refusal
            self._instance.attempted()
            await asyncio.wait([self._retire(replica)])
            return None
        except BaseException:
            self._retire(replica)
            raise
        return replica

    async def _serve(self, replica: Replica) -> None:
        since = time.monotonic()
        try:
            self._admit(replica)
            while isinstance(ending := await self._watch(replica), Replica):
                self.restarts += 1
                replaced, replica = replica, ending
                try:
                    self._admit(replica)
                finally:
                    self._retire(replaced)
            self._report(replica, ending)
        finally:
            retired = self._retire(replica)
        if replica.has_served or time.monotonic() - since >= STABLE_AFTER:
            self._failures = 0
        else:
            # A plugin that crashes only during calls is not in a crash loop. The breaker handles that case.
            self._failures = (
                min(self._failures + 1, CRASH_LOOP - 1) if replica.last_turn else self._failures + 1
            )
        if not self._address:
            # Its successor may need what it holds, such as a lock on a file.
            replica.cut_off()
            await asyncio.wait([retired])

    async def _watch(self, replica: Replica) -> str | Replica:
        """Returns why the replica was lost, or the one that has started in its place."""
        while True:
            verdict = await health.watch(replica, self._may_replace)
            if isinstance(verdict, str):
                return verdict
            log.warning("plugin %s %s; replacing it", self._plugin, verdict.value)
            # It serves until its successor does, so it is watched until then.
            watching = asyncio.create_task(health.watch(replica, lambda _: False))
            watching.add_done_callback(lambda task: None if task.cancelled() else self._withdraw(replica))
            try:
                if fresh := await self._start():
                    return fresh
                if watching.done():
                    return str(watching.result())
            finally:
                watching.cancel()

    def _may_replace(self, ailment: health.Ailment) -> bool:
        if len(self._retiring) >= MAX_DRAINING_REPLICAS:
            return False
        if ailment is health.Ailment.BLOCKED:
            # A successor lacks what the replica holds in memory, so none is started until a call needs it.
            return self._instance.pool.needs_replica
        return not self._address and self._instance.may_replace_stuck()

    def _withdraw(self, replica: Replica) -> None:
        if self.replica is replica:
            self.replica, self.problem = None, self.problem or "is restarting"
        self._instance.pool.remove(replica)

    def _admit(self, replica: Replica) -> None:
        self.replica, self.problem, self.tried = replica, "", True
        self.refusal = None
        self._instance.admit(replica)
        log.info("plugin %s is ready%s", self._plugin, f" at {self._address}" if self._address else "")

    def _retire(self, replica: Replica) -> asyncio.Task[None]:
        self._withdraw(replica)
        task = spawn(replica.retire(), f"stopping a replica of plugin {self._plugin}")
        self._retiring[task] = replica
        task.add_done_callback(self._retiring.pop)
        task.add_done_callback(lambda _: self._instance.pool.forget(replica))
        return task

    def _report(self, replica: Replica, problem: str, quoted: str = "") -> None:
        if problem == PROBLEM or self._instance.blueprint.config.obstacle:
            # Its other replicas have the same settings.
            if all(row["problem"] != problem for row in self._instance.replica_rows()):
                log.error("plugin %s %s%s", self._plugin, problem, quoted)
        # An address is tried twice a second, and would say the same each time.
        elif not self._address or not self.problem or not self.tried:
            log.error("plugin %s %s%s%s", self._plugin, problem, quoted, replica.last_output())
        self.problem, self.quoted, self.tried = problem, quoted, True
        self.last_lines = [] if problem == PROBLEM else replica.last_lines()


def _sandbox_hint(replica: Replica, failure: StartFailed) -> str:
    """No grant would mend wrong settings."""
    ran_in_one = replica.runner and replica.blueprint.config.confinement
    return _IN_SANDBOX if ran_in_one and not isinstance(failure, NeedsSettings) else ""
