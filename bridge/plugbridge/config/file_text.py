"""`${file:PATH}`: a file's text, such as a mounted secret. No error shows any of it."""

import os
import stat
from pathlib import Path

from .fields import UnavailableError, resolve_path

# Far more than a key or a bundle of certificates.
MAX_BYTES = 2**20


def path_of(written: str, folder: Path) -> Path:
    if not written:
        raise ValueError("${file:} names no file; write ${file:PATH}")
    return resolve_path(written, folder.absolute())


def text_of(file: Path) -> str:
    """Without the BOM and the one final line end that editors and `echo` add."""
    try:
        # A pipe would block the bridge, and a reload could not read it again.
        if not stat.S_ISREG(os.stat(file).st_mode):  # noqa: PTH116
            raise UnavailableError(
                f"{file} is not a plain file; ${{file:...}} takes no folder, pipe or device"
            )
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UnavailableError(f"there is no file {file}; create it, or correct the path") from None
    except OSError as error:
        raise UnavailableError(f"{file} cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UnavailableError(
            f"{file} is larger than the 1 MiB that ${{file:...}} takes; give its path instead"
        )
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise UnavailableError(
            f"{file} is not UTF-8 text; save it again as UTF-8, or encode it, as with base64"
        )
    return text.removesuffix("\n").removesuffix("\r")
