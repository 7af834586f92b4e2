"""The calls that wait for a plugin: bounded, and fair between tenants."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Generic, TypeVar

from plugbridge.config import Limits
from plugbridge.errors import CallError

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Ticket(Generic[T]):
    tenant: str
    size: int
    turn: asyncio.Future[T]


class FairQueue(Generic[T]):
    """Tenants take turns. When it is full, the tenant that holds the most gives up its newest call."""

    def __init__(self, plugin: str, limits: Limits) -> None:
        self._plugin = plugin
        self._limits = limits
        # Dictionaries keep their order and remove from the middle in constant time.
        self._lines: dict[str, dict[Ticket[T], None]] = {}
        self._sizes: Counter[str] = Counter()
        self._count = 0
        self._size = 0

    def __len__(self) -> int:
        return self._count

    def join(self, tenant: str, size: int) -> Ticket[T]:
        """A ticket that does not fit, now or later, gets `overloaded` in place of its turn."""
        ticket = Ticket[T](tenant, size, asyncio.get_running_loop().create_future())
        self._lines.setdefault(tenant, {})[ticket] = None
        self._sizes[tenant] += size
        self._count += 1
        self._size += size
        while self._count > self._limits.queue_calls:
            self._evict(
                max(self._lines, key=lambda each: (len(self._lines[each]), each == tenant)), "queue_calls"
            )
        while self._size > self._limits.queue_size:
            self._evict(max(self._lines, key=lambda each: (self._sizes[each], each == tenant)), "queue_size")
        return ticket

    def leave(self, ticket: Ticket[T]) -> None:
        line = self._lines.get(ticket.tenant, {})
        if ticket not in line:
            return
        del line[ticket]
        self._sizes[ticket.tenant] -= ticket.size
        self._count -= 1
        self._size -= ticket.size
        if not line:
            del self._lines[ticket.tenant], self._sizes[ticket.tenant]

    def next(self) -> Ticket[T] | None:
        """Takes out the oldest waiting ticket of the tenant whose turn it is."""
        while self._lines:
            tenant = next(iter(self._lines))
            line = self._lines[tenant] = self._lines.pop(tenant)
            ticket = next(iter(line))
            self.leave(ticket)
            if not ticket.turn.done():
                return ticket
        return None

    def _evict(self, tenant: str, limit: str) -> None:
        ticket = next(reversed(self._lines[tenant]))
        self.leave(ticket)
        if not ticket.turn.done():
            message = f"Plugin {self._plugin} has too many calls waiting (limits.{limit})."
            ticket.turn.set_exception(
                CallError("overloaded", message, retryable=True, suggestion="Try again shortly.")
            )
