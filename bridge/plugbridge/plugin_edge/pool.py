"""Hands each call to a replica that has room for it."""

from plugbridge.calls import Call
from plugbridge.config import Limits
from plugbridge.plugin_edge.queue import FairQueue
from plugbridge.plugin_edge.replica import Replica


class Pool:
    def __init__(self, plugin: str, limits: Limits) -> None:
        self.replicas: list[Replica] = []
        self._queue = FairQueue[Replica | None](plugin, limits)

    def add(self, replica: Replica) -> None:
        self.replicas.append(replica)
        self._dispatch()

    def remove(self, replica: Replica) -> None:
        self.replicas.remove(replica)
        while not self.replicas and (ticket := self._queue.next()):
            ticket.turn.set_result(None)

    async def acquire(self, call: Call, size: int) -> Replica | None:
        """A replica, to be released afterwards, or None if the plugin is down."""
        if not self.replicas:
            return None
        if replica := self._least_busy():
            replica.in_flight += 1
            return replica
        ticket = self._queue.join(call.caller.tenant, size)
        try:
            return await ticket.turn
        except BaseException:
            self._queue.leave(ticket)
            turn = ticket.turn
            # The call was cancelled just as its turn came.
            if turn.done() and not turn.cancelled() and not turn.exception() and (granted := turn.result()):
                self.release(granted)
            raise

    def release(self, replica: Replica) -> None:
        replica.in_flight -= 1
        self._dispatch()

    def _dispatch(self) -> None:
        while self._queue and (replica := self._least_busy()) and (ticket := self._queue.next()):
            replica.in_flight += 1
            ticket.turn.set_result(replica)

    def _least_busy(self) -> Replica | None:
        free = (replica for replica in self.replicas if replica.in_flight < replica.capacity)
        return min(free, key=lambda replica: replica.in_flight, default=None)
