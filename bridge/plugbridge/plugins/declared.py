"""What the clients of one user have said that they can be asked. An older MCP server is told as it starts."""

import asyncio
from collections.abc import Mapping
from typing import Any

from plugbridge.core.capabilities import Features, features_of
from plugbridge.core.concurrency import wait_up_to


class Declared:
    def __init__(self, features: Features | None = None, patience: float = 0) -> None:
        """With no features, no client has spoken yet, and `get` gives one `patience` seconds to do so."""
        self.features = features
        self._patience = patience
        self._heard = asyncio.Event()

    def add(self, capabilities: Mapping[str, Any]) -> bool:
        """Says whether that is news."""
        before, self.features = self.features, features_of(capabilities).union(self.features or ())
        self._heard.set()
        return self.features != before

    async def get(self) -> Features:
        if self.features is None and self._patience:
            await wait_up_to(self._heard, self._patience)
        return self.features or frozenset()


NOTHING_DECLARED = Declared(frozenset())
