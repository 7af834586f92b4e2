"""The bridge's log: stderr, one line a record, whatever text went into it."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress

from plugbridge_kit._logfmt import one_line

log = logging.getLogger("plugbridge")


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_line(super().formatMessage(record))


def configure(level: str) -> None:
    """Libraries report only their warnings, except at the debug level."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(handlers=[handler], level=logging.DEBUG if level == "debug" else logging.WARNING)
    log.setLevel(level.upper())


def relay(plugin: str, lines: Iterable[str]) -> None:
    """Passes on a plugin's output, which has its own timestamps and levels if it wants them."""
    with suppress(OSError):  # A closed stderr is no reason to stop serving.
        sys.stderr.write("".join(f"[{plugin}] {one_line(line)}\n" for line in lines))
