"""The URIs that MCP servers have linked each caller to. MCP lets a server link to what it does not list.

They stay out of the catalog, which is logged, locked and shown to others, since a link may hold a secret.
"""

import hashlib

from plugbridge.core import uris
from plugbridge.core.call import Caller
from plugbridge.core.fair_table import FairTable
from plugbridge.core.outcome import Outcome

# A client reads a link soon, so the oldest are forgotten. Only a digest of each is kept.
MAX_LINKS = 65_536
# So that one result cannot push out all its user's links.
MAX_LINKS_PER_RESULT = 1024


class Links:
    def __init__(self) -> None:
        self._plugins = FairTable[bytes, str](MAX_LINKS)

    def remember(self, caller: Caller, plugin: str, outcome: Outcome) -> None:
        linked = [block.uri for block in outcome.content if block.body is None]
        for uri in linked[:MAX_LINKS_PER_RESULT]:
            self._plugins.put((caller.tenant, caller.user), _digest(uri), plugin)

    def plugin_of(self, caller: Caller, uri: str) -> str:
        """The plugin that last linked this caller to `uri`, or an empty string."""
        return self._plugins.get((caller.tenant, caller.user), _digest(uri)) or ""


def _digest(uri: str) -> bytes:
    return hashlib.sha256(ascii(uris.normalise(uri)).encode()).digest()
