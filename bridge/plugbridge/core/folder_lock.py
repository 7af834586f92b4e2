"""A lock on a folder, which other processes see and which ends with its holder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(
    folder: Path, *, shared: bool = False, wait: bool = False, follow_link: bool = True
) -> Iterator[int]:
    """Gives the folder's descriptor. Raises OSError, which is BlockingIOError if another has the lock."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | (0 if follow_link else os.O_NOFOLLOW))
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)
