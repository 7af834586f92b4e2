"""The two kinds of plugin that a package becomes when it is opened."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Self

from msgspec.structs import replace

from plugbridge.config.kinds.mcp import McpPlugin
from plugbridge.config.kinds.with_settings import PluginWithSettings
from plugbridge.config.placeholders import Owner
from plugbridge.config.plugin_settings import SettingsTable
from plugbridge.config.server_folder import anchored_command
from plugbridge.config.unpacked import Unpacked
from plugbridge.packages import templates
from plugbridge.packages.reading import read_package


class PackagedPlugin(PluginWithSettings, frozen=True, kw_only=True):
    """It serves the contract, and works in its package's folder."""

    searches_path: ClassVar[bool] = True

    origin: Unpacked
    command: tuple[str, ...]
    python: Path | None

    @property
    def unpacked(self) -> Unpacked:
        return self.origin

    @property
    def launch_command(self) -> tuple[str, ...]:
        return (sys.executable, str(self.python)) if self.python else self.command

    @property
    def script(self) -> Path | None:
        return self.python

    @property
    def own_files(self) -> list[Path]:
        return [self.origin.folder]

    def code_files(self) -> list[Path]:
        return []

    def for_instance(
        self, owner: Owner, folder: Path, is_one_of_many: bool, credentials: Mapping[str, str]
    ) -> Self:
        command, origin = _filled(self.command, self.origin, folder, self.settings)
        plugin = super().for_instance(owner, folder, is_one_of_many, credentials)
        return replace(plugin, command=command, origin=origin)


class PackagedServer(McpPlugin, frozen=True, kw_only=True):
    """An MCP server, whose settings go into its command and its variables."""

    origin: Unpacked
    settings: SettingsTable

    @property
    def unpacked(self) -> Unpacked:
        return self.origin

    @property
    def given_settings(self) -> SettingsTable:
        return self.settings

    def with_settings(self, settings: SettingsTable) -> Self:
        return replace(self, settings=settings)

    @property
    def own_files(self) -> list[Path]:
        return [self.origin.folder]

    def code_files(self) -> list[Path]:
        return []

    def start_hint(self, exit_code: int | None) -> str:
        return ""

    def for_instance(
        self, owner: Owner, folder: Path, is_one_of_many: bool, credentials: Mapping[str, str]
    ) -> Self:
        words = anchored_command(self.launch_command, self.origin.folder)
        command, origin = _filled(words, self.origin, folder, self.settings)
        plugin = super().for_instance(owner, folder, is_one_of_many, credentials)
        return replace(plugin, mcp=command, origin=origin)


def _filled(
    command: tuple[str, ...], origin: Unpacked, instance: Path, settings: SettingsTable
) -> tuple[tuple[str, ...], Unpacked]:
    declared = (read_package(origin.folder).settings or {}).get("properties", {})
    defaults = {name: each["default"] for name, each in declared.items() if "default" in each}
    values = templates.values_for(origin.folder, instance, defaults | settings.values)
    env = templates.fill_variables(origin.env, values)
    return templates.fill_words(command, values), replace(origin, env=env)
