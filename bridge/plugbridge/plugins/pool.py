"""Hands each call to the least busy replica that has room for it."""

import asyncio
import itertools
from collections.abc import Callable

from plugbridge.config import Limits
from plugbridge.core.call import Call
from plugbridge.core.errors import CallError
from plugbridge.core.outcome import Outcome
from plugbridge.plugins import shares
from plugbridge.plugins.queue import Evicted, FairQueue
from plugbridge.plugins.replica import Replica

# The MCP adapter keeps an older server's request waiting while a person answers. Its state then begins with
# this and its process id. Any other plugin's state holds all that it needs, so any replica can take it.
PARKED = "plugbridge-parked:"


class Pools:
    """The pools of all the running versions of one plugin, oldest first. They share its places."""

    def __init__(self, has_other_users: Callable[[Call], bool]) -> None:
        self.has_other_users = has_other_users
        self.members: list[Pool] = []
        self.replicas: list[Replica] = []
        """All that may be running work, including those that take no more calls."""

    def dispatch(self) -> None:
        for pool in self.members:
            pool.dispatch()


class Pool:
    def __init__(self, plugin: str, limits: Limits, restart_wait: float, pools: Pools) -> None:
        """When the last replica goes, calls wait `restart_wait` seconds for another."""
        self.replicas: list[Replica] = []
        self._pools = pools
        self._queues = {
            in_background: FairQueue[Replica | None](limits, self._may_start)
            for in_background in (True, False)
        }
        """Background calls wait apart, since they can take only some of the places."""
        self._plugin = plugin
        self._restart_wait = restart_wait
        self._waiting: asyncio.TimerHandle | None = None
        self._turns = itertools.count(1)
        self._asking: set[Replica] = set()
        """The replicas whose latest call is parked."""

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def needs_replica(self) -> bool:
        """Whether a call waits only because no replica can take it."""
        return any(queue.peek() for queue in self._queues.values())

    def add(self, replica: Replica) -> None:
        self.replicas.append(replica)
        self._pools.replicas.append(replica)
        replica.connection.cancellations.on_stopped = self._pools.dispatch
        self.give_up()
        self.dispatch()

    def remove(self, replica: Replica) -> None:
        """It gets no more calls, but its work counts until it is forgotten."""
        self.replicas.remove(replica)
        self._asking.discard(replica)
        if not self.replicas:
            self._waiting = asyncio.get_running_loop().call_later(self._restart_wait, self.give_up)

    def forget(self, replica: Replica) -> None:
        """For one that has closed."""
        if replica in self._pools.replicas:
            self._pools.replicas.remove(replica)
            self._pools.dispatch()

    def give_up(self) -> None:
        """Ends the wait for a replica. If there is still none, calls fail from now on."""
        if self._waiting:
            self._waiting.cancel()
            self._waiting = None
        if not self.replicas:
            for queue in self._queues.values():
                queue.end_all(None)

    async def acquire(self, call: Call, size: int) -> Replica | None:
        """A replica, to be released afterwards, or None if the plugin is down."""
        if not self.replicas and not self._waiting:
            return None
        # A parked request already has its place, and the calls that fill the replica may be waiting for it.
        if replica := self._holder(call):
            return self._take(replica, call)
        in_background = bool(call.target.background)
        if (replica := self._least_busy(in_background)) and self._may_start(call):
            return self._take(replica, call)
        call.state.queued = True
        queue = self._queues[in_background]
        ticket = queue.join(call, size)
        try:
            granted = await ticket.turn
        except BaseException:
            queue.leave(ticket)
            turn = ticket.turn
            # The call was cancelled just as its turn came.
            if turn.done() and not turn.cancelled() and isinstance(unused := turn.result(), Replica):
                self.release(unused, call)
            raise
        if isinstance(granted, Evicted):
            message = f"Plugin {self._plugin} has too many calls waiting (limits.{granted.limit})."
            raise CallError(
                "overloaded",
                message,
                retryable=True,
                may_have_run=call.state.sent,  # This may be its second attempt.
                suggestion="Try again shortly.",
            )
        return granted

    def answered(self, replica: Replica, outcome: Outcome) -> None:
        if outcome.questions and outcome.questions.state.startswith(PARKED) and replica in self.replicas:
            self._asking.add(replica)

    def release(self, replica: Replica, call: Call) -> None:
        replica.release(call)
        self._pools.dispatch()

    def dispatch(self) -> None:
        while self._start_next():
            pass

    def _start_next(self) -> bool:
        """The two queues take turns, so that neither starves the other."""
        for in_background, queue in self._queues.items():
            if queue and (replica := self._least_busy(in_background)) and (ticket := queue.next()):
                ticket.turn.set_result(self._take(replica, ticket.call))
                self._queues[in_background] = self._queues.pop(in_background)
                return True
        return False

    def _may_start(self, call: Call) -> bool:
        in_background = bool(call.target.background)
        old = [each for each in self._pools.replicas if each not in self.replicas]
        if not shares.plugin_has_room(self.replicas, old, in_background):
            return False
        if not self._pools.has_other_users(call):
            return True
        return shares.is_within_share(
            (call.caller.tenant, call.caller.user), self.replicas, old, in_background
        )

    def _holder(self, call: Call) -> Replica | None:
        if call.resume:
            for replica in self.replicas:
                if replica.process and call.resume.state.startswith(f"{PARKED}{replica.process.pid}:"):
                    return replica
        return None

    def _take(self, replica: Replica, call: Call) -> Replica:
        self._asking.discard(replica)
        replica.take(call)
        replica.last_turn = next(self._turns)
        return replica

    def _least_busy(self, in_background: bool) -> Replica | None:
        """In a tie, one with no parked request, and then the one that has waited longest for a call."""
        free = [each for each in self.replicas if each.responsive and each.load < each.capacity]
        if in_background:
            free = [each for each in free if each.has_room_for_background]
        return min(free, key=lambda each: (each.load, each in self._asking, each.last_turn), default=None)
