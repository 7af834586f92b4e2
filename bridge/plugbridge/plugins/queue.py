"""The calls that wait for a plugin: bounded, and fair between tenants and between the users of each."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from plugbridge.config import Limits
from plugbridge.core.call import Call

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Evicted:
    """What a ticket gets in place of its turn when the queue is full.

    It is no exception, because one that a future held would keep the refused request alive in a cycle.
    """

    limit: str
    """The key in [limits] that was reached."""


@dataclass(eq=False, slots=True)
class Ticket(Generic[T]):
    call: Call
    size: int
    turn: asyncio.Future[T | Evicted]

    @property
    def tenant(self) -> str:
        return self.call.caller.tenant

    @property
    def user(self) -> str:
        return self.call.caller.user


@dataclass(slots=True)
class _Share:
    """How much of the queue someone holds."""

    count: int = 0
    size: int = 0


@dataclass(slots=True)
class _User(_Share, Generic[T]):
    # Dictionaries keep their order and remove from the middle in constant time.
    tickets: dict[Ticket[T], None] = field(default_factory=dict)

    @property
    def oldest(self) -> Ticket[T]:
        return next(iter(self.tickets))


@dataclass(slots=True)
class _Tenant(_Share, Generic[T]):
    users: dict[str, _User[T]] = field(default_factory=dict)


class FairQueue(Generic[T]):
    """Tenants take turns, and so do the users of one tenant.

    When it is full, the heaviest user of the heaviest tenant gives up their newest call.
    """

    def __init__(self, limits: Limits, may_start: Callable[[Call], bool]) -> None:
        """A user is passed over while `may_start` is false of their oldest call."""
        self._may_start = may_start
        self._limits = limits
        self._tenants: dict[str, _Tenant[T]] = {}
        self._total = _Share()

    def __len__(self) -> int:
        return self._total.count

    def join(self, call: Call, size: int) -> Ticket[T]:
        """A ticket that does not fit, now or later, is Evicted."""
        ticket = Ticket[T](call, size, asyncio.get_running_loop().create_future())
        users = self._tenants.setdefault(ticket.tenant, _Tenant()).users
        users.setdefault(ticket.user, _User()).tickets[ticket] = None
        self._count(ticket, 1)
        while self._total.count > self._limits.queue_calls:
            self._evict(ticket, lambda share: share.count, "queue_calls")
        while self._total.size > self._limits.queue_size:
            self._evict(ticket, lambda share: share.size, "queue_size")
        return ticket

    def leave(self, ticket: Ticket[T]) -> None:
        tenant = self._tenants.get(ticket.tenant)
        user = tenant.users.get(ticket.user) if tenant else None
        if tenant is None or user is None or ticket not in user.tickets:
            return
        del user.tickets[ticket]
        self._count(ticket, -1)
        if not user.count:
            del tenant.users[ticket.user]
        if not tenant.count:
            del self._tenants[ticket.tenant]

    def peek(self) -> Ticket[T] | None:
        """The oldest ticket of the first user in line who may start a call."""
        for tenant in self._tenants.values():
            for user in tenant.users.values():
                if self._may_start(user.oldest.call):
                    return user.oldest
        return None

    def next(self) -> Ticket[T] | None:
        """Takes out the ticket whose turn it is. Its user and its tenant go to the back of the line."""
        while ticket := self.peek():
            _move_to_back(self._tenants, ticket.tenant)
            _move_to_back(self._tenants[ticket.tenant].users, ticket.user)
            self.leave(ticket)
            if not ticket.turn.done():
                return ticket
        return None

    def end_all(self, result: T) -> None:
        """Gives every ticket this result, whether it may start or not."""
        users = [user for tenant in self._tenants.values() for user in tenant.users.values()]
        for ticket in [ticket for user in users for ticket in user.tickets]:
            self.leave(ticket)
            if not ticket.turn.done():
                ticket.turn.set_result(result)

    def _count(self, ticket: Ticket[T], sign: int) -> None:
        tenant = self._tenants[ticket.tenant]
        for share in (self._total, tenant, tenant.users[ticket.user]):
            share.count += sign
            share.size += sign * ticket.size

    def _evict(self, newcomer: Ticket[T], weight: Callable[[_Share], int], limit: str) -> None:
        """In a tie, the newcomer loses."""
        tenants = self._tenants
        users = tenants[max(tenants, key=lambda name: (weight(tenants[name]), name == newcomer.tenant))].users
        user = users[max(users, key=lambda name: (weight(users[name]), name == newcomer.user))]
        ticket = next(reversed(user.tickets))
        self.leave(ticket)
        if not ticket.turn.done():
            ticket.turn.set_result(Evicted(limit))


def _move_to_back(members: dict[str, T], name: str) -> None:
    members[name] = members.pop(name)
