"""A runner starts and stops one replica's process, and says how to reach it."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from plugbridge.core.errors import CallError
from plugbridge.core.secrets.credentials import without_any_credential
from plugbridge.plugins.runners.process import Process

NOT_INSTALLED = "could not install its dependencies"


@dataclass(frozen=True)
class Refusal:
    """How a server turned a start away. It would have turned a call away in the same way."""

    code: str
    is_passing: bool
    retry_after: float | None
    details: Any
    suggestion: str = ""
    is_about_credentials: bool = False
    """Whether a user's own credential was missing, or did not do."""
    made_at: float = field(default_factory=time.monotonic)

    @property
    def wait_left(self) -> float:
        return max(self.made_at + (self.retry_after or 0) - time.monotonic(), 0)

    def explain(self, error: CallError) -> None:
        """Amends the `unavailable` of a call that found no replica."""
        error.code, error.details = self.code, self.details
        error.suggestion = self.suggestion or error.suggestion
        error.retryable &= self.is_passing
        error.retry_after = self.wait_left or None


class StartFailed(Exception):
    """Why a replica did not start, to follow the plugin's name in a sentence."""

    def __init__(
        self, reason: str, quoted: str = "", refusal: Refusal | None = None, *, is_answer: bool = False
    ) -> None:
        super().__init__(reason)
        self.refusal = refusal
        self.is_answer = is_answer
        """Whether the plugin runs, and answered with an error."""
        self.quoted = without_any_credential(quoted)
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

    async def install(self) -> None:
        """Installs what `start` would, and launches nothing. Raises StartFailed.

        What is installed for a sandbox is kept by the plugin's id and the configuration's paths. Where no
        sandbox can be made, this fails only if there is something to install.
        """

    async def start(self) -> None:
        """Launches a process, or raises StartFailed. After `stop`, it may be called again."""

    async def stop(self) -> None:
        """Ends the process and its children, with TERM and then KILL. It does nothing if none runs.

        A connection hands its pipes to the event loop, so it closes them itself, before this.
        """
