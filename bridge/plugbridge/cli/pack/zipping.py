"""Writes a folder as a zip whose bytes depend only on the files' names, contents and execute bits."""

import hashlib
import os
import secrets
import stat
import zipfile
from collections.abc import Iterable
from pathlib import Path

from plugbridge.packages import store

_EARLIEST = 1980, 1, 1, 0, 0, 0
_UNIX = 3


def write_zip(folder: Path, names: Iterable[str], file: Path) -> str:
    """Returns its hash. It takes the file's place only once `add` would accept it. Raises BadPackage."""
    draft = file.with_name(f".plugbridge-pack-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as stream:
            with zipfile.ZipFile(stream, "w") as archive:
                for name in sorted(names):
                    archive.writestr(_entry(name, folder / name), (folder / name).read_bytes())
            stream.flush()
            os.fsync(stream.fileno())
        sha256 = hash_of(draft)
        with store.staged(str(draft), sha256):
            draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    return sha256


def hash_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _entry(name: str, file: Path) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, _EARLIEST)
    entry.create_system = _UNIX
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry.external_attr = (stat.S_IFREG | (0o755 if file.stat().st_mode & stat.S_IXUSR else 0o644)) << 16
    return entry
