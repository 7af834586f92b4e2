"""What the rest of the bridge knows of the package that a plugin runs from."""

from pathlib import Path

from msgspec import Struct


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


class Unpacked(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    sha256: str
    folder: Path
    env: dict[str, str] = {}
    """A stranger wrote these, so only the plugin's process gets them, and the bridge acts on none."""
    python: PythonNeeds | None = None
