"""One running copy of a plugin: its connection and, if the bridge launched it, its process."""

import asyncio
import sys

from grpc import StatusCode

from plugbridge.config import Limits, PluginConfig
from plugbridge.offers import Offer
from plugbridge.plugin_edge.connection import Connection, DescribeFailed
from plugbridge.plugin_edge.process import Process

# How often a starting plugin is tried. It adds half of this to the start, on average.
START_POLL = 0.01

_HINTS = {
    StatusCode.UNIMPLEMENTED: "it is a gRPC server, but does not serve plugbridge.v1.PluginService",
    StatusCode.UNAUTHENTICATED: "it wants a secret that the bridge does not have",
}


class StartFailed(Exception):
    """The reason, to follow the plugin's name in a sentence."""


class Replica:
    def __init__(self, plugin: str, config: PluginConfig, limits: Limits) -> None:
        """Launches the process at once, so that it starts while the bridge is still loading."""
        self._config = config
        try:
            self.process = None if config.address else Process(plugin, config)
        except OSError as error:
            program = error.filename or (config.command or ["python"])[0]
            raise StartFailed(f"could not be launched: {program}: {error.strerror}") from None
        self.address = self.process.address if self.process else str(config.address)
        self.connection = Connection(
            plugin, self.address, self.process.secret if self.process else "", limits
        )
        self.capacity = config.max_concurrency
        self.in_flight = 0

    async def start(self) -> Offer:
        """Waits for the first good Describe."""
        try:
            offer = await (self._start(self.process) if self.process else self._describe())
        except DescribeFailed as error:
            hint = _HINTS.get(error.status)
            raise StartFailed(
                f"is not serving at {self.address}: {error}" + (f"; {hint}" if hint else "")
            ) from None
        self.capacity = min(self.capacity, offer.max_concurrency or self.capacity)
        return offer

    def last_output(self) -> str:
        """The end of what it printed, to follow the report of a failure."""
        lines = self.process.output.tail() if self.process else []
        return f"; its last output: {' | '.join(lines)}" if lines else ""

    async def close(self) -> None:
        try:
            await self.connection.close()
        finally:
            if self.process:
                await self.process.stop()

    async def _describe(self) -> Offer:
        return await self.connection.describe(self._config.start_timeout)

    async def _start(self, process: Process) -> Offer:
        problem = "it never listened at $PLUGBRIDGE_ADDRESS"
        try:
            async with asyncio.timeout(self._config.start_timeout):
                while not process.exited.done():
                    if process.is_listening():
                        problem = "it listens, but does not answer Describe"
                        try:
                            return await self._describe()
                        except DescribeFailed as error:
                            if error.status not in (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED):
                                raise
                    await asyncio.wait([process.exited], timeout=START_POLL)
        except TimeoutError:
            raise StartFailed(
                f"was not ready within {self._config.start_timeout:g} s (start_timeout): {problem}"
            ) from None
        raise StartFailed(f"{process.ending} before it was ready{self._python_hint(process)}")

    def _python_hint(self, process: Process) -> str:
        if (script := self._config.python) is None:
            return ""
        if process.ending.endswith("code 0"):
            return "; does it call plugin.run()?"
        for file in sorted(script.parent.glob("*.py")):
            if file.stem in sys.stdlib_module_names:
                return f"; {file} hides Python's own {file.stem} module, so rename that file"
        return ""
