"""Bounds the memory of answers that their clients have not read yet.

An answer that exists is always kept and counted. Once its user's share is full, their further work waits
for them to read, and is refused if they do not.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar

from plugbridge.core.errors import CallError
from plugbridge.core.shares import Hold, Shares, User

# A user with less than this unread never waits, whatever others hold and however large the next answer is.
ALWAYS_ALLOWED = 64 * 1024
# How long work waits for room. Many clients give up on a call after a minute.
ROOM_WAIT = 30.0


class Unread(Shares):
    """The bytes of the answers that are unread, or are being read from the store."""

    def __init__(self, cap: Callable[[], int]) -> None:
        super().__init__(cap)
        self._waiting: dict[User, dict[asyncio.Future[None], tuple[Hold, int]]] = {}
        """Each user's, in the order of their arrival."""
        self._will_admit = False

    def has_room(self, user: User, more: int) -> bool:
        return self._by_user.get(user, 0) < ALWAYS_ALLOWED or super().has_room(user, more)

    def add(self, user: User, amount: int) -> None:
        super().add(user, amount)
        if amount < 0:
            self._admit_soon()

    async def wait(self, hold: Hold, size: int, timeout: float = ROOM_WAIT) -> None:
        """Returns when `hold` has `size` bytes. Raises CallError."""
        hold.set(0)
        if self.has_room(hold.user, size):
            hold.set(size)
            return
        admitted = asyncio.get_running_loop().create_future()
        waiting = self._waiting.setdefault(hold.user, {})
        waiting[admitted] = hold, size
        try:
            async with asyncio.timeout(min(timeout, ROOM_WAIT)):
                await admitted
        except TimeoutError:
            raise _too_much_unread() from None
        finally:
            del waiting[admitted]
            if not waiting:
                del self._waiting[hold.user]
            self._admit_soon()  # Smaller answers may have waited behind this one.

    def _admit_soon(self) -> None:
        """Not at once: an answer gives back its reservation just before it is counted at its real size."""
        if self._waiting and not self._will_admit:
            self._will_admit = True
            asyncio.get_running_loop().call_soon(self._admit_all)

    def _admit_all(self) -> None:
        """One user may wait for the room that another held, in their tenant's share or in the cap."""
        self._will_admit = False
        for user in self._waiting:
            self._admit(user)

    def _admit(self, user: User) -> None:
        for admitted, (hold, size) in self._waiting[user].items():
            if admitted.done():
                continue
            if not self.has_room(user, size):
                return
            hold.set(size)
            admitted.set_result(None)


class Answering:
    """Within this `with` block, `reserve` and `is_full` apply to this user's next answer."""

    def __init__(self, unread: Unread, user: User) -> None:
        self.unread = unread
        self.user = user
        self.reserved: Hold | None = None
        self.has_ended = False
        """A background call inherits the context of the request that began it, and outlasts that request."""

    def __enter__(self) -> None:
        self._token = _answering.set(self)

    def __exit__(self, *exception: object) -> None:
        _answering.reset(self._token)
        self.has_ended = True
        if self.reserved:
            self.reserved.set(0)


_answering: ContextVar[Answering | None] = ContextVar("answering", default=None)


async def reserve(size: int) -> None:
    """Waits for room for an answer whose size is known before it is made. Raises CallError."""
    answering = _answering.get()
    if answering and not answering.has_ended:
        answering.reserved = answering.reserved or Hold(answering.unread, answering.user)
        await answering.unread.wait(answering.reserved, size)


def is_full() -> bool:
    """Whether `reserve` would wait, however small the answer."""
    answering = _answering.get()
    if answering is None or answering.has_ended:
        return False
    return not answering.unread.has_room(answering.user, 0)


def _too_much_unread() -> CallError:
    return CallError(
        "overloaded",
        "Too many of your answers are unread (http.in_flight_size).",
        retryable=True,
        suggestion="Read the earlier answers, or close their connections, and try again.",
    )
