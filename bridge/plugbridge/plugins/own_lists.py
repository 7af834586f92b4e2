"""Each user's own list from a server that lists nothing without a credential. It outlasts their instance."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

import msgspec

from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CallError
from plugbridge.core.manifest import Manifest
from plugbridge.core.shares import User
from plugbridge.credentials.vault import Vault
from plugbridge.plugins.stored_manifests import StoredManifest
from plugbridge.telemetry.log import log

# Each has its compiled schemas in the catalog. Past this many, the oldest is read again when it is needed.
MAX_IN_MEMORY = 256


class OwnLists:
    def __init__(
        self,
        plugin: str,
        names: Collection[str],
        vault: Vault,
        shared: StoredManifest,
        on_evicted: Callable[[User], None],
    ) -> None:
        """`names` are those of the credentials that the plugin needs."""
        self.in_memory: dict[User, Manifest] = {}
        """The latest to be used is last."""
        self._plugin = plugin
        self._names = names
        self._vault = vault
        self._shared = shared
        self._on_evicted = on_evicted
        self._unsaved: dict[User, Manifest] = {}
        self._saving: asyncio.Task[None] | None = None

    def remember(self, user: User, manifest: Manifest) -> None:
        self.in_memory.pop(user, None)
        self.in_memory[user] = manifest
        if len(self.in_memory) > MAX_IN_MEMORY:
            oldest = next(iter(self.in_memory))
            del self.in_memory[oldest]
            self._on_evicted(oldest)

    def forget(self, user: User) -> None:
        self.in_memory.pop(user, None)
        self._unsaved.pop(user, None)

    async def load(self, user: User) -> Manifest | None:
        """Raises CallError."""
        if self._saving and not self._saving.done() and user in self.in_memory:
            return self.in_memory[user]  # The store may be behind.
        return await self._vault.manifests.load(user, self._plugin, self._shared.digest_for)

    def save(self, user: User, manifest: Manifest) -> None:
        """It goes on in the background. Of a server's quick changes, only the last is written."""
        self._unsaved[user] = manifest
        if self._saving is None or self._saving.done():
            self._saving = spawn(self._save_all(), f"storing users' lists of plugin {self._plugin}")

    async def saved(self) -> None:
        if self._saving:
            await asyncio.wait([self._saving])

    async def _save_all(self) -> None:
        while self._unsaved:
            user = next(iter(self._unsaved))
            with suppress(CallError):  # The server is then asked again.
                await self._save(user, self._unsaved.pop(user))

    async def _save(self, user: User, manifest: Manifest) -> None:
        store, message = self._vault.manifests, "a user's list of plugin %s is not stored, since %s"
        if manifest.is_empty:
            await store.remove(user, self._plugin)
        elif self._shared.quotes_a_secret(manifest, msgspec.json.encode(manifest).decode()):
            log.warning(message, self._plugin, "it quotes one of the plugin's secrets")
            await store.remove(user, self._plugin)
        elif not await store.save(user, self._plugin, self._shared.digest_for, manifest):
            log.warning(message, self._plugin, "there is no room")
        elif not await self._vault.has_all(user, self._names):
            await store.remove(user, self._plugin)  # They removed one while it was on its way.
