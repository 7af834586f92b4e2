"""Unpacks a stranger's zip. Every name and declared size is judged before a file is written."""

import errno
import io
import os
import stat
import struct
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path
from shutil import copyfileobj
from typing import NamedTuple

from plugbridge.packages.format import BadPackage

MIB = 1024 * 1024
# Room for builds for several platforms, or a browser. It bounds the disk that one package takes.
MAX_UNPACKED_BYTES = 4096 * MIB
# Files, links and folders. A large node_modules has some tens of thousands.
MAX_ENTRIES = 100_000
# The zip's own list of entries is read into memory whole. This holds MAX_ENTRIES with names of 120 bytes.
MAX_DIRECTORY_BYTES = 16 * MIB
# Of a name or a link's target. With the store's own path, it must fit in the system's limit.
MAX_PATH_BYTES = 768
# Removing a folder recurses once for each level.
MAX_DEPTH = 64
# An MCPB signature is a few certificates.
MAX_SIGNATURE_BYTES = MIB
# An error quotes no more of a name.
MAX_QUOTED = 120

_SIGNATURE_START, _SIGNATURE_END = b"MCPB_SIG_V1", b"MCPB_SIG_END"
_ENCRYPTED = 0x41  # The flags of plain and of strong encryption.
# zipfile inflates the other methods with no bound on memory.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGED = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError)
# Whatever the umask, since another user may run what this one has unpacked.
# Files are read-only, so that a package with no sandbox does not change one by accident. Folders are not, so
# that the store can be deleted in the usual way.
_PLAIN, _EXECUTABLE, _FOLDER = 0o444, 0o555, 0o755

Parts = tuple[str, ...]


class _Entry(NamedTuple):
    info: zipfile.ZipInfo
    parts: Parts
    kind: int
    """S_IFREG, S_IFDIR or S_IFLNK."""


class _BoundedReads(io.FileIO):
    """zipfile takes the list of entries in one read, whose size the archive chooses."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MAX_DIRECTORY_BYTES:
            raise BadPackage(f"has a list of entries above the limit of {MAX_DIRECTORY_BYTES // MIB} MiB")
        return super().read(size)


def unpack(file: Path, folder: Path) -> None:
    """Makes `folder`. `file` is the caller's own copy, and loses its signature if it has one.

    Raises BadPackage, or OSError if the disk is at fault. The caller removes what was written by then.
    """
    try:
        with _BoundedReads(file, "r+") as data:
            _drop_signature(data)
            with zipfile.ZipFile(data) as archive:
                _write(archive, _judged(archive.infolist()), folder)
    except (*_DAMAGED, NotImplementedError) as error:
        raise BadPackage(f"is a zip that is damaged or cut off: {_quoted(str(error))}") from None
    except OSError as error:
        if error.errno == errno.EINVAL:  # From a seek to an offset that the archive gave.
            raise BadPackage("is a zip that is damaged or cut off") from None
        if error.errno == errno.ENAMETOOLONG:
            raise BadPackage("has a name that is too long for this file system") from None
        raise


def _drop_signature(data: io.FileIO) -> None:
    """zipfile looks for the zip's end only in the last 64 KiB, and could find it in the signature."""
    start = data.seek(max(0, data.seek(0, os.SEEK_END) - MAX_SIGNATURE_BYTES))
    tail = data.read()
    if tail.endswith(_SIGNATURE_END) and _SIGNATURE_START in tail:
        data.truncate(start + tail.rindex(_SIGNATURE_START))


def _judged(infos: list[zipfile.ZipInfo]) -> list[_Entry]:
    _check_count(len(infos))
    if sum(each.file_size for each in infos) > MAX_UNPACKED_BYTES:
        raise BadPackage(f"unpacks to more than the limit of {MAX_UNPACKED_BYTES // MIB} MiB")
    entries = [_Entry(each, _parts(each), _kind(each)) for each in infos]
    folders = set(map(_folded, _folders(entries)))
    files: set[str] = set()
    for entry in entries:
        if entry.kind == stat.S_IFDIR:
            continue
        name = _folded(entry.parts)
        if name in folders:
            raise _refusal(entry.info, "is both a file and a folder")
        if name in files:
            raise _refusal(entry.info, "is there twice, if case and Unicode forms are ignored")
        files.add(name)
    return entries


