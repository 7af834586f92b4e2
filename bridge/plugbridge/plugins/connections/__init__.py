"""A connection speaks one protocol to one replica. Nothing above it knows which protocol that is."""

from collections.abc import Awaitable, Callable
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

from plugbridge.config import Limits, PluginConfig
from plugbridge.config.placeholders import Owner
from plugbridge.core.call import Call, Caller
from plugbridge.core.errors import CHECK_FIRST, CallError
from plugbridge.core.manifest import Manifest
from plugbridge.core.outcome import Outcome
from plugbridge.core.secrets import redact
from plugbridge.core.secrets.credentials import without_any_credential
from plugbridge.plugins.declared import NOTHING_DECLARED, Declared
from plugbridge.plugins.feed import UNHEARD, Feed
from plugbridge.plugins.runners import Runner

# By a kind's `protocol`: the class, which takes a Setup. Each brings large libraries, so it is imported only
# when it is needed, and after the plugins have been launched.
CONNECTIONS = {
    "grpc": "plugbridge.plugins.connections.grpc.connection:GrpcConnection",
    "mcp": "plugbridge.plugins.connections.mcp.connection:McpConnection",
}

# Gives the bridge's token for a plugin and a caller, or nothing if it has no identity.
Sign = Callable[[str, Caller | None], str]
# Gives those of a plugin's `needed_credentials` that a user has; none for any other owner. Raises CallError.
CredentialsOf = Callable[[Owner], Awaitable[dict[str, str]]]


async def no_credentials(owner: Owner) -> dict[str, str]:
    return {}


class Connection(Protocol):
    @property
    def keeps_state(self) -> bool:
        """Whether anything that the plugin remembers ends with this connection."""
        return True

    @property
    def is_polled(self) -> bool:
        """If not, it is described only when it reports a change or loses a call."""
        return True

    @property
    def wants_roots(self) -> bool:
        """Whether a call should bring its client's roots."""
        return False

    async def open(self) -> Manifest:
        """Waits up to `start_timeout` for the first manifest. Raises StartFailed, in its own words."""

    async def describe(self, timeout: float) -> Manifest:
        """The manifest, and also the health probe. Raises DescribeFailed.

        It gives the very same object for as long as nothing changes. The latest one's `max_concurrency`
        limits the calls that the replica is given.
        """

    async def invoke(self, call: Call) -> Outcome:
        """Runs one attempt, and sets `call.state.sent` once the plugin may have it.

        Raises Lost if the replica went away, TimeoutError at the deadline, and CallError for any other
        failure. Cancelling it cancels the plugin's work.
        """

    def holds(self, state: str) -> bool:
        """Whether a request here waits for the answers to the questions that had this state.

        The call that brings them is then sent to this replica, even if it is full.
        """
        return False

    async def close(self) -> None:
        """Running calls end as Lost. It also follows a failed `open`. The runner is stopped afterwards."""


class Listener(Protocol):
    """What a connection can report, at any time."""

    def catalog_changed(self) -> None:
        """The replica is described again at once, and before the next answer goes out."""

    def lost(self, reason: str) -> None:
        """The replica cannot serve again, and is replaced. `reason` follows the plugin's name in a sentence.

        Only the connection watches the process, so it reports an exit that it did not ask for.
        """

    def forgot(self) -> None:
        """The plugin serves on, but has lost what it remembered, as when its session expires."""

    def still_running(self, call: Call) -> Callable[[], None]:
        """A cancelled call's work may go on. It keeps its place until the returned function is called."""


class Setup(NamedTuple):
    """All that a connection is made from."""

    plugin: str
    config: PluginConfig
    limits: Limits
    listener: Listener
    runner: Runner | None = None
    """Already started, if the plugin is launched. The connection may stop it and start it again."""
    address: str = ""
    """Where this replica listens, if it is reached at a socket."""
    authority: str = ""
    """The configured address that resolved to `address`."""
    sign: Sign | None = None
    owner: Owner = ()
    """Whose instance it is. Under `instance_per = "user"`, every call is one user's."""
    declared: Declared = NOTHING_DECLARED
    feed: Feed = UNHEARD
    known: Manifest | None = None
    """What the plugin gave at an earlier start."""
    has_many_users: bool = False
    """Whether the bridge does."""
    name: str = ""
    """What the log calls the instance."""
    credentials_of: CredentialsOf = no_credentials


# Makes a connection, without waiting for it. A test may give the bridge its own.
Connect = Callable[[Setup], Connection]


def connect(setup: Setup) -> Connection:
    make: Connect = resolve_name(CONNECTIONS[setup.config.protocol])
    return make(setup)


class DescribeFailed(Exception):
    def __init__(self, reason: str, quoted: str = "", *, unreachable: bool = False) -> None:
        super().__init__(reason)
        self.quoted = redact(without_any_credential(quoted))
        """The plugin's own words, to follow the reason. They are for the operator alone."""
        self.unreachable = unreachable
        """Whether it is gone, and not merely slow. Twice in a row loses the replica."""


class Lost(CallError):
    """The plugin is `unavailable`. The store and the workers use that code too, also during a call."""


def unavailable(call: Call, reason: str) -> Lost:
    """`reason` follows the plugin's name in a sentence."""
    return Lost(
        "unavailable",
        f"Plugin {call.target.plugin} {reason}.",
        retryable=call.safe_to_repeat,
        may_have_run=call.state.sent,
        suggestion="" if call.safe_to_repeat else CHECK_FIRST,
    )
