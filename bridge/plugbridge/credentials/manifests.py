"""What a server listed for one user's credential, kept in the state until the user removes that."""

import msgspec

from plugbridge.core.manifest import Manifest
from plugbridge.core.shares import User
from plugbridge.state.manifests import ManifestTable, SettingsDigest
from plugbridge.state.records import Records, Room, id_from

# Each start of the user's instance renews it. After this long without one, the server is asked again.
KEEP = 30 * 86_400.0
# Room for thousands of users of a server with a hundred tools, and for dozens of such servers for each.
MAX_BYTES = 512 * 2**20
MAX_BYTES_PER_USER = 8 * 2**20


class UsersManifests:
    """It is only a cache. Each method raises CallError if the store cannot be used."""

    def __init__(self, records: Records) -> None:
        self._table = ManifestTable(records, "users_manifest")

    async def load(self, user: User, plugin: str, digest: SettingsDigest) -> Manifest | None:
        """None too if it was listed under other settings."""
        return await self._table.load(id_from(*user, plugin), digest)

    async def save(self, user: User, plugin: str, digest: SettingsDigest, manifest: Manifest) -> bool:
        """Whether there was room."""
        body = msgspec.json.encode(manifest)
        room = Room(len(body), id_from(*user), MAX_BYTES_PER_USER, MAX_BYTES)
        return await self._table.put(id_from(*user, plugin), body, digest(manifest), KEEP, room) is None

    async def remove(self, user: User, plugin: str) -> None:
        await self._table.remove(id_from(*user, plugin))
