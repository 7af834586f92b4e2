"""What outlasts a call: records, the history, spending, rate windows, sessions and messages to other bridges.

`open_state` chooses where: in SQLite files, or with `[state] url` in the Redis or Valkey that bridges share.
"""

from contextlib import aclosing
from typing import Protocol

from plugbridge.config import Config
from plugbridge.config.settings import StateConfig
from plugbridge.state.epochs import Epochs
from plugbridge.state.history import HistoryStore
from plugbridge.state.ledger import Ledger
from plugbridge.state.peers import Peers
from plugbridge.state.records import Records
from plugbridge.state.sessions import SessionStore
from plugbridge.state.windows import Windows


class State(Protocol):
    """Opening it touches nothing. Each store makes its file or its connection when it is first used."""

    settings: StateConfig
    records: Records
    epochs: Epochs
    history: HistoryStore
    ledger: Ledger
    windows: Windows
    sessions: SessionStore
    peers: Peers

    async def check(self, config: Config, *, serving: bool) -> None:
        """Raises ConfigError for a fault that only the operator can mend. A store that is down passes."""

    def start(self) -> None:
        """Begins the work that a running bridge needs, and a command that only reads does not."""

    async def aclose(self) -> None: ...


def open_state(config: Config) -> State:
    """The caller closes it. Only the kind in use is imported, since Redis's client is slow to import."""
    if config.state.url is not None:
        from plugbridge.state.valkey import ValkeyState

        return ValkeyState(config.state, config.state.url)
    from plugbridge.state.sqlite import SqliteState

    return SqliteState(config.state, config.state_dir, config.spending_file)


async def check_state(config: Config, *, serving: bool = False) -> None:
    """The check before a start. Raises ConfigError. Only a server is warned about tools that need records."""
    async with aclosing(open_state(config)) as state:
        await state.check(config, serving=serving)
