"""What the rest of the bridge knows of the package that a plugin runs from."""

import os
from pathlib import Path

from msgspec import Struct

LOCK_NAME = "plugbridge-requirements.txt"


class PythonNeeds(Struct, frozen=True, kw_only=True):
    """Where a package that runs on Python says what it depends on. The paths are within it."""

    versions: str = ""
    locked_script: Path | None = None
    """One that `plugbridge pack` has packed, with its lock beside it."""
    script: Path | None = None
    project: Path | None = None
    extras: tuple[str, ...] = ()
    additions: tuple[str, ...] = ()
    """These four are what a `uv run` command names."""

    def are_stated(self) -> bool:
        """If not, the bridge's Python will do, and a start need not import what plans an installation."""
        if self.locked_script and self.locked_script.with_name(LOCK_NAME).exists():
            return True
        script = self.locked_script or self.script
        return bool(self.versions or self.project or self.additions or _has_block(script))

    def are_unpinned(self) -> bool:
        """For `uv run`. A script's own list takes the place of the project's, and of its lock."""
        if self.additions or _has_block(self.script):
            return True
        return self.project is not None and not (self.project / "uv.lock").exists()


def _has_block(script: Path | None) -> bool:
    # Path's method raises for a name that is too long.
    return script is not None and os.path.isfile(script) and b"# /// script" in script.read_bytes()  # noqa: PTH113


class Unpacked(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    sha256: str
    folder: Path
    env: dict[str, str] = {}
    """A stranger wrote these, so only the plugin's process gets them, and the bridge acts on none."""
    python: PythonNeeds | None = None