def _check_count(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise BadPackage(f"has more than the limit of {MAX_ENTRIES:,} files and folders")


def _parts(info: zipfile.ZipInfo) -> Parts:
    name = info.filename
    parts = _split(name)
    if name.startswith("/") or ".." in parts:
        raise _refusal(info, "leaves the package's folder")
    if "\\" in name or _has_controls(name + info.orig_filename):
        raise _refusal(info, "has a backslash or a control character in its name")
    if len(name.encode()) > MAX_PATH_BYTES or len(parts) > MAX_DEPTH:
        raise _refusal(info, f"has a name above the limit of {MAX_PATH_BYTES} bytes or {MAX_DEPTH} levels")
    return parts


def _kind(info: zipfile.ZipInfo) -> int:
    if info.flag_bits & _ENCRYPTED:
        raise _refusal(info, "is encrypted")
    if info.compress_type not in _METHODS:
        raise _refusal(info, "is compressed with a method other than deflate")
    kind = stat.S_IFMT(info.external_attr >> 16) or stat.S_IFREG
    if kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        raise _refusal(info, "is a device, a pipe or a socket")
    return stat.S_IFDIR if info.filename.endswith("/") else kind


def _folders(entries: list[_Entry]) -> set[Parts]:
    """With those that only a longer name implies, which count toward the limit too."""
    files = sum(each.kind != stat.S_IFDIR for each in entries)
    folders: set[Parts] = {()}
    for entry in entries:
        folder = entry.parts if entry.kind == stat.S_IFDIR else entry.parts[:-1]
        while folder not in folders:
            folders.add(folder)
            folder = folder[:-1]
        _check_count(files + len(folders) - 1)
    return folders


def _write(archive: zipfile.ZipFile, entries: list[_Entry], root: Path) -> None:
    for parts in sorted(_folders(entries)):
        folder = root.joinpath(*parts)
        folder.mkdir(exist_ok=True)  # The file system may ignore case.
        folder.chmod(_FOLDER)
    for entry in _of_kind(entries, stat.S_IFREG):
        # zipfile gives no more than the declared size, and then checks the CRC.
        with archive.open(entry.info) as packed, root.joinpath(*entry.parts).open("xb") as file:
            copyfileobj(packed, file)
            os.fchmod(file.fileno(), _EXECUTABLE if entry.info.external_attr >> 16 & 0o111 else _PLAIN)
    # Last, so that nothing is written through one.
    for entry in _of_kind(entries, stat.S_IFLNK):
        root.joinpath(*entry.parts).symlink_to(_target(archive, entry))
    for entry in _of_kind(entries, stat.S_IFLNK):
        try:
            root.joinpath(*entry.parts).stat()
        except OSError as error:  # One that leads to nothing is harmless, and npm leaves such links.
            if error.errno == errno.ELOOP:
                raise _refusal(entry.info, "is a link in a loop of links") from None


def _target(archive: zipfile.ZipFile, link: _Entry) -> str:
    """It may climb only at its start, through real folders. From there, other links keep it inside too."""
    if not 0 < link.info.file_size <= MAX_PATH_BYTES:
        raise _refusal(link.info, f"is a link whose target is empty or above {MAX_PATH_BYTES} bytes")
    with archive.open(link.info) as packed:
        target = packed.read(MAX_PATH_BYTES).decode()
    steps = _split(target)
    if target.startswith("/") or steps.count("..") >= len(link.parts):
        raise _refusal(link.info, "is a link that leaves the package's folder")
    if ".." in dropwhile(lambda step: step == "..", steps):
        raise _refusal(link.info, "is a link with .. after a name, so it could leave the package's folder")
    return target


def _of_kind(entries: list[_Entry], kind: int) -> Iterable[_Entry]:
    return (each for each in entries if each.kind == kind)


def _split(path: str) -> Parts:
    return tuple(part for part in path.split("/") if part not in ("", "."))


def _folded(parts: Parts) -> str:
    """As macOS compares names, so that a package has the same files everywhere."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", "/".join(parts)).casefold())


def _has_controls(text: str) -> bool:
    return not text.isprintable() and any(unicodedata.category(each) == "Cc" for each in text)


def _refusal(info: zipfile.ZipInfo, problem: str) -> BadPackage:
    return BadPackage(f"has an entry, {_quoted(info.orig_filename)}, that {problem}")


def _quoted(text: str) -> str:
    return repr(text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}...")
