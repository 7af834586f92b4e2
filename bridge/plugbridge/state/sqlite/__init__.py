"""The state of a bridge that has no shared store: three SQLite files, and its own memory."""

import asyncio
from pathlib import Path

from plugbridge.config import Config
from plugbridge.config.settings import StateConfig
from plugbridge.state import State
from plugbridge.state.epochs import Epochs
from plugbridge.state.peers import Peers
from plugbridge.state.sessions import SessionStore
from plugbridge.state.sqlite.history import SqliteHistory
from plugbridge.state.sqlite.ledger import SqliteLedger
from plugbridge.state.sqlite.records import SqliteRecords
from plugbridge.state.windows import LocalWindows


class SqliteState(State):
    records: SqliteRecords
    history: SqliteHistory
    ledger: SqliteLedger

    def __init__(self, settings: StateConfig, folder: Path, spending_file: Path) -> None:
        self.settings = settings
        self.records = SqliteRecords(folder)
        self.epochs = Epochs(self.records)
        self.history = SqliteHistory(folder)
        self.ledger = SqliteLedger(spending_file)
        self.windows = LocalWindows()
        self.sessions = SessionStore()
        self.peers = Peers()

    async def check(self, config: Config, *, serving: bool) -> None:
        if config.budget is not None:
            await self.ledger.check()
        if config.history is not None:
            self.history.check()
        if serving and any(
            plugin.previews
            or plugin.approve
            or any(tool.background or tool.approve for tool in plugin.tools.values())
            for plugin in config.plugins.values()
        ):
            self.records.warn_if_unwritable()

    def start(self) -> None:
        self.records.start()

    async def aclose(self) -> None:
        self.epochs.close()
        await asyncio.gather(self.records.close(), self.history.close(), self.ledger.close())
