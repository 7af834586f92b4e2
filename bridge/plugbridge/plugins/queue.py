"""The calls that wait for a plugin: bounded, and fair between tenants and between the users of each."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from plugbridge.config import Limits
from plugbridge.core.call import Call
from plugbridge.plugins.replica import Replica


@dataclass(frozen=True, slots=True)
class Evicted:
    """What a ticket gets in place of its turn when the queue is full.

    It is no exception, because one that a future held would keep the refused request alive in a cycle.
    """

    limit: str
    """The key in [limits] that was reached."""


@dataclass(eq=False, slots=True)
class Ticket:
    call: Call
    tenant: str
    user: str
    size: int
    turn: asyncio.Future[Replica | Evicted | None]
    """None if the plugin is down."""


class FairQueue:
    """Tenants take turns, and so do the users of one tenant.

    When it is full, the heaviest user of the heaviest tenant gives up their newest call.
    """

    def __init__(self, limits: Limits, may_start: Callable[[Call], bool]) -> None:
        """A user is passed over while `may_start` is false of their oldest call."""
        self._may_start = may_start
        self._limits = limits
        self._line: dict[str, dict[str, dict[Ticket, None]]] = {}
        """By tenant and user. A dictionary keeps its order, and removes from the middle quickly."""
        self._calls = Counter[tuple[str, ...]]()
        self._bytes = Counter[tuple[str, ...]]()
        """What is held by everyone, by a tenant and by a user: under (), (tenant,) and (tenant, user)."""

    def __len__(self) -> int:
        return self._calls[()]

    def join(self, call: Call, size: int) -> Ticket:
        """A ticket that does not fit, now or later, is Evicted."""
        turn = asyncio.get_running_loop().create_future()
        ticket = Ticket(call, call.caller.tenant, call.caller.user, size, turn)
        self._line.setdefault(ticket.tenant, {}).setdefault(ticket.user, {})[ticket] = None
        self._count(ticket, 1)
        while self._calls[()] > self._limits.queue_calls:
            self._evict(ticket, self._calls, "queue_calls")
        while self._bytes[()] > self._limits.queue_size:
            self._evict(ticket, self._bytes, "queue_size")
        return ticket

    def leave(self, ticket: Ticket) -> None:
        users = self._line.get(ticket.tenant, {})
        if ticket not in users.get(ticket.user, ()):
            return
        del users[ticket.user][ticket]
        self._count(ticket, -1)
        if not users[ticket.user]:
            del users[ticket.user]
        if not users:
            del self._line[ticket.tenant]

    def peek(self) -> Ticket | None:
        """The oldest ticket of the first user in line who may start a call."""
        for users in self._line.values():
            for tickets in users.values():
                if self._may_start((oldest := next(iter(tickets))).call):
                    return oldest
        return None

    def next(self) -> Ticket | None:
        """Takes out the ticket whose turn it is. Its user and its tenant go to the back of the line."""
        while ticket := self.peek():
            users = self._line[ticket.tenant] = self._line.pop(ticket.tenant)
            users[ticket.user] = users.pop(ticket.user)
            self.leave(ticket)
            if not ticket.turn.done():
                return ticket
        return None

    def end_all(self) -> None:
        """Tells every ticket that the plugin is down, whether it may start or not."""
        for tickets in [tickets for users in self._line.values() for tickets in users.values()]:
            for ticket in list(tickets):
                self._end(ticket, None)

    def _count(self, ticket: Ticket, sign: int) -> None:
        for key in ((), (ticket.tenant,), (ticket.tenant, ticket.user)):
            self._calls[key] += sign
            self._bytes[key] += sign * ticket.size
            if not self._calls[key]:
                del self._calls[key], self._bytes[key]

    def _evict(self, newcomer: Ticket, held: Counter[tuple[str, ...]], limit: str) -> None:
        """In a tie, the newcomer loses."""
        tenant = max(self._line, key=lambda name: (held[name,], name == newcomer.tenant))
        user = max(self._line[tenant], key=lambda name: (held[tenant, name], name == newcomer.user))
        self._end(next(reversed(self._line[tenant][user])), Evicted(limit))

    def _end(self, ticket: Ticket, result: Evicted | None) -> None:
        self.leave(ticket)
        if not ticket.turn.done():
            ticket.turn.set_result(result)
