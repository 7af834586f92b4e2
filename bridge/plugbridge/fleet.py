"""The running plugins and their catalog: starts them, swaps them on a reload, and announces what changed."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from plugbridge.calls import Kind, Target
from plugbridge.catalog import Catalog, owner_of
from plugbridge.config import Config
from plugbridge.errors import CallError
from plugbridge.log import log
from plugbridge.notices import Notices
from plugbridge.plugin_edge.connection import Sign
from plugbridge.plugin_edge.plugin import Plugin

# The changes of one reload are announced together, unless a plugin takes longer than this to start.
ANNOUNCEMENT_WAIT = 5.0


class Fleet:
    def __init__(
        self,
        config: Config,
        patience: float,
        sign: Sign,
        *,
        on_replaced: Callable[[str], None],
        on_described: Callable[[Plugin], None],
    ) -> None:
        """Requests wait `patience` seconds from now for starting plugins."""
        self.catalog = Catalog(config)
        self.plugins: dict[str, Plugin] = {}
        self.notices = Notices()
        self._config = config
        self._sign = sign
        self._on_replaced = on_replaced
        self._on_described = on_described
        self._patient_until = time.monotonic() + patience
        self._first: list[Plugin] = []
        self._alive: set[Plugin] = set()
        self._retiring: set[asyncio.Task[None]] = set()
        self._announced = self.catalog.listings()
        self._reloading = False

    async def start(self, only: Collection[str]) -> None:
        """Launches them all, or `only` those, and does not wait for them."""
        self.plugins = {id: self._launch(id) for id in self._config.plugins if not only or id in only}
        self._first = list(self.plugins.values())
        await asyncio.sleep(0)  # Each replica's task launches its process in its first step.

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
        return not self.starting and any(map(self.catalog.has_heard_from, self.plugins))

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

    async def reload(self, config: Config, touched: Collection[str]) -> set[str]:
        """Restarts the plugins that need it, and those `touched`. Returns those whose old version stays."""
        self._config = config
        with self._one_announcement():
            self.catalog.reconfigure(config)
            for id in self.plugins.keys() - config.plugins.keys():
                self._retire(self.plugins.pop(id))
            stale = [id for id in config.plugins if id in touched or not self._is_current(id)]
            switched = await asyncio.gather(*map(self._replace, stale))
        return {id for id, done in zip(stale, switched, strict=True) if not done}

    async def stop(self) -> None:
        """Calls that are still running end as `unavailable`."""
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

    def _launch(self, id: str) -> Plugin:
        plugin = Plugin(id, self._config.plugins[id], self._config.limits, self._publish, self._sign)
        self._alive.add(plugin)
        return plugin

    def _is_current(self, id: str) -> bool:
        plugin = self.plugins.get(id)
        if plugin is None or (plugin.settled.is_set() and not plugin.viable):
            return False
        return plugin.config.runs_like(self._config.plugins[id]) and plugin.limits == self._config.limits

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
        self._on_replaced(id)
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
            self._on_described(plugin)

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
