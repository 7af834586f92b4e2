"""A wall clock that a test can move, as a night's sleep moves a laptop's."""

import struct

from harness.startup import run_at_startup

# Each reading of the clock adds the offset that is in the file.
OFFSET_CLOCK = """
import mmap, struct, time

with open({file!r}, "rb") as file:
    offset = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
real, real_ns = time.time, time.time_ns
time.time = lambda: real() + struct.unpack("q", offset)[0]
time.time_ns = lambda: real_ns() + struct.unpack("q", offset)[0] * 10**9
"""


class Clock:
    """The clock of every Python process that is started with `env`. Their monotonic clocks do not move."""

    def __init__(self, folder):
        self.offset = 0
        self._file = folder / "clock-offset"
        self._file.write_bytes(struct.pack("q", 0))
        self.env = run_at_startup(folder, OFFSET_CLOCK.format(file=str(self._file)))

    def jump(self, seconds):
        """By whole seconds, and back if they are negative. A Valkey has its own clock: see `Valkey.age`."""
        self.offset += seconds
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", self.offset))
