"""The two kinds of plugin that a package becomes when it is opened.

Templates are filled when they are read, since settings get their types only after `for_instance`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Self

from msgspec.structs import replace

from plugbridge.config.kinds.mcp import McpPlugin
from plugbridge.config.kinds.with_settings import PluginWithSettings
from plugbridge.config.placeholders import Owner
from plugbridge.config.plugin_settings import SettingsTable
from plugbridge.config.unpacked import Unpacked
from plugbridge.packages.filling import filled_command, with_filled_env


class PackagedPlugin(PluginWithSettings, frozen=True, kw_only=True):
    """It serves the contract, and works in its package's folder."""

    searches_path: ClassVar[bool] = True

    origin: Unpacked
    command: tuple[str, ...]
    python: Path | None
    instance: Path | None = None
    """Its instance's folder, once it has one."""

    @property
    def unpacked(self) -> Unpacked:
        return with_filled_env(self.origin, self.instance, self.settings)

    @property
    def launch_command(self) -> tuple[str, ...]:
        return filled_command(self.command, self.origin, self.instance, self.settings)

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
        return replace(super().for_instance(owner, folder, is_one_of_many, credentials), instance=folder)


class PackagedServer(McpPlugin, frozen=True, kw_only=True):
    """An MCP server, whose settings go into its command and its variables."""

    origin: Unpacked
    settings: SettingsTable
    instance: Path | None = None
    """Its instance's folder, once it has one."""

    @property
    def unpacked(self) -> Unpacked:
        return with_filled_env(self.origin, self.instance, self.settings)

    @property
    def launch_command(self) -> tuple[str, ...]:
        return filled_command(super().launch_command, self.origin, self.instance, self.settings)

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
        return replace(super().for_instance(owner, folder, is_one_of_many, credentials), instance=folder)
