"""Shows how far a download is: as a bar on a terminal, and otherwise as a few lines."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from plugbridge.telemetry.log import log

# Between lines, so that a slow download is seen to move and a quick one says little.
LINE_INTERVAL = 5.0

# Takes the bytes that have come so far.
Update = Callable[[int], None]
# Takes what to call the download, and its size if that is known.
Progress = Callable[[str, int | None], AbstractContextManager[Update]]


def on_stderr(name: str, size: int | None) -> AbstractContextManager[Update]:
    if sys.stderr.isatty():
        return _bar(name, size)
    return _lines(name, size, lambda line: print(line, file=sys.stderr, flush=True))


def in_the_log(name: str, size: int | None) -> AbstractContextManager[Update]:
    """For a server, whose stderr may have no reader."""
    return _lines(name, size, lambda line: log.info("%s", line))


@contextmanager
def _lines(name: str, size: int | None, write: Callable[[str], None]) -> Iterator[Update]:
    last = time.monotonic()

    def update(done: int) -> None:
        nonlocal last
        if time.monotonic() - last >= LINE_INTERVAL:
            last = time.monotonic()
            write(f"downloading {name}: {_megabytes(done)}" + (f" of {_megabytes(size)}" if size else ""))

    write(f"downloading {name}" + (f" ({_megabytes(size)})" if size else ""))
    yield update
    write(f"downloaded {name}")


@contextmanager
def _bar(name: str, size: int | None) -> Iterator[Update]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(name.rpartition("/")[2] or name, total=size)
        yield lambda done: bar.update(task, completed=done)


def _megabytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"
