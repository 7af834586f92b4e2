"""The replicas of a plugin that serve one owner, with their queue, their health and their last use."""

import asyncio
import math
import time
from typing import Any, Protocol

from plugbridge.config.placeholders import Owner
from plugbridge.core.call import Call
from plugbridge.core.concurrency import keep_running, spawn
from plugbridge.core.errors import RefusedCredential
from plugbridge.core.manifest import Manifest
from plugbridge.core.outcome import Outcome
from plugbridge.plugins.addresses import is_name, resolve
from plugbridge.plugins.connections import Lost, unavailable
from plugbridge.plugins.pool import Places, Pool
from plugbridge.plugins.replica import Blueprint, Replica
from plugbridge.plugins.runners import Refusal, StartFailed
from plugbridge.plugins.supervisor import Supervisor
from plugbridge.telemetry.log import log

# A tool that always ignores Cancel must not keep the bridge busy starting processes.
REPLACE_INTERVAL = 60.0
# The least time between two looks at whether it is idle.
MIN_IDLE_CHECK = 0.1
# The calls that wait for a person. Past this many, the later ones keep the instance anyway.
MAX_EXPECTED = 64
# With these, a shell or a launcher says that it could not run the program at all.
CANNOT_RUN = (126, 127)


class Keeper(Protocol):
    """What an instance needs of its plugin."""

    def described(self, instance: "Instance", manifest: Manifest, is_first: bool) -> None:
        """`is_first` is true for the manifest that a replica starts with."""

    def turned_away(self, instance: "Instance", problem: str) -> bool:
        """A start has failed as it might for want of a credential. Says whether that was to be expected."""

    def stopping(self, instance: "Instance") -> None:
        """It takes no more calls."""

    def idle_limit(self, instance: "Instance") -> float:
        """The seconds that it may be idle, as things stand."""


