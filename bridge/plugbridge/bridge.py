"""Puts the plugins, the layers and the services that they share together, and takes calls through them."""

from collections.abc import Collection
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from plugbridge import jsontext, pauses
from plugbridge.calls import Call, Caller, Client, Request
from plugbridge.config import Config
from plugbridge.dispatch import Dispatcher
from plugbridge.fleet import Fleet
from plugbridge.layers import Layers
from plugbridge.log import log
from plugbridge.metrics import Metrics
from plugbridge.notices import ResourceUpdated
from plugbridge.plugin_edge.plugin import Plugin
from plugbridge.records import Recorder
from plugbridge.shared import open_store
from plugbridge.shared.budget import Budget
from plugbridge.shared.peers import Cancel, Described, Message, Peers, Updated
from plugbridge.tasks import keep_running

if TYPE_CHECKING:
    from plugbridge.access.signing import Signer
    from plugbridge.llm.gateway import Gateway
    from plugbridge.plugin_edge.llm_service import LlmService

# Many clients list only once, so the first list waits for plugins; but not so long that they give up.
FIRST_LISTING_WAIT = 10.0


class Bridge:
    """Entering it launches the plugins without waiting for them; leaving it stops them."""

    def __init__(
        self, config: Config, *, patience: float = FIRST_LISTING_WAIT, only: Collection[str] = ()
    ) -> None:
        """Requests wait `patience` seconds from now for starting plugins. `only` narrows which start."""
        self.config = config
        self.signer: Signer | None = None
        self._only = only
        self._store = open_store(config.state.url)
        self._peers: Peers | None = None
        self._llm: tuple[Gateway, LlmService] | None = None
        self._budget = Budget(self._store)
        self._layers = Layers(self._store, self._budget, self._judge)
        self._closing = AsyncExitStack()
        self.fleet = Fleet(
            config,
            patience,
            self._token,
            on_replaced=self._layers.breakers.forget,
            on_described=self._described,
        )
        self.catalog, self.notices = self.fleet.catalog, self.fleet.notices
        self.recorder = Recorder()
        self.recorder.readers.append(Metrics().read)
        self.dispatcher = Dispatcher(
            self.fleet, self.recorder, lambda uri, tenant: self.tell_all(Updated(uri, tenant))
        )

    async def __aenter__(self) -> Self:
        self._closing.callback(keep_running(pauses.watch, "watching for pauses").cancel)
        if self._store:
            self._peers = Peers(self._store, self._receive)
            self._closing.push_async_callback(self._store.close)
            self._closing.push_async_callback(self._peers.close)
        self._closing.push_async_callback(self._budget.close)
        self._closing.push_async_callback(self._layers.close)
        await self._configure(self.config)
        await self.fleet.start(self._only)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()
        await self._closing.aclose()

    @property
    def ready(self) -> bool:
        return self.fleet.ready and not self.dispatcher.draining

    def tell_all(self, message: Message) -> None:
        """Acts on it here, and has every bridge that shares the store do the same."""
        self._receive(message)
        if self._peers:
            self._peers.tell(message)

    def status(self) -> list[dict[str, Any]]:
        return [
            plugin.status() | {"open_breakers": self._layers.breakers.open(id)}
            for id, plugin in self.fleet.plugins.items()
        ]

    async def reload(self, config: Config, touched: Collection[str]) -> list[str]:
        """Applies the settings at once. Returns the plugins that it has begun to replace."""
        await self._configure(config)
        return self.fleet.reload(config, touched)

    async def drain(self) -> None:
        """Refuses new calls, and gives the running ones the grace period."""
        self.dispatcher.draining = True
        if self.dispatcher.calls.count:
            log.info(
                "waiting up to %g s for %d calls", self.config.shutdown_grace, self.dispatcher.calls.count
            )
        await self.dispatcher.calls.drained(self.config.shutdown_grace)

    async def stop(self) -> None:
        """Calls that are still running end as `unavailable`."""
        self.dispatcher.draining = True
        await self.fleet.stop()

    async def _configure(self, config: Config) -> None:
        if config.llm and self._llm is None:
            from plugbridge.llm.gateway import Gateway
            from plugbridge.plugin_edge.llm_service import LlmService

            gateway = Gateway(self._budget)
            self._llm = gateway, LlmService(config, gateway.chat)
            self._closing.push_async_callback(gateway.close)
            self._closing.push_async_callback(self._llm[1].stop)
            await self._llm[1].start()
        self.config, self.signer = config, _make_signer(config)
        self._budget.configure(config)
        llm = self._llm[0].layer(config, self._llm[1].locate) if config.llm and self._llm else None
        self.dispatcher.configure(self._layers.build_stack(config, llm), config.limits)

    async def _judge(self, tool: str, arguments: dict[str, Any], judged: Call) -> Any:
        """The operator chose the judge, so the caller needs no scope for it."""
        caller = replace(judged.caller, unrestricted=True, capabilities={})
        request = Request("tool", tool, arguments, caller, judged.trace, judging=True)
        _, outcome = await self.dispatcher.dispatch(request, Client())
        return jsontext.parsed(outcome.value)

    def _described(self, plugin: Plugin) -> None:
        if self._peers and plugin.config.address and plugin.settled.is_set():
            self._peers.tell(Described(plugin.id))

    def _receive(self, message: Message) -> None:
        match message:
            case Cancel(tenant, user, correlation_id):
                self._layers.cancels.cancel(tenant, user, correlation_id)
            case Updated(uri, tenant) if found := self.catalog.find("resource", uri):
                self.notices.publish(ResourceUpdated(uri, tenant, found[0].scopes))
            case Described(id) if id in self.fleet.plugins:
                self.fleet.plugins[id].probe()

    def _token(self, plugin: str, caller: Caller | None) -> str:
        return self.signer.token(plugin, caller) if self.signer else ""


def _make_signer(config: Config) -> "Signer | None":
    if config.identity is None:
        return None
    from plugbridge.access.signing import Signer

    return Signer(config.identity)
