"""Puts the catalog, the layers and the plugins together, and swaps them on a reload."""

import asyncio
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from plugbridge import uris
from plugbridge.calls import Call, Caller, Kind, Outcome, Target
from plugbridge.catalog import Catalog, owner_of
from plugbridge.config import Config
from plugbridge.errors import CallError
from plugbridge.layers import Layers
from plugbridge.log import log
from plugbridge.notices import Notices, ResourceUpdated
from plugbridge.plugin_edge.plugin import Plugin
from plugbridge.shared.peers import Cancel, Described, Message, Peers, Updated
from plugbridge.tally import Tally

if TYPE_CHECKING:
    from plugbridge.access.signing import Signer
    from plugbridge.shared.store import Store

# Many clients list only once, so the first list waits for plugins; but not so long that they give up.
FIRST_LISTING_WAIT = 10.0
# The changes of one reload are announced together, unless a plugin takes longer than this to start.
ANNOUNCEMENT_WAIT = 5.0


class Bridge:
    """Entering it launches the plugins without waiting for them; leaving it stops them."""

    def __init__(
        self, config: Config, *, patience: float = FIRST_LISTING_WAIT, only: Collection[str] = ()
    ) -> None:
        """Requests wait `patience` seconds from now for starting plugins. `only` narrows which start."""
        self.catalog = Catalog(config)
        self.plugins: dict[str, Plugin] = {}
        self.notices = Notices()
        self.draining = False
        self._store = _open_store(config.state.url)
        self._peers: Peers | None = None
        self._layers = Layers(self._store)
        self.metrics = self._layers.metrics
        self._configure(config)
        self._calls = Tally()
        self._only = only
        self._patient_until = time.monotonic() + patience
        self._first: list[Plugin] = []
        self._alive: set[Plugin] = set()
        self._retiring: set[asyncio.Task[None]] = set()
        self._announced = self.catalog.listings()
        self._reloading = False

    async def __aenter__(self) -> Self:
        self.plugins = {
            id: self._launch(id) for id in self.config.plugins if not self._only or id in self._only
        }
        self._first = list(self.plugins.values())
        self._peers = Peers(self._store, self._receive) if self._store else None
        await asyncio.sleep(0)  # Each replica's task launches its process in its first step.
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()
        if self._store and self._peers:
            await self._peers.close()
            await self._store.close()

    @property
    def starting(self) -> bool:
        """Whether lists still wait."""
        if self._first and (
            time.monotonic() >= self._patient_until or all(p.settled.is_set() for p in self._first)
        ):
            self._first = []
        return bool(self._first)

    @property
    def ready(self) -> bool:
        """A plugin that has gone down does not count against it: its callers are better off with an error."""
        return not self.starting and not self.draining and any(map(self.catalog.has_heard_from, self.plugins))

    async def started(self, name: str = "") -> None:
        """Waits for the plugin whose prefix `name` has, else for all, while they may still be starting."""
        for plugin in [each for each in self._first if each.id == owner_of(name)] or self._first:
            if not plugin.settled.is_set():
                try:
                    await asyncio.wait_for(plugin.settled.wait(), self._patient_until - time.monotonic())
                except TimeoutError:
                    return

    async def find(
        self, kind: Kind, name: str, deadline: float = math.inf
    ) -> tuple[Target, dict[str, str]] | None:
        if found := self.catalog.find(kind, name):
            return found
        await self._wait_for_owner(name, deadline)
        return self.catalog.find(kind, name)

    async def handle(self, call: Call) -> Outcome:
        """Call this with no await after finding the target, so that both come from one version."""
        if self.draining:
            call.deliver = _refuse
            return await self._stack(call)
        plugin = self.plugins[call.target.plugin]
        call.deliver = plugin.invoke
        try:
            with self._calls, plugin.calls:
                return await self._stack(call)
        finally:
            for uri in {uris.publish(plugin.id, own) for own in call.updated_uris}:
                if (found := self.catalog.find("resource", uri)) and found[0].plugin == plugin.id:
                    self.tell_all(Updated(uri, call.caller.tenant))

    def tell_all(self, message: Message) -> None:
        """Acts on it here, and has every bridge that shares the store do the same."""
        self._receive(message)
        if self._peers:
            self._peers.tell(message)

    def status(self) -> list[dict[str, Any]]:
        return [
            plugin.status() | {"open_breakers": self._layers.breakers.open(id)}
            for id, plugin in self.plugins.items()
        ]

    async def reload(self, config: Config, touched: Collection[str]) -> set[str]:
        """Restarts the plugins that need it, and those `touched`. Returns those whose old version stays."""
        self._configure(config)
        with self._one_announcement():
            self.catalog.reconfigure(config)
            for id in self.plugins.keys() - config.plugins.keys():
                self._retire(self.plugins.pop(id))
            stale = [id for id in config.plugins if id in touched or not self._is_current(id)]
            switched = await asyncio.gather(*map(self._replace, stale))
        return {id for id, done in zip(stale, switched, strict=True) if not done}

    async def drain(self) -> None:
        """Refuses new calls, and gives the running ones the grace period."""
        self.draining = True
        if self._calls.count:
            log.info("waiting up to %g s for %d calls", self.config.shutdown_grace, self._calls.count)
        await self._calls.drained(self.config.shutdown_grace)

    async def stop(self) -> None:
        """Calls that are still running end as `unavailable`."""
        self.draining = True
        for task in self._retiring:
            task.cancel()
        await asyncio.gather(*(plugin.stop() for plugin in self._alive))

    async def _wait_for_owner(self, name: str, deadline: float) -> None:
        """Raises `unavailable` if the plugin has never said what it offers: the name may well be right."""
        try:
            await asyncio.wait_for(self.started(name), deadline - time.monotonic())
        except TimeoutError:
            message = "The time that the client allowed ran out while plugins were starting."
            raise CallError("deadline_exceeded", message, retryable=True) from None
        owner = self.plugins.get(owner_of(name))
        if owner and not self.catalog.has_heard_from(owner.id):
            raise CallError("unavailable", f"Plugin {owner.id} {owner.problem}", retryable=True)

    def _configure(self, config: Config) -> None:
        self.config = config
        self.signer = _make_signer(config)
        self._stack = self._layers.build_stack(config)

    def _receive(self, message: Message) -> None:
        match message:
            case Cancel(tenant, user, correlation_id):
                self._layers.cancels.cancel(tenant, user, correlation_id)
            case Updated(uri, tenant) if found := self.catalog.find("resource", uri):
                self.notices.publish(ResourceUpdated(uri, tenant, found[0].scopes))
            case Described(id) if id in self.plugins:
                self.plugins[id].probe()

    def _token(self, plugin: str, caller: Caller | None) -> str:
        return self.signer.token(plugin, caller) if self.signer else ""

    def _launch(self, id: str) -> Plugin:
        plugin = Plugin(id, self.config.plugins[id], self.config.limits, self._publish, self._token)
        self._alive.add(plugin)
        return plugin

    def _is_current(self, id: str) -> bool:
        plugin = self.plugins.get(id)
        if plugin is None or (plugin.settled.is_set() and not plugin.viable):
            return False
        return plugin.config.runs_like(self.config.plugins[id]) and plugin.limits == self.config.limits

    async def _replace(self, id: str) -> bool:
        new, old = self._launch(id), self.plugins.get(id)
        if old is None:
            self.plugins[id] = new
        await new.settled.wait()
        if old and new.problem and old.viable:
            log.error(
                "plugin %s was not reloaded, and its old version goes on serving: it %s", id, new.problem
            )
            self._retire(new)
            return False
        self.plugins[id] = new
        self._layers.breakers.forget(id)
        self._publish(new)
        if old:
            self._retire(old)
        return True

    def _retire(self, plugin: Plugin) -> None:
        async def retire() -> None:
            await plugin.calls.drained()
            await plugin.stop()
            self._alive.discard(plugin)

        task = asyncio.create_task(retire())
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)

    def _publish(self, plugin: Plugin) -> None:
        if self.plugins.get(plugin.id) is plugin and plugin.offer:
            self.catalog.publish(plugin.id, plugin.offer)
            self._announce()
            if self._peers and plugin.config.address and plugin.settled.is_set():
                self._peers.tell(Described(plugin.id))

    @contextmanager
    def _one_announcement(self) -> Iterator[None]:
        def release() -> None:
            self._reloading = False
            self._announce()

        self._reloading = True
        timer = asyncio.get_running_loop().call_later(ANNOUNCEMENT_WAIT, release)
        try:
            yield
        finally:
            timer.cancel()
            release()

    def _announce(self) -> None:
        if self._reloading:
            return
        before, self._announced = self._announced, self.catalog.listings()
        if not self.starting:  # Until then, no client has a list that could be out of date.
            for notice, listing in self._announced.items():
                if listing != before[notice]:
                    self.notices.publish(notice)


def _open_store(url: str | None) -> "Store | None":
    if url is None:
        return None
    from plugbridge.shared.store import Store

    return Store(url)


def _make_signer(config: Config) -> "Signer | None":
    if config.identity is None:
        return None
    from plugbridge.access.signing import Signer

    return Signer(config.identity)


async def _refuse(call: Call) -> Outcome:
    raise CallError("unavailable", "The bridge is shutting down.", retryable=True)
