"""Whether the shared store drops keys when its memory is full."""

import asyncio

from plugbridge.config.settings import StateConfig


async def eviction_problem(state: StateConfig) -> str:
    """What to tell the operator. It is empty if there is no problem, or the store is down or will not say."""
    if state.url is None or state.allow_eviction:
        return ""
    from redis import RedisError

    from plugbridge.state.connection import TIMEOUT, separate_client

    try:
        # Managed services forbid CONFIG, and most allow INFO.
        async with asyncio.timeout(TIMEOUT), separate_client(state.url) as client:
            memory = await client.info("memory")
    except (RedisError, OSError):
        return ""
    policy = memory.get("maxmemory_policy", "noeviction")
    if policy == "noeviction" or memory.get("maxmemory") == 0:
        return ""
    return (
        f"the shared store evicts keys when it is full (maxmemory-policy {policy}), which resets rate limits "
        "and loses tasks; set its policy to noeviction, or accept that with [state] allow_eviction = true"
    )
