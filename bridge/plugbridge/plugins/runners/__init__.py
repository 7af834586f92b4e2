"""A runner starts and stops one replica's process, and says how to reach it."""

from typing import NamedTuple, Protocol

from plugbridge.plugins.runners.process import Process


class StartFailed(Exception):
    """Why a replica did not start, to follow the plugin's name in a sentence."""

    def __init__(self, reason: str, quoted: str = "") -> None:
        super().__init__(reason)
        self.quoted = quoted
        """The plugin's own words, to follow the reason. They are for the operator alone."""


class Endpoint(NamedTuple):
    """Where a process listens. It is empty for a kind that is `on_stdio`, which uses the process's pipes."""

    address: str = ""
    secret: str = ""
    """What a process on TCP expects with each request."""


class Runner(Protocol):
    """The process never outlives the bridge, and what it prints is logged as the plugin's output."""

    process: Process
    endpoint: Endpoint
    """Both are set by `start`, and describe the latest process."""

    async def start(self) -> None:
        """Launches a process, or raises StartFailed. After `stop`, it may be called again."""

    async def stop(self) -> None:
        """Ends the process and its children, with TERM and then KILL. It does nothing if none runs.

        A connection hands its pipes to the event loop, so it closes them itself, before this.
        """
