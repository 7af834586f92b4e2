"""Records that expire, as bytes. `table` gives them types."""

from typing import Literal, NamedTuple, Protocol

# A body is written and read in parts of this size, so that no one step takes long.
PART_BYTES = 256 * 1024
# The last quarter of a kind's room is reserved for owners who hold little.
RESERVED_FRACTION = 0.25
# There, an owner may hold an eighth of what is left. So dozens who take all they can still leave room.
RESERVE_SHARES = 8
# The largest whole number that Lua holds exactly.
NO_LIMIT = 2**53

Full = Literal["owner", "all"]


class Key(NamedTuple):
    kind: str
    """The records of one kind share their room."""
    id: str


class Room(NamedTuple):
    """How much a new record takes, and the most that its kind may hold. The unit is the kind's own."""

    size: int
    owner: str
    for_owner: int
    in_all: int

    @classmethod
    def unlimited(cls, size: int, owner: str) -> "Room":
        return cls(size, owner, NO_LIMIT, NO_LIMIT)

    @property
    def reserved(self) -> int:
        return int(self.in_all * RESERVED_FRACTION)

    def refusal(self, own: float, total: float) -> Full | None:
        """Whose room is too full for the record, given what its owner and all owners hold already."""
        own, left = own + self.size, self.in_all - total - self.size
        if own > self.for_owner:
            return "owner"
        if left < self.reserved and own * RESERVE_SHARES > left:
            return "all"
        return None


class Records(Protocol):
    """Each method is atomic, but for `write_body`, and raises CallError if the store cannot be used.

    A request whose answer was lost is sent again. So `swap` and `remove` may say False of a change that
    they made, though never True of another's.
    """

    async def add(self, key: Key, value: bytes, seconds: float, room: Room) -> Full | None:
        """Adds a record that lasts for `seconds`, unless it is there already; or says whose room is full."""

    async def get(self, key: Key) -> bytes | None: ...

    async def swap(self, key: Key, old: bytes, new: bytes, seconds: float) -> bool:
        """Replaces a record and its expiry, only if it still has the value `old`."""

    async def remove(self, key: Key) -> bool:
        """Whether it was there. Of two that remove it at once, only one is told so."""

    async def values(self, kind: str) -> list[bytes]: ...

    async def write_body(self, key: Key, body: bytes) -> None:
        """Gives a new record a large body, which expires with it."""

    async def read_body(self, key: Key, offset: int, length: int) -> bytes:
        """It is short at the body's end, and empty if the record has gone."""

    async def generation(self) -> str:
        """It changes when the store restarts or fails over, after which records may be as they once were.

        It is empty for a store that cannot tell.
        """
