"""Puts the catalog, the layers and the plugins together."""

import asyncio
import math
import time
from collections.abc import Collection
from typing import Self

from plugbridge.calls import Call, Outcome, Target
from plugbridge.catalog import Catalog, owner_of
from plugbridge.config import Config
from plugbridge.errors import CallError
from plugbridge.layers import build_stack
from plugbridge.plugin_edge.plugin import Plugin

# Many clients list only once, so the first list waits for plugins; but not so long that they give up.
FIRST_LISTING_WAIT = 10.0


class Bridge:
    """Entering it launches the plugins without waiting for them; leaving it stops them."""

    def __init__(
        self, config: Config, *, patience: float = FIRST_LISTING_WAIT, only: Collection[str] = ()
    ) -> None:
        """Requests wait `patience` seconds from now for starting plugins. `only` narrows which start."""
        self.config = config
        self.catalog = Catalog(config)
        self.plugins: dict[str, Plugin] = {}
        self.handle = build_stack(config, self._invoke)
        self._only = only
        self._patient_until = time.monotonic() + patience

    async def __aenter__(self) -> Self:
        for id, config in self.config.plugins.items():
            if not self._only or id in self._only:
                self.plugins[id] = Plugin(id, config, self.config.limits, self.catalog.publish)
        await asyncio.sleep(0)  # Each plugin's task launches its process in its first step.
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.gather(*(plugin.stop() for plugin in self.plugins.values()))

    async def started(self, name: str = "") -> None:
        """Waits for the plugin whose prefix `name` has, else for all, while they may still be starting."""
        owner = self.plugins.get(owner_of(name))
        for plugin in [owner] if owner else list(self.plugins.values()):
            if not plugin.settled.is_set():
                try:
                    await asyncio.wait_for(plugin.settled.wait(), self._patient_until - time.monotonic())
                except TimeoutError:
                    return

    async def find_tool(self, name: str, deadline: float = math.inf) -> Target | None:
        if name not in self.catalog.tools:
            await self._wait_for_owner(name, deadline)
        return self.catalog.tools.get(name)

    async def find_resource(
        self, uri: str, deadline: float = math.inf
    ) -> tuple[Target, dict[str, str]] | None:
        if found := self.catalog.find_resource(uri):
            return found
        await self._wait_for_owner(uri, deadline)
        return self.catalog.find_resource(uri)

    async def _wait_for_owner(self, name: str, deadline: float) -> None:
        """Raises `unavailable` if the plugin has never said what it offers: the name may well be right."""
        try:
            await asyncio.wait_for(self.started(name), deadline - time.monotonic())
        except TimeoutError:
            message = "The time that the client allowed ran out while plugins were starting."
            raise CallError("deadline_exceeded", message, retryable=True) from None
        owner = self.plugins.get(owner_of(name))
        if owner and owner.offer is None:
            raise CallError("unavailable", f"Plugin {owner.id} {owner.problem}", retryable=True)

    async def _invoke(self, call: Call) -> Outcome:
        return await self.plugins[call.target.plugin].invoke(call)
