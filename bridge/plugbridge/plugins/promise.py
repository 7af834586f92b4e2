"""Holds a plugin from a package to that package's manifest."""

import os

import msgspec
from msgspec.structs import replace

from plugbridge.config import PluginConfig
from plugbridge.config.unpacked import Unpacked
from plugbridge.core.manifest import Manifest
from plugbridge.plugins.runners import StartFailed


class Promise:
    """That of a plugin with no package, which is held to nothing."""

    def settings_schema_json(self) -> str | None:
        """Empty if it takes no settings, and None if only the running plugin can tell."""
        return None

    async def kept(self, manifest: Manifest) -> Manifest:
        """It gives the very same object for as long as it is given the same one."""
        return manifest


class _PackagesPromise(Promise):
    def __init__(self, unpacked: Unpacked) -> None:
        # Most bridges have no package, and should start without importing these.
        from plugbridge.packages.format import BadPackage
        from plugbridge.packages.reading import read_package

        try:
            # The manifest is remembered, so reading it would not show that the files are gone.
            if not os.listdir(unpacked.folder):  # noqa: PTH208
                raise FileNotFoundError
            self._package = read_package(unpacked.folder)
        except (OSError, BadPackage):
            raise StartFailed(
                "cannot start",
                f": its package is gone from {unpacked.folder}; remove what is left of that folder, "
                "and run `plugbridge fetch`",
            ) from None
        self._latest: tuple[Manifest, Manifest] | None = None

    def settings_schema_json(self) -> str:
        return msgspec.json.encode(self._package.settings).decode() if self._package.settings else ""

    async def kept(self, manifest: Manifest) -> Manifest:
        from plugbridge.packages.offer import held

        if not (self._latest and self._latest[0] is manifest):
            within = await held(manifest, self._package.catalog)
            self._latest = manifest, replace(within, settings_schema_json=self.settings_schema_json())
        return self._latest[1]


def promise_of(config: PluginConfig) -> Promise:
    """Raises StartFailed if it has no package to run from, or something else stands in its way."""
    if config.obstacle:
        raise StartFailed(config.obstacle_for_callers, f": {config.obstacle}")
    return _PackagesPromise(config.unpacked) if config.unpacked else Promise()
