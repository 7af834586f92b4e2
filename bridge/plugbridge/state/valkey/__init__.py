"""The state that several bridges share, in Redis or Valkey."""

import asyncio

from plugbridge.config import Config, ConfigError
from plugbridge.config.settings import StateConfig
from plugbridge.core.concurrency import keep_running
from plugbridge.state import State
from plugbridge.state.epochs import Epochs
from plugbridge.state.valkey.history import ValkeyHistory
from plugbridge.state.valkey.ledger import ValkeyLedger
from plugbridge.state.valkey.peers import ValkeyPeers
from plugbridge.state.valkey.records import ValkeyRecords
from plugbridge.state.valkey.server import Server
from plugbridge.state.valkey.sessions import ValkeySessions
from plugbridge.state.valkey.windows import ValkeyWindows
from plugbridge.telemetry.log import log

# How long the exit waits for the subscription to close.
CLOSE_WAIT = 0.5


class ValkeyState(State):
    ledger: ValkeyLedger
    sessions: ValkeySessions
    peers: ValkeyPeers

    def __init__(self, settings: StateConfig, url: str) -> None:
        self.settings = settings
        self.server = Server(url)
        self.records = ValkeyRecords(self.server)
        self.epochs = Epochs(self.records)
        self.history = ValkeyHistory(self.server)
        self.ledger = ValkeyLedger(self.server)
        self.windows = ValkeyWindows(self.server)
        self.sessions = ValkeySessions(self.server)
        self.peers = ValkeyPeers(self.server, on_connected=self._on_connected)
        self._tasks: list[asyncio.Task[None]] = []

    async def check(self, config: Config, *, serving: bool) -> None:
        await self._check_eviction()

    def start(self) -> None:
        self._tasks = [
            keep_running(self.peers.send_queued, "sending messages to other bridges"),
            keep_running(self.peers.listen, "listening to other bridges"),
            keep_running(self.sessions.restore_endings, "ending sessions again"),
        ]

    async def aclose(self) -> None:
        self.epochs.close()
        await self.ledger.close()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLOSE_WAIT)
        await self.server.close()

    async def _check_eviction(self) -> None:
        if not self.settings.allow_eviction and (policy := await self.server.eviction_policy()):
            raise ConfigError(
                f"the shared store evicts keys when it is full (maxmemory-policy {policy}), "
                "which resets rate limits and loses tasks; set its policy to noeviction, "
                "or accept that with [state] allow_eviction = true"
            )

    async def _on_connected(self) -> None:
        """It may have been down at the start, or have come back with other settings or old data."""
        self.epochs.connections += 1
        self.sessions.may_lack_endings.set()
        try:
            await self._check_eviction()
        except ConfigError as error:
            log.error("%s", str(error))
