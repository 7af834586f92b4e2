"""A bounded table that users share, in which one user cannot push out the entries of another."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

from plugbridge.core.shares import User

K = TypeVar("K")
V = TypeVar("V")


class FairTable(Generic[K, V]):
    """When it is full, a user who holds more than an equal share loses their oldest entry."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._users: dict[User, OrderedDict[K, V]] = {}

    def __iter__(self) -> Iterator[tuple[User, K, V]]:
        return ((user, key, value) for user, own in self._users.items() for key, value in own.items())

    def get(self, user: User, key: K) -> V | None:
        own = self._users.get(user)
        return own.get(key) if own else None

    def put(self, user: User, key: K, value: V) -> None:
        """The entry becomes the user's newest."""
        self.discard(user, key)
        self._users.setdefault(user, OrderedDict())[key] = value
        self._size += 1
        if self._size > self._limit:
            loser = self._over_share(user)
            self.discard(loser, next(iter(self._users[loser])))

    def discard(self, user: User, key: K) -> None:
        own = self._users.get(user)
        if own and key in own:
            del own[key]
            self._size -= 1
            if not own:
                del self._users[user]

    def _over_share(self, newcomer: User) -> User:
        """The newcomer is tried first, so that a flood does not search all users for each entry."""
        if len(self._users[newcomer]) > max(self._limit // len(self._users), 1):
            return newcomer
        return max(self._users, key=lambda user: len(self._users[user]))
