"""A cap that users share, of which no user and no tenant can take all."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
# A tenant, and a user in it.
User = tuple[str, str]


class Shares:
    """Counts what each user holds. A user's share is half of the cap, and a tenant's is three quarters.

    Some things must be counted even past a share, such as the answer of a call that has already run.
    That excess counts against its holder alone.
    """

    def __init__(self, cap: Callable[[], int]) -> None:
        """`cap` is asked each time, since a reload may change it."""
        self._read_cap = cap
        self._cap = self._for_user = self._for_tenant = 0
        self._by_user: dict[User, int] = {}
        self._by_tenant: dict[str, int] = {}
        self._total = 0

    def held_by(self, user: User) -> int:
        return self._by_user.get(user, 0)

    def has_room(self, user: User, more: int) -> bool:
        self._follow_cap()
        return (
            self.held_by(user) + more <= self._for_user
            and self._by_tenant.get(user[0], 0) + more <= self._for_tenant
            and self._total + more <= self._cap
        )

    def add(self, user: User, amount: int) -> None:
        """It never refuses. A negative amount gives room back."""
        counted = _add(self._by_user, user, amount, self._for_user)
        self._total += _add(self._by_tenant, user[0], counted, self._for_tenant)

    def _follow_cap(self) -> None:
        cap = self._read_cap()
        if cap == self._cap:
            return
        self._cap, self._for_user, self._for_tenant = cap, cap // 2, cap * 3 // 4
        held = self._by_user
        self._by_user, self._by_tenant, self._total = {}, {}, 0
        for user, amount in held.items():
            self.add(user, amount)


def _add(counts: dict[Key, int], key: Key, amount: int, share: int) -> int:
    """Returns how much of the change lies within the share."""
    before = counts.pop(key, 0)
    after = before + amount
    if after:
        counts[key] = after
    return min(after, share) - min(before, share)


class Hold:
    """What one request, stream or connection holds of its user's share. A `with` block gives it back."""

    def __init__(self, shares: Shares, user: User) -> None:
        self.user = user
        self.amount = 0
        self._shares = shares

    def fits(self, amount: int) -> bool:
        """Whether there is room to hold this much, in place of what it holds now."""
        return amount <= self.amount or self._shares.has_room(self.user, amount - self.amount)

    def set(self, amount: int) -> None:
        """It never refuses."""
        if amount != self.amount:
            more, self.amount = amount - self.amount, amount
            self._shares.add(self.user, more)

    def take(self, amount: int) -> bool:
        """Holds this much if it fits, and returns whether it did."""
        fits = self.fits(amount)
        if fits:
            self.set(amount)
        return fits

    def __enter__(self) -> "Hold":
        return self

    def __exit__(self, *exception: object) -> None:
        self.set(0)
