"""What the store unpacks, and what it refuses."""

import errno
import io
import json
import os
import stat
import struct
import warnings
import zipfile

import pytest

from harness.packages import GREETER, manifest, sha256_of, write_package
from plugbridge.packages import archive, download, store
from plugbridge.packages.format import BadPackage

LINK = stat.S_IFLNK | 0o777


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: [each.name for each in tmp_path.glob("cache/plugbridge/packages/*")]


@pytest.fixture
def fetch(tmp_path):
    def fetch(data):
        (file := tmp_path / "package.zip").write_bytes(data)
        return store.fetch(str(file), sha256_of(file))

    return fetch


def zipped(*entries, method=zipfile.ZIP_DEFLATED):
    """Each is a name, a content and perhaps a mode. They follow those of a good package."""
    good = ("plugbridge-package.json", json.dumps(manifest())), ("plugin.py", GREETER)
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file, warnings.catch_warnings(action="ignore"):
        for name, content, *mode in (*good, *entries):
            info = zipfile.ZipInfo(name)
            info.external_attr = (mode[0] if mode else 0o644) << 16
            file.writestr(info, content, method)
    return data.getvalue()


def altered(data, offset, layout, value):
    """Changes a field in the directory's last entry."""
    struct.pack_into(layout, data := bytearray(data), data.rindex(b"PK\1\2") + offset, value)
    return bytes(data)


def test_every_file_and_folder_is_synced_before_the_package_counts_as_whole(fetch, kept, monkeypatch):
    synced = set()

    def fsync(descriptor):
        if all(name.startswith(".draft-") for name in kept()):
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    folder = fetch(zipped(("a/b/c", "text"), ("dangling", "nowhere", LINK)))
    assert synced == {each.stat().st_ino for each in (folder, *folder.rglob("*")) if not each.is_symlink()}


def test_only_the_executable_bit_is_kept_and_others_may_read_whatever_the_umask(fetch):
    before = os.umask(0o077)
    try:
        folder = fetch(zipped(("bin/run", "", 0o6700), ("bin/data", "", 0o666), ("own/", "", 0o41000)))
    finally:
        os.umask(before)
    modes = [
        stat.S_IMODE((folder / each).stat().st_mode) for each in ("", "bin", "bin/run", "bin/data", "own")
    ]
    assert modes == [0o755, 0o755, 0o555, 0o444, 0o755]


def test_links_that_stay_inside_work(fetch):
    links = ("modules/.bin/x", "../x/cli.js", LINK), ("top", "./modules/.bin", LINK), ("gone", "no", LINK)
    assert (fetch(zipped(*links, ("modules/x/cli.js", "code"))) / "top/x").read_text() == "code"


@pytest.mark.parametrize("signature", [b"s" * 1500, b"s" * 70_000, b"PK\5\6" + bytes(40)], ids=len)
def test_a_signed_bundle_opens(fetch, signature):
    block = b"MCPB_SIG_V1" + struct.pack("<I", len(signature)) + signature + b"MCPB_SIG_END"
    assert (fetch(zipped() + block) / "plugin.py").read_text() == GREETER


BAD = {
    "climbing": (zipped(("a/../../x", "")), "leaves the package's folder"),
    "absolute": (zipped(("/x", "")), "leaves the package's folder"),
    "backslash": (zipped(("..\\x", "")), "backslash"),
    "escape": (zipped(("\x1b[2J", "")), r"'\\x1b\[2J', that has a backslash or a control"),
    "nul": (zipped(("a-nul-b", "")).replace(b"a-nul-b", b"a-\0ul-b"), "control character"),
    "deep": (zipped(("a/" * 70 + "x", "")), "64 levels"),
    "long part": (zipped(("a" * 300, "")), "too long"),
    "absolute link": (zipped(("x", "/outside", LINK)), "link that leaves"),
    "climbing link": (zipped(("a/x", "../../files/plugin.py", LINK)), "link that leaves"),
    "link by link": (zipped(("a/up", "..", LINK), ("a/x", "up/..", LINK)), "could leave"),
    "through link": (zipped(("a", ".", LINK), ("a/x", "")), "both a file and a folder"),
    "loop": (zipped(("a", "b", LINK), ("b", "a", LINK)), "loop"),
    "twice": (zipped(("./plugin.py", "")), "twice"),
    "case": (zipped(("Plugin.PY", "")), "twice"),
    "unicode": (zipped(("\u00e9", ""), ("e\u0301", "")), "twice"),
    "file and folder": (zipped(("PLUGIN.py/x", "")), "both a file and a folder"),
    "no name": (zipped((".", "")), "both a file and a folder"),
    "pipe": (zipped(("x", "", stat.S_IFIFO)), "a pipe"),
    "encrypted": (altered(zipped(), 8, "<H", 1), "encrypted"),
    "lzma": (zipped(method=zipfile.ZIP_LZMA), "other than deflate"),
    "declared": (altered(zipped(), 24, "<I", 2**32 - 2), "limit of 4096 MiB"),
    "inflated": (altered(zipped(("x", bytes(10**6))), 24, "<I", 10), "damaged"),
    "offset": (zipped()[:-6] + struct.pack("<IH", 2**31, 0), "damaged"),
    "cut off": (zipped()[:-30], "damaged or cut off"),
    "page": (b"\n<!doctype html>", "is a web page"),
    "text": (b"hello", "is not a zip"),
    "empty": (b"", "is empty"),
    "no manifest": (b"PK\5\6" + bytes(18), "not a package"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_package_is_refused_and_leaves_nothing(fetch, kept, case):
    data, reason = BAD[case]
    with pytest.raises(BadPackage, match=reason):
        fetch(data)
    assert kept() == []


@pytest.mark.parametrize(
    ("module", "limit", "value", "reason"),
    [
        (archive, "MAX_ENTRIES", 2, "limit of 2 files"),
        (archive, "MAX_ENTRIES", 4, "limit of 4 files and folders"),
        (archive, "MAX_DIRECTORY_BYTES", 100, "list of entries above the limit"),
        (download, "MAX_PACKAGE_BYTES", 100, "larger than the limit"),
    ],
)
def test_each_limit_holds(fetch, kept, monkeypatch, module, limit, value, reason):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(BadPackage, match=reason):
        fetch(zipped(("a/b/c", "")))
    assert kept() == []


def test_the_hash_is_checked_before_anything_is_unpacked(tmp_path, kept):
    (file := tmp_path / "bad.zip").write_bytes(BAD["climbing"][0])
    with pytest.raises(BadPackage, match=f"has the hash {sha256_of(file)}, and not 0000"):
        store.fetch(str(file), "0" * 64)
    assert kept() == []


def test_a_source_that_is_no_file_is_refused_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, reason in ("pipe", "not a regular file"), ("", "is a folder"), ("gone", "No such file"):
        with pytest.raises(BadPackage, match=reason):
            store.fetch(str(tmp_path / name), "0" * 64)


def test_a_full_disk_is_named_and_what_was_written_is_removed(fetch, kept, monkeypatch):
    def fail(source, file):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(archive, "copyfileobj", fail)
    with pytest.raises(BadPackage, match="No space left on device; free some space"):
        fetch(zipped())
    assert kept() == []


def test_only_what_is_kept_stays_and_a_draft_in_use_is_not_swept(tmp_path, kept):
    file = write_package(tmp_path / "greeter.zip")
    with store.staged(str(file)) as first:
        with store.staged(str(file)):
            pass
        assert not store.has(first.sha256)
        store.fetch(str(file), first.sha256)
        assert (first.folder / "plugin.py").exists()
        first.keep()
    assert kept() == [sha256_of(file)]
