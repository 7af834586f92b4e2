"""The connection to Redis or Valkey. It is imported only if `[state] url` names one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as StoreConnectionError

from plugbridge.errors import CallError
from plugbridge.log import log

# A store on the same network answers in a millisecond, so one that takes this long is down.
TIMEOUT = 2.0
# For reading all that there is, which no call waits on.
REPORT_TIMEOUT = 60.0
MAX_CONNECTIONS = 32
# A connection that has been idle for this long is tried before it is trusted.
HEALTH_CHECK_SECONDS = 5


class Store:
    def __init__(self, url: str) -> None:
        self.pool = BlockingConnectionPool.from_url(
            url,
            max_connections=MAX_CONNECTIONS,
            socket_connect_timeout=TIMEOUT,
            health_check_interval=HEALTH_CHECK_SECONDS,
            # One more try, for a connection that a restart of the store has closed.
            retry=Retry(NoBackoff(), 1, (StoreConnectionError,)),
        )
        self.redis = Redis(connection_pool=self.pool)
        self._down = False

    @asynccontextmanager
    async def needed(self, purpose: str, *, patient: bool = False) -> AsyncIterator[None]:
        """Fails closed: if the store does not answer, neither does the call go ahead."""
        try:
            async with asyncio.timeout(REPORT_TIMEOUT if patient else TIMEOUT):
                yield
        except (RedisError, OSError) as error:
            self.report(error)
            message = f"The bridge cannot reach its shared store, which it needs for {purpose}."
            raise CallError("unavailable", message, retryable=True, retry_after=1) from None
        self.report(None)

    def report(self, error: Exception | None) -> None:
        if error and not self._down:
            log.error("the shared store is down: %s", str(error) or "it did not answer")
        elif not error and self._down:
            log.info("the shared store is back")
        self._down = error is not None

    async def close(self) -> None:
        await self.pool.disconnect()
