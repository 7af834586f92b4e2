"""Where one credential comes from, for all its users."""

import math
import re
from typing import Literal, NamedTuple

from plugbridge.core.errors import CallError
from plugbridge.core.shares import User
from plugbridge.credentials.store import SealedStore, slot_of

# A shorter key could not be told from an ordinary word in a log. A longer one fits in few servers' headers.
MIN_KEY_LENGTH = 8
MAX_KEY_LENGTH = 8000

Status = Literal["connected", "expired", "missing"]


class Token(NamedTuple):
    value: str
    expires_at: float = math.inf
    """On the wall clock."""


class Source:
    """Users paste a key. oauth.py adds signing in at a provider, and a user then has one or the other.

    Each method raises CallError if the store or the provider cannot be used.
    """

    has_provider = False

    def __init__(self, name: str, store: SealedStore, purpose: str = "key") -> None:
        self._name = name
        self._store = store
        self._purpose = purpose

    async def token(self, user: User, rejected: str | None = None) -> Token | None:
        """One that is not `rejected`, nor about to expire. None if the user must connect.

        A rejected key is kept, since the service may have been at fault.
        """
        key = await self._key(user)
        return None if key is None or key == rejected else Token(key)

    async def status(self, user: User) -> Status:
        """It asks no provider."""
        return "connected" if await self._key(user) else "missing"

    async def revoke(self, user: User) -> None:
        """Tells the provider, if it offers that, that the user's grant has ended."""

    async def begin(self, user: User, browser: str, page_url: str) -> str:
        """The URL at which the user signs in. The provider sends them back to a path under `page_url`.

        `browser` is a secret that only the user's browser has. `finish` needs it again.
        """
        raise CallError("invalid_argument", "This credential is a key: paste it.")

    async def finish(self, user: User, browser: str, callback_url: str) -> None:
        raise CallError("invalid_argument", "This credential is a key: paste it.")

    async def paste(self, user: User, key: str) -> None:
        # Copying from a page often brings spaces, a line end or a mark of no width.
        key = re.sub(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff]+$", "", key[: 2 * MAX_KEY_LENGTH])
        if not MIN_KEY_LENGTH <= len(key) <= MAX_KEY_LENGTH:
            message = f"A key has {MIN_KEY_LENGTH} to {MAX_KEY_LENGTH:,} characters. Copy it again, whole."
            raise CallError("invalid_argument", message)
        if not (key.isascii() and key.isprintable()):
            raise CallError("invalid_argument", "A key is one line of ASCII. Copy it again, by itself.")
        await self._store.set(slot_of(user, self._name, self._purpose), key)

    async def _key(self, user: User) -> str | None:
        return await self._store.get(slot_of(user, self._name, self._purpose))
