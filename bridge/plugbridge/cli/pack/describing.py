"""Starts the plugin from a copy of the package's files, and takes its manifest."""

import asyncio
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from plugbridge.catalog.plugin_catalog import LeftOut, build_plugin_catalog
from plugbridge.config import Config
from plugbridge.config.kinds.package import PackagePlugin
from plugbridge.config.plugin_settings import SettingsTable
from plugbridge.core.capabilities import ALL_FEATURES
from plugbridge.core.manifest import Manifest
from plugbridge.packages.format import FILE_NAME, Package, encode
from plugbridge.packages.opening import runnable
from plugbridge.plugins.declared import Declared
from plugbridge.plugins.replica import Blueprint, Replica
from plugbridge.plugins.runners import Runner, StartFailed
from plugbridge.plugins.settings import NeedsSettings, Review

from .errors import CannotPack

_ID = "packed"
# Most servers only look whether a credential is set, until a tool is called.
_STAND_IN = "not-a-real-credential"


class Described(NamedTuple):
    manifest: Manifest
    left_out: list[LeftOut]


class _AnySettings(Review):
    """A plugin describes itself even while it lacks settings, which only its operators may have."""

    @contextmanager
    def accepting(self, manifest: Manifest, runner: Runner | None) -> Iterator[None]:
        yield


def authors_credentials(draft: Package) -> dict[str, str]:
    """By variable, those that are set where `pack` runs."""
    return {each.variable: value for each in draft.credentials if (value := os.environ.get(each.variable))}


async def describe(draft: Package, files: Path, settings: SettingsTable) -> Described:
    """Each start has a new copy, so nothing that it writes gets packed. Raises BadPackage."""
    with tempfile.TemporaryDirectory(prefix="plugbridge-pack-") as made:
        folder, data = Path(made, "package"), Path(made, "data")
        shutil.copytree(files, folder)
        (folder / FILE_NAME).write_bytes(encode(draft))
        data.mkdir()
        env = {each.variable: _STAND_IN for each in draft.credentials} | authors_credentials(draft)
        entry = PackagePlugin(package=made, sha256="0" * 64, sandbox=False, settings=settings, env=env)
        plugin = runnable(_ID, entry, folder, ())
        config = Config(plugins={_ID: plugin})
        # An MCP server has its settings checked beforehand, since it describes none.
        review = Review(plugin) if settings.values and draft.protocol == "grpc" else _AnySettings(plugin)
        blueprint = Blueprint(_ID, plugin, config.limits, folder=lambda: data, review=review, is_held=False)
        replica = Replica(blueprint._replace(declared=Declared(ALL_FEATURES)))
        try:
            if draft.protocol == "mcp" and settings.values:
                review.check_first(_schema_json(draft))
            await replica.start()
        except NeedsSettings as failure:
            raise CannotPack(f"--set: the plugin {failure}{failure.quoted}") from None
        except StartFailed as failure:
            raise CannotPack(
                f"Started from the package's files, the plugin {failure}{failure.quoted}",
                "If it lacks a file, add that to `files`. If it needs a setting to start, use --set.",
            ) from None
        finally:
            await replica.close()
            if replica.runner:
                await asyncio.wait([replica.runner.process.exited])
    granted = replace(plugin, credentials=replica.manifest.credential_names)  # As `add` will have it.
    catalog = await build_plugin_catalog(_ID, granted, config, replica.manifest, None)
    return Described(replica.manifest, catalog.left_out)


def _schema_json(draft: Package) -> str:
    return json.dumps(draft.settings) if draft.settings else ""
