"""The bridge that a command starts for itself."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from plugbridge.bridge import Bridge
from plugbridge.cli.lifecycle import UNTIL_STARTED
from plugbridge.config import Config
from plugbridge.packages.fetching import fetched
from plugbridge.plugins.registry import Purpose


@asynccontextmanager
async def one_shot_bridge(
    config: Config, purpose: Purpose, only: Collection[str] = ()
) -> AsyncIterator[Bridge]:
    """It first fetches the packages that it lacks: all, or `only` those plugins'."""
    config = await fetched(config, only)
    async with Bridge(config, purpose=purpose, startup_wait=UNTIL_STARTED, only=only) as bridge:
        yield bridge
