"""The packages on this machine, each unpacked in a folder that is named by its hash."""

import hashlib
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from plugbridge.config.package_caches import own_cache
from plugbridge.packages.format import BadPackage, Package
from plugbridge.packages.reading import read_package


def folder_of(sha256: str) -> Path:
    """It exists only once the whole package is there. Raises OSError."""
    return own_cache() / "packages" / sha256


class Staged(NamedTuple):
    """A package that has been checked and unpacked, and is not yet in the store."""

    package: Package
    sha256: str
    folder: Path

    def keep(self) -> None:
        """Another process may have been first. Raises BadPackage."""
        if not folder_of(self.sha256).exists():
            self.folder.rename(folder_of(self.sha256))


@contextmanager
def staged(source: str, sha256: str = "") -> Iterator[Staged]:
    """`source` is from `package_source`. Only what is kept stays. It blocks, and raises BadPackage."""
    found = hashlib.sha256(Path(source).read_bytes()).hexdigest()
    if sha256 and found != sha256:
        raise BadPackage(f"has the hash {found}, and not {sha256}")
    parent = folder_of(found).parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as draft, zipfile.ZipFile(source) as archive:
        folder = Path(draft, "files")
        for each in archive.infolist():
            Path(archive.extract(each, folder)).chmod(0o755)
        yield Staged(read_package(folder), found, folder)


def fetch(source: str, sha256: str) -> Path:
    """It needs neither the source nor a writable store if the package is there. Raises BadPackage."""
    if not folder_of(sha256).exists():
        with staged(source, sha256) as new:
            new.keep()
    return folder_of(sha256)
