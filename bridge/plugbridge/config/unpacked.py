"""What the rest of the bridge knows of the package that a plugin runs from."""

from pathlib import Path

from msgspec import Struct


class Unpacked(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    sha256: str
    folder: Path
    env: dict[str, str] = {}
    """A stranger wrote these, so only the plugin's process gets them, and the bridge acts on none."""