class Instance:
    def __init__(self, blueprint: Blueprint, places: Places, keeper: Keeper) -> None:
        """Nothing runs until `start`. Until then, and until it has settled, calls wait in its queue."""
        self.blueprint = blueprint
        self.owner, self.name = blueprint.owner, blueprint.name
        self.user_name: str | None = None
        """That of the caller who started it, only to be shown."""
        self.pool = Pool(blueprint, places, self._unserved)
        self.settled = asyncio.Event()
        """Set once a replica is ready, or the first attempt at each has failed."""
        self.stopped = asyncio.Future[None]()
        self.has_started = self.is_used = self.is_stopping = False
        self._places = places
        self._keeper = keeper
        self._supervisors: dict[object, Supervisor] = {}
        self._leaving: dict[asyncio.Task[None], Supervisor] = {}
        self._problem = "is still starting"
        self._replaced_at = -math.inf
        self._task: asyncio.Task[None] | None = None
        self._calls = 0
        self._used_at = time.monotonic()
        self._expected: dict[int, float] = {}
        """Until when each call may come again. A client never says that it will not answer."""
        self._idle_timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        id, config = self.blueprint.id, self.blueprint.config
        self.has_started = True
        self.blueprint.feed.followers.add(self.watch_idleness)
        if config.addresses:
            self._task = keep_running(self._follow_addresses, f"looking up the addresses of plugin {id}")
        else:
            self._supervisors = {number: Supervisor(self) for number in range(config.replica_count)}

    async def invoke(self, call: Call) -> Outcome:
        self.is_used = True
        self._calls += 1
        try:
            return await self.pool.invoke(call)
        finally:
            self._calls -= 1
            self._used_at = time.monotonic()

    async def until_ready(self, call: Call) -> None:
        """For a call that only starts it. Raises Lost if it does not serve."""
        self.is_used = call.state.queued = True
        self._calls += 1
        try:
            await self.settled.wait()
            if not self.pool.replicas:
                raise self._unserved(call)
        finally:
            self._calls -= 1
            self._used_at = time.monotonic()

    def holds(self, call: Call) -> bool:
        """Whether a request here waits for the answers that the call brings."""
        if call.resume is None or not call.caller.belongs_to(self.owner):
            return False
        return any(each.connection.holds(call.resume.state) for each in self.pool.replicas)

    def expect_again(self, call: Call, seconds: float) -> None:
        """The call waits up to that long for a person's answer or approval. 0 means that it has ended."""
        if not (seconds or self._expected):
            return
        self._used_at = time.monotonic()
        key = hash((call.caller.user, call.target.name, bytes(call.arguments.data)))
        self._expected.pop(key, None)
        if seconds:
            self._expected[key] = self._used_at + seconds
        if len(self._expected) > MAX_EXPECTED:
            del self._expected[next(iter(self._expected))]

    @property
    def idle_seconds(self) -> float | None:
        """None while it is starting, or has a call, a task, a question or an approval open."""
        now = time.monotonic()
        if self._calls or not self.settled.is_set() or any(now < each for each in self._expected.values()):
            return None
        return now - self._used_at

    def watch_idleness(self) -> None:
        """Stops it if it has been idle for too long, or else looks again when it could have been."""
        if self._idle_timer:
            self._idle_timer.cancel()
        limit, idle = self._keeper.idle_limit(self), self.idle_seconds
        if self.is_stopping or limit == math.inf:
            return
        if idle is not None and idle >= limit:
            self.stop("it is idle" if self.is_used else "")
        else:
            delay = max(limit - (idle or 0), MIN_IDLE_CHECK)
            self._idle_timer = asyncio.get_running_loop().call_later(delay, self.watch_idleness)

    @property
    def problem(self) -> str:
        """Why it is not serving, to follow its name in a sentence; empty while it serves."""
        if self.is_stopping:
            return "is stopping"
        if self.pool.replicas:
            return ""
        return next((supervisor.problem for supervisor in self._supervisors.values()), self._problem)

    @property
    def refusal(self) -> Refusal | None:
        return next((supervisor.refusal for supervisor in self._supervisors.values()), None)

    @property
    def is_turned_away(self) -> bool:
        """Whether it is down because the server did not take its user's credential."""
        return self.is_failing and bool(self.refusal and self.refusal.is_about_credentials)

    def _unserved(self, call: Call) -> Lost:
        error, config = unavailable(call, self.problem), self.blueprint.config
        if config.env_credentials and not error.suggestion and not self.is_stopping:
            names = " or ".join(config.env_credentials)
            error.suggestion = f"If this lasts, the user's credential {names} may be wrong or revoked."
        if refusal := self.refusal:
            refusal.explain(error)
            if refusal.is_about_credentials and refusal.code == "unauthenticated" and self.owner:
                error.refused = RefusedCredential(config.header_credentials, not call.state.sent)
        return error

    @property
    def diagnosis(self) -> str:
        """The problem, with what the plugin itself said about it. It is for the operator alone."""
        quoted = next((supervisor.quoted for supervisor in self._supervisors.values()), "")
        return self.problem and self.problem + quoted

    @property
    def last_lines(self) -> list[str]:
        return next((supervisor.last_lines for supervisor in self._supervisors.values()), [])

    @property
    def is_restarting(self) -> bool:
        return any(supervisor.state == "restarting" for supervisor in self._supervisors.values())

    @property
    def state(self) -> str:
        states = [supervisor.state for supervisor in self._supervisors.values()] or [
            "down" if self.settled.is_set() else "starting"
        ]
        return "degraded" if "ready" in states and len(set(states)) > 1 else states[0]

    @property
    def restarts(self) -> int:
        return sum(supervisor.restarts for supervisor in self._supervisors.values())

    @property
    def is_failing(self) -> bool:
        return self.settled.is_set() and not self.pool.replicas

    @property
    def only_describes(self) -> bool:
        """Whether it serves nobody, and was started to give the shared manifest."""
        return self.blueprint.is_one_of_many and not self.owner

    @property
    def shown_owner(self) -> Owner:
        """Empty for a plugin's only instance, which serves every caller."""
        return self.owner if self.blueprint.is_one_of_many else ()

    def status(self) -> dict[str, Any]:
        tenant, user = (*self.shown_owner, None, None)[:2]
        idle = self.idle_seconds
        return {
            "tenant": tenant,
            "user": user,
            "user_name": self.user_name if user else None,
            "state": self.state,
            "problem": self.problem or None,
            "idle_seconds": None if idle is None else round(idle),
            "restarts": self.restarts,
            "in_flight": self._places.in_flight,
            "queued": self._places.queued,
            "replicas": self.replica_rows(),
        }

    def replica_rows(self, role: str = "") -> list[dict[str, Any]]:
        rows = [row for each in self._supervisors.values() for row in each.status(role)]
        return rows + [row for each in self._leaving.values() for row in each.status("draining")]

    def stop(self, reason: str = "") -> None:
        """Cuts off whatever still runs. `stopped` says when that is done. A reason is logged."""
        if self.is_stopping:
            return
        if reason:
            log.info("plugin %s stops, since %s", self.name, reason)
        self._keeper.stopping(self)
        self.is_stopping = True
        self.blueprint.feed.followers.discard(self.watch_idleness)
        self.settled.set()
        if self._task:
            self._task.cancel()
        if self._idle_timer:
            self._idle_timer.cancel()
        stopping = spawn(self._stop_replicas(), f"stopping plugin {self.name}")
        stopping.add_done_callback(lambda _: self.stopped.set_result(None))

    async def _stop_replicas(self) -> None:
        await asyncio.gather(
            *(each.stop() for each in (*self._supervisors.values(), *self._leaving.values()))
        )
        self.pool.give_up()

    def admit(self, replica: Replica) -> None:
        published: Manifest | None = None

        def on_change() -> None:
            nonlocal published
            # Replicas may differ during a roll-out. The latest to change wins, so the catalog does not flap.
            if replica.manifest is not published and not self.is_stopping:
                self._keeper.described(self, replica.manifest, published is None)
                published = replica.manifest
            self._places.dispatch()

        replica.on_change = on_change
        self.pool.add(replica)
        on_change()
        self.attempted()

    def excuses(self, replica: Replica, failure: StartFailed) -> bool:
        """Whether a failed start shows only that the plugin wants a credential, and is no fault."""
        is_sign = bool(failure.refusal and failure.refusal.is_about_credentials)
        if replica.runner and self.blueprint.config.env_credentials:
            process = replica.runner.process
            code = process.exit_code if process.exited.done() else None
            is_sign = failure.is_answer or (code is not None and code >= 0 and code not in CANNOT_RUN)
        return is_sign and self._keeper.turned_away(self, f"{failure}{failure.quoted}{replica.last_output()}")

    def attempted(self) -> None:
        """An attempt to start a replica has ended, well or not."""
        has_tried_all = all(supervisor.tried for supervisor in self._supervisors.values())
        if not self.settled.is_set() and (self.pool.replicas or has_tried_all):
            self.settled.set()
            self._used_at = time.monotonic()
            self.pool.give_up()
        self.watch_idleness()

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
                    resolved[address] = await resolve(address)
                except OSError as error:
                    if (problem := f"has no replica at {address}: {error}") != self._problem:
                        log.error("plugin %s %s", self.blueprint.id, problem)
                    self._problem = problem
            self._keep({each: name for name, found in resolved.items() for each in found})
            self.attempted()
            if not any(map(is_name, addresses)):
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
