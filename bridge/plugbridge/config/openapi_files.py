"""The files that an OpenAPI document refers to, for --watch and for its adapter's sandbox.

The bridge never parses a document, which may be large and a stranger's. It looks only for references to what
the adapter would agree to read, so a sandbox shows those files and not the rest of their folder.
"""

import json
import os
import re
import stat
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

# Each is a mount in a sandbox, and bubblewrap takes 9,000 arguments.
MAX_FILES = 2000
# The adapter's own limit.
MAX_BYTES = 64 * 1024 * 1024

_ENDINGS = ".json", ".yaml", ".yml"
# A path has at most 4,096 bytes.
_REFERENCE = re.compile(r"""\$ref["']?\s*:\s*(?:[>|]-?\s+)?["']?([^\s"'#][^"'#\r\n,}]{0,4096})""")


def files_of(document: Path) -> list[Path]:
    """The document first. One that does not exist yet is listed too."""
    real = Path(os.path.realpath(document))
    folder = real.parent
    queue, seen = [real], {real}
    for file in queue:
        for name in _names_in(file):
            path = Path(os.path.normpath(file.parent / name))
            if path not in seen and len(queue) < MAX_FILES:
                seen.add(path)
                if _may_be_read(Path(os.path.realpath(path)), folder):
                    queue.append(path)
    return [document, *queue[1:]]


def _may_be_read(path: Path, folder: Path) -> bool:
    return (
        path.is_relative_to(folder)
        and path.suffix.lower() in _ENDINGS
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not os.path.isdir(path)  # noqa: PTH112 (Path's raises on a name that is too long)
    )


def _names_in(file: Path) -> tuple[str, ...]:
    try:
        status = file.stat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES:
            return _scanned(file, status.st_mtime_ns, status.st_size)
    except OSError:
        pass  # The adapter says what is wrong with it.
    return ()


# --watch asks several times a second.
@lru_cache(maxsize=4 * MAX_FILES)
def _scanned(file: Path, _modified: int, _size: int) -> tuple[str, ...]:
    data = file.read_bytes()
    found = _REFERENCE.findall(data.decode(json.detect_encoding(data), errors="replace"))
    names = dict.fromkeys(unquote(each.strip()).replace("\\", "/") for each in found)
    paths = (name for name in names if "\0" not in name and "://" not in name)
    return tuple(name for name in paths if name.lower().endswith(_ENDINGS))[:MAX_FILES]
