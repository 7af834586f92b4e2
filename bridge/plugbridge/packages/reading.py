"""Reads the manifest of an unpacked package, and refuses one that could not be run as it says."""

import functools
from pathlib import Path

from plugbridge.packages.format import FILE_NAME, BadPackage, Package, decode

# More than the packages of one configuration, and still a bound across upgrades.
MAX_REMEMBERED = 256


@functools.lru_cache(MAX_REMEMBERED)
def read_package(folder: Path) -> Package:
    """A folder's files never change, so the answer is remembered. Raises BadPackage."""
    try:
        return decode((folder / FILE_NAME).read_bytes())
    except FileNotFoundError:
        raise BadPackage(f"has no {FILE_NAME} at its root, so it is not a package") from None
