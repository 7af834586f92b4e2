"""What every kind of installer is given, and what it gives back."""

import asyncio
import os
import re
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from plugbridge.config.package_caches import package_paths
from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.config.sandbox import SandboxConfig
from plugbridge.plugins.runners import NOT_INSTALLED, StartFailed
from plugbridge.plugins.runners.environment import first_on_path
from plugbridge.plugins.runners.sandbox.runtime import program_files
from plugbridge.plugins.runners.surroundings import Surroundings


class Installed(NamedTuple):
    command: tuple[str, ...]
    environment: dict[str, str]
    runs_on: str
    """The program or interpreter whose installation it needs. No installer had a say in it."""
    files: Sequence[Path] = ()
    """What else it needs to read in order to run."""
    own_files: Sequence[Path] = ()
    """What was installed for it. No other plugin's sandbox sees these."""


class Request(NamedTuple):
    plugin: str
    config: LaunchedPlugin
    environment: dict[str, str]
    """The plugin's. An installer gets only what it picks out with `variables`."""
    users_variables: Collection[str]
    """Those that hold one user's credential."""
    surroundings: Surroundings
    cleanup: AsyncExitStack
    """It is closed when the plugin's process has ended."""

    @property
    def sandbox(self) -> SandboxConfig:
        return self.config.confinement or SandboxConfig()

    def variables(self, pattern: re.Pattern[str]) -> dict[str, str]:
        """The bridge's and the plugin's, of those that say where packages come from."""
        for name in filter(pattern.fullmatch, self.users_variables):
            raise StartFailed(
                NOT_INSTALLED,
                f": {name} holds one user's credential, but all users share what is installed for a sandbox; "
                "give it a value of the operator's",
            )
        everything = os.environ | self.environment
        return {name: value for name, value in everything.items() if pattern.fullmatch(name)}

    def environment_with(self, programs: Path, without: re.Pattern[str]) -> dict[str, str]:
        """The plugin's, with a folder first on its PATH, and less what was meant for its installer."""
        kept = {name: value for name, value in self.environment.items() if not without.fullmatch(name)}
        return first_on_path(programs, kept)

    async def files_of(self, *programs: object) -> list[Path]:
        """All that they need in order to run."""
        found = [await asyncio.to_thread(program_files, str(each), self.environment) for each in programs]
        return [file for files in found for file in files]

    def is_writable(self, path: Path) -> bool:
        """By any sandbox. uv's and npm's own settings are hidden from them all."""
        # By its own name. A link to one of them could be a plugin's.
        if ".." not in path.parts and any(map(path.is_relative_to, package_paths())):
            return False
        folders = [each.resolve() for each in self.surroundings.writable]
        places = path.resolve(), *(each.resolve() for each in path.parents)
        return any(place.is_relative_to(folder) for place in places for folder in folders)

    def check_trusted(self, path: Path) -> None:
        """For a file that chooses hosts or paths for the installer, which a plugin must not get to choose."""
        if path not in self.config.files() and self.is_writable(path):  # Those are read-only everywhere.
            raise StartFailed(
                NOT_INSTALLED,
                f": {path} decides what its installer may reach, but a sandbox can write there; "
                "move it, or grant less in sandbox.write",
            )


def unsupported(problem: str) -> StartFailed:
    return StartFailed("cannot be installed for a sandbox", f": {problem}")
