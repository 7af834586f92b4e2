"""Hands each call to the least busy replica that has room for it."""

import asyncio
import itertools

from plugbridge.calls import Call
from plugbridge.config import Limits
from plugbridge.plugin_edge.queue import FairQueue
from plugbridge.plugin_edge.replica import Replica


class Pool:
    def __init__(self, plugin: str, limits: Limits, patience: float) -> None:
        """When the last replica goes, calls wait `patience` seconds for another."""
        self.replicas: list[Replica] = []
        self.queue = FairQueue[Replica | None](plugin, limits)
        self._patience = patience
        self._waiting: asyncio.TimerHandle | None = None
        self._turns = itertools.count(1)

    def add(self, replica: Replica) -> None:
        self.replicas.append(replica)
        self.give_up()
        self.dispatch()

    def remove(self, replica: Replica) -> None:
        self.replicas.remove(replica)
        if not self.replicas:
            self._waiting = asyncio.get_running_loop().call_later(self._patience, self.give_up)

    def give_up(self) -> None:
        """Ends the wait for a replica. If there is still none, calls fail from now on."""
        if self._waiting:
            self._waiting.cancel()
            self._waiting = None
        while not self.replicas and (ticket := self.queue.next()):
            ticket.turn.set_result(None)

    async def acquire(self, call: Call, size: int) -> Replica | None:
        """A replica, to be released afterwards, or None if the plugin is down."""
        if not self.replicas and not self._waiting:
            return None
        if replica := self._least_busy():
            return self._take(replica)
        call.queued = True
        ticket = self.queue.join(call.caller.tenant, size)
        try:
            return await ticket.turn
        except BaseException:
            self.queue.leave(ticket)
            turn = ticket.turn
            # The call was cancelled just as its turn came.
            if turn.done() and not turn.cancelled() and not turn.exception() and (granted := turn.result()):
                self.release(granted)
            raise

    def release(self, replica: Replica) -> None:
        replica.in_flight.down()
        self.dispatch()

    def dispatch(self) -> None:
        while self.queue and (replica := self._least_busy()) and (ticket := self.queue.next()):
            ticket.turn.set_result(self._take(replica))

    def _take(self, replica: Replica) -> Replica:
        replica.in_flight.up()
        replica.last_turn = next(self._turns)
        return replica

    def _least_busy(self) -> Replica | None:
        free = (each for each in self.replicas if each.responsive and each.in_flight.count < each.capacity)
        return min(free, key=lambda each: (each.in_flight.count, each.last_turn), default=None)
