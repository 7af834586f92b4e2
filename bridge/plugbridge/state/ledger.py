"""The store of spending."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from plugbridge.core.target import Amount

FORMAT = 1


class Account(NamedTuple):
    period: str
    """Such as 2030-01-31T09, 2030-01-31, 2030-W05 or 2030-01."""
    tenant: str
    user: str
    """Empty for the tenant as a whole."""


class Limit(NamedTuple):
    """-1 for none."""

    tokens: int
    micros: int


@dataclass(eq=False)
class Hold:
    """An amount that counts as spent from when it is reserved, so a crash can only overcharge."""

    accounts: dict[Account, Limit]
    amount: Amount
    room: Amount
    """What each limit must still have; a limit of which this needs nothing is not looked at."""
    id: str = field(default_factory=lambda: os.urandom(16).hex())
    needs_settling: bool = False
    """Whether the store holds the amount, or may. `reserve` sets it, however that ends."""
    settled: bool = False
    """Whether the store is known to have the final amount."""


class Ledger(Protocol):
    """Each method raises CallError if the store cannot be used."""

    async def reserve(self, hold: Hold) -> Account | None:
        """Charges all the accounts, or none and gives the first that has no room."""

    async def settle(self, hold: Hold, amount: Amount) -> None:
        """Makes the charge this amount, however `reserve` ended. It is safe to repeat after a failure."""

    async def spending(self, periods: list[str] | None) -> dict[Account, Amount]:
        """In these periods, or in all."""

    async def check(self) -> None:
        """Raises ConfigError for a fault that will not end by itself, as a lock or an outage does."""
