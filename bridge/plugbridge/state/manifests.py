"""Plugins' manifests in the state. Each is good only under the settings with which it was listed."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from plugbridge.core.manifest import Manifest
from plugbridge.state.records import FORMAT, Full, Records, Room, Table

# Gives a digest of all that decides how the plugin runs. The manifest says which settings are secrets, and so
# no part of it.
SettingsDigest = Callable[[Manifest], str]


class _Record(msgspec.Struct):
    """Its body is the manifest, as JSON."""

    format: int
    settings: str
    size: int


class ManifestTable:
    """Each method raises CallError if the store cannot be used."""

    def __init__(self, records: Records, kind: str) -> None:
        self._table = Table(records, kind, _Record)

    async def load(self, id: str, digest: SettingsDigest) -> Manifest | None:
        """None too if it was listed under other settings."""
        with suppress(msgspec.DecodeError):
            if found := await self._table.get(id):
                body = await self._table.read_body(id, 0, found.record.size)
                manifest = msgspec.json.decode(body or b"", type=Manifest)
                return manifest if found.record.settings == digest(manifest) else None
        return None

    async def put(self, id: str, body: bytes, digest: str, seconds: float, room: Room) -> Full | None:
        """`body` is the manifest, as JSON. An earlier one is removed even if there is no room for this."""
        await self.remove(id)
        return await self._table.add(id, _Record(FORMAT, digest, len(body)), seconds, room, body)

    async def remove(self, id: str) -> None:
        await self._table.remove(id)
