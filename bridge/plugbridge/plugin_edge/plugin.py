"""One configured plugin, from its launch to its stop."""

import asyncio
from collections.abc import Callable

from plugbridge.calls import Call, Outcome
from plugbridge.config import Limits, PluginConfig
from plugbridge.errors import too_large
from plugbridge.log import log
from plugbridge.offers import Offer
from plugbridge.plugin_edge import statuses, wire
from plugbridge.plugin_edge.pool import Pool
from plugbridge.plugin_edge.replica import Replica, StartFailed

# How often an address that does not answer is tried again.
RECONNECT_INTERVAL = 0.5
# The bytes that InvokeStreamRequest adds around a request, at most.
ENVELOPE_BYTES = 6


class Plugin:
    def __init__(
        self, id: str, config: PluginConfig, limits: Limits, on_offer: Callable[[str, Offer], None]
    ) -> None:
        self.id = id
        self.offer: Offer | None = None
        self.problem = "is still starting"
        """Why it is not serving, to follow its name in a sentence; empty while it serves."""
        self.settled = asyncio.Event()
        """Set once the first attempt to start has succeeded or failed."""
        self._config = config
        self._limits = limits
        self._on_offer = on_offer
        self._pool = Pool(id, limits)
        self._task = asyncio.create_task(self._run())

    async def invoke(self, call: Call) -> Outcome:
        request = wire.write_request(call)
        size = request.ByteSize() + ENVELOPE_BYTES
        if self.offer and size > self.offer.max_request_bytes:
            raise too_large(
                "The request", size, self.offer.max_request_bytes, f"what plugin {self.id} accepts"
            )
        replica = await self._pool.acquire(call, size)
        if replica is None:
            raise statuses.unavailable(call, self.problem)
        try:
            return await replica.connection.invoke(call, request)
        finally:
            self._pool.release(replica)

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        await self._serve()
        while self._config.address:
            await asyncio.sleep(RECONNECT_INTERVAL)
            await self._serve()

    async def _serve(self) -> None:
        replica = None
        try:
            replica = Replica(self.id, self._config, self._limits)
            self.offer = await replica.start()
            self._on_offer(self.id, self.offer)
            self._pool.add(replica)
            self.problem = ""
            self.settled.set()
            log.info("plugin %s is ready", self.id)
            try:
                await asyncio.wait([replica.process.exited if replica.process else asyncio.Future[None]()])
                self._report(replica, replica.process.ending if replica.process else "")
            finally:
                self.problem = self.problem or "is stopping"
                self._pool.remove(replica)
        except StartFailed as failure:
            self._report(replica, str(failure))
        finally:
            self.settled.set()
            if replica:
                await replica.close()

    def _report(self, replica: Replica | None, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            log.error("plugin %s %s%s", self.id, problem, replica.last_output() if replica else "")
