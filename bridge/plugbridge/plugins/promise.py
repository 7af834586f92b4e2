"""Holds a plugin from a package to that package's manifest."""

import msgspec
from msgspec.structs import replace

from plugbridge.config import PluginConfig
from plugbridge.core.manifest import Manifest
from plugbridge.packages.offer import held
from plugbridge.packages.reading import read_package


class Promise:
    """It changes nothing for a plugin that has no package."""

    def __init__(self, config: PluginConfig) -> None:
        self._package = read_package(config.unpacked.folder) if config.unpacked else None
        self._latest: tuple[Manifest, Manifest] | None = None

    @property
    def settings_schema_json(self) -> str | None:
        """Empty if it takes no settings, and None if only the running plugin can tell."""
        if self._package is None:
            return None
        return msgspec.json.encode(self._package.settings).decode() if self._package.settings else ""

    def kept(self, manifest: Manifest) -> Manifest:
        """It gives the very same object for as long as it is given the same one."""
        if self._package is None:
            return manifest
        if not (self._latest and self._latest[0] is manifest):
            within = held(manifest, self._package.catalog)
            self._latest = manifest, replace(within, settings_schema_json=self.settings_schema_json)
        return self._latest[1]
