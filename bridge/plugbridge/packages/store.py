"""The packages on this machine, each unpacked in a folder that is named by its hash."""

import errno
import hashlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from plugbridge.config.package_caches import own_cache
from plugbridge.packages.download import chunks_of
from plugbridge.packages.drafts import draft
from plugbridge.packages.format import BadPackage, Package
from plugbridge.packages.progress import Progress, on_stderr

# How often a fetch looks whether another one, of the same package, has ended.
POLL_INTERVAL = 0.1
# Syncs that wait together share one flush of the disk, and a package may have tens of thousands of files.
SYNCS_AT_ONCE = 32

_NEVER = threading.Event()


def folder_of(sha256: str) -> Path:
    """It exists only once the whole package is there. Raises OSError."""
    return _root() / sha256


def has(sha256: str) -> bool:
    try:
        return folder_of(sha256).exists()
    except OSError:
        return False  # A fetch says what is wrong.


class Staged(NamedTuple):
    """A package that has been checked and unpacked, and is not yet in the store."""

    package: Package
    sha256: str
    folder: Path

    def keep(self) -> None:
        """Another process may have been first. Raises BadPackage."""
        with _storing():
            try:
                self.folder.rename(folder_of(self.sha256))
            except OSError:
                if not has(self.sha256):
                    raise
            _sync(_root())


@contextmanager
def staged(source: str, sha256: str = "") -> Iterator[Staged]:
    """`source` is from `package_source`. Only what is kept stays. It blocks, and raises BadPackage."""
    with ExitStack() as stack:
        with _storing():
            # Its name is not the hash, or a bridge's fetch would wait while a person thinks.
            folder = stack.enter_context(draft(_root(), os.urandom(8).hex(), lambda: None))
            new = _unpacked(source, sha256, folder, on_stderr, _NEVER)
        yield new


def fetch(source: str, sha256: str, progress: Progress = on_stderr, stop: threading.Event = _NEVER) -> Path:
    """It needs neither the source nor a writable store if the package is there. Raises BadPackage.

    Fetches of one package take turns, so only the first downloads it. Another thread may set `stop`.
    """
    if not has(sha256):
        with _storing(), draft(_root(), sha256, lambda: _check(stop, POLL_INTERVAL)) as folder:
            if not has(sha256):
                _unpacked(source, sha256, folder, progress, stop).keep()
    return folder_of(sha256)


def _root() -> Path:
    return own_cache() / "packages"


def _unpacked(source: str, sha256: str, folder: Path, progress: Progress, stop: threading.Event) -> Staged:
    """Even a local file is copied, so that the bytes that are unpacked are those that were hashed."""
    from plugbridge.packages.archive import unpack
    from plugbridge.packages.reading import read_package

    copy, files, digest = folder / "package.zip", folder / "files", hashlib.sha256()
    with copy.open("xb") as file, closing(chunks_of(source, progress)) as chunks:
        for chunk in chunks:
            _check(stop)
            digest.update(chunk)
            file.write(chunk)
    found = digest.hexdigest()
    if sha256 and found != sha256.lower():
        raise BadPackage(
            f"has the hash {found}, and not {sha256}; it has changed, or is not the file that was meant"
        )
    unpack(copy, files)
    copy.unlink()
    package = read_package(files)
    _sync_tree(files, stop)
    return Staged(package, found, files)


def _sync_tree(folder: Path, stop: threading.Event) -> None:
    """A folder in the store is never checked again, so its name must not reach the disk before its files."""
    paths = [folder]
    for parent, folders, files in os.walk(folder):
        paths += [path for name in folders + files if not (path := Path(parent, name)).is_symlink()]
    with ThreadPoolExecutor(SYNCS_AT_ONCE) as pool:
        for start in range(0, len(paths), SYNCS_AT_ONCE):
            _check(stop)
            list(pool.map(_sync, paths[start : start + SYNCS_AT_ONCE]))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems sync no folder.
            raise
    finally:
        os.close(descriptor)


def _check(stop: threading.Event, seconds: float = 0) -> None:
    if stop.wait(seconds):
        raise BadPackage("is no longer wanted")


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        try:
            place = f" in {_root()}"
        except OSError:
            place = ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "free some space there" if is_full else "run `plugbridge fetch` as a user who may write there"
        raise BadPackage(
            f"cannot be stored{place}: {error.strerror}; {fix}, or set XDG_CACHE_HOME to another folder"
        ) from None
