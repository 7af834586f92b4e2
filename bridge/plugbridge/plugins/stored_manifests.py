"""Keeps a plugin's manifest in the state, so that it can be listed without being started.

It is only a cache. If the store fails or forgets, the plugin is started and asked.
"""

import asyncio
import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec

from plugbridge.config import PluginConfig
from plugbridge.config.files import plugin_files, stamps_of
from plugbridge.core.capabilities import Features
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CallError
from plugbridge.core.manifest import Manifest
from plugbridge.core.secrets import without_secrets_of
from plugbridge.plugins.settings.conversion import converted
from plugbridge.plugins.settings.secrets import PASSWORD, secret_values, without_secret_values
from plugbridge.schemas import SchemaError
from plugbridge.schemas.settings import settings_schema
from plugbridge.state.manifests import ManifestTable
from plugbridge.state.records import Records, Room
from plugbridge.telemetry.log import log

# Each start renews it. A plugin that nobody calls is asked again after this long.
KEEP = 30 * 86_400.0
# Room for hundreds of large manifests, of which one plugin may have a quarter.
MAX_BYTES = 256 * 2**20


class _Settings(NamedTuple):
    """All that decides how the plugin runs, as JSON."""

    text: str
    """Less the secrets that its schema marks."""
    to_search: str
    """With those, under a name by which the filter knows them."""


class StoredManifest:
    def __init__(
        self, records: Records, id: str, config: PluginConfig, sources: Sequence[Path], is_shared: bool
    ) -> None:
        """`is_shared` keeps what many users see apart from what a lone user's own instance listed."""
        self._table = ManifestTable(records, "manifest")
        self._id = id
        self._config = config
        self._name = id, list(map(str, sources)), is_shared
        self._saving: asyncio.Task[None] | None = None

    async def load(self, features: Features | None) -> Manifest | None:
        """The one that was listed for a client with these features; with None, the latest."""
        with suppress(CallError, SchemaError):
            return await self._table.load(self._record_id(features), self.digest_for)
        return None

    def digest_for(self, manifest: Manifest) -> str:
        return self._digest(self._settings(manifest))

    def quotes_a_secret(self, manifest: Manifest, text: str) -> bool:
        return without_secrets_of(self._settings(manifest).to_search, text) != text

    def save(self, manifest: Manifest) -> None:
        """It goes on in the background."""
        self._saving = spawn(self._save(manifest, self._saving), f"storing the manifest of plugin {self._id}")

    async def saved(self) -> None:
        if self._saving:
            await asyncio.wait([self._saving])

    async def _save(self, manifest: Manifest, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        body, digest = msgspec.json.encode(manifest), self.digest_for(manifest)
        room = Room(len(body), self._id, MAX_BYTES // 4, MAX_BYTES)
        problem = ""
        if self.quotes_a_secret(manifest, body.decode()):
            problem = "it quotes one of the plugin's secrets"
        try:
            for id in {self._record_id(None), self._record_id(manifest.listed_for)}:
                if problem:
                    await self._table.remove(id)
                elif await self._table.put(id, body, digest, KEEP, room):
                    problem = "there is no room"
        except CallError as error:
            problem = error.message
        if problem:
            message = "plugin %s will start with the bridge, since its manifest is not stored: %s"
            log.warning(message, self._id, problem)

    def _record_id(self, features: Features | None) -> str:
        return _sha256(json.dumps([self._name, None if features is None else sorted(features)]))

    def _settings(self, manifest: Manifest) -> _Settings:
        launch, table = self._config.launch, self._config.given_settings
        passed = {name: os.environ.get(name) for name in launch.pass_env} if launch else {}
        keys = {key: value for key, value in self._config.run_settings().items() if key != "settings"}
        secrets = []
        if table and table.environment:
            # With no schema, any of them may be a secret.
            schema = settings_schema(manifest.settings_schema_json or '{"writeOnly": true}')
            table = converted(table, schema)
            keys["settings"], secrets = without_secret_values(table, schema), secret_values(table, schema)
        # Not msgspec's encoder, which refuses a variable or a path that is not UTF-8.
        plain = msgspec.to_builtins([keys, passed], enc_hook=str)
        return _Settings(json.dumps(plain), json.dumps([plain, *({PASSWORD: each} for each in secrets)]))

    def _digest(self, settings: _Settings) -> str:
        without_secrets = without_secrets_of(settings.to_search, settings.text)
        return _sha256(json.dumps([_own_version(), self._stamps, without_secrets]))

    @cached_property
    def _stamps(self) -> list[tuple[int, int] | None]:
        launch = self._config.launch
        files = sorted({*plugin_files(self._config), *(launch.code_files() if launch else ())})
        # Not the inode, which differs between copies of one image.
        return [stamp and stamp[:2] for stamp in stamps_of(files).values()]


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _own_version() -> str:
    return version("plugbridge")
