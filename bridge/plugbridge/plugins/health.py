"""Watches one serving replica until it has to go."""

import asyncio
import time
from collections.abc import Callable
from enum import Enum
from typing import Protocol

from grpc import StatusCode

from plugbridge.core import pauses
from plugbridge.plugins.connections.grpc.connection import DescribeFailed
from plugbridge.plugins.replica import Replica
from plugbridge.telemetry.log import log

# One missed probe may be a pause of the machine or of a garbage collector; this many in a row are not.
MAX_MISSES = 3
# How long past its deadline cancelled work may run before its replica is taken to be stuck.
STUCK_AFTER = 5.0
# The wait before a refused probe is repeated. By then an exit is known, and a reset connection is back.
SECOND_CHANCE = 0.1


class Ailment(Enum):
    """Why a replica that still has calls to finish needs a successor. It follows the plugin's name."""

    STUCK = "still runs a call long after its deadline"
    BLOCKED = "does not answer while it runs a background call"


class Owner(Protocol):
    id: str

    def probed(self, replica: Replica) -> None:
        """The replica has answered, so it takes calls, and its manifest is fresh."""


async def watch(
    replica: Replica, owner: Owner, interval: float, may_replace: Callable[[Ailment], bool]
) -> str | Ailment:
    """Returns why the replica is lost, to follow the plugin's name; or why it is to be replaced."""
    probing = asyncio.create_task(_probe(replica, owner, interval, may_replace))
    process = replica.process
    try:
        await asyncio.wait([probing, process.exited if process else probing], return_when="FIRST_COMPLETED")
        return process.ending if process and process.exited.done() else probing.result()
    finally:
        probing.cancel()


async def _probe(
    replica: Replica, owner: Owner, interval: float, may_replace: Callable[[Ailment], bool]
) -> str | Ailment:
    connection, refused = replica.connection, False
    misses = unexcused = 0
    while True:
        if replica.responsive:
            await replica.until_probe(min(interval, _until_overdue(replica) or interval))
        answers, began = connection.answers, time.monotonic()
        try:
            await replica.describe(interval)
        except DescribeFailed as failure:
            if failure.status is StatusCode.UNAVAILABLE:
                if refused:
                    return f"is down at {replica.address}: {failure}"
                replica.responsive, refused = False, True
                await asyncio.sleep(SECOND_CHANCE)
                continue
            refused = False
            if pauses.since(began):
                continue
            if connection.answers != answers:
                # It is finishing calls, so it is only too busy for the probe.
                misses = unexcused = 0
                owner.probed(replica)
                continue
            # A replica that missed a probe gets no new calls. Its running calls then reach their
            # deadlines, so a hung replica cannot look busy for ever.
            if replica.responsive:
                log.warning("plugin %s missed a health probe, and gets no calls until it answers", owner.id)
            replica.responsive = False
            misses += 1
            unexcused = 0 if replica.is_busy else unexcused + 1
            if unexcused >= MAX_MISSES:
                return f"stopped answering: {failure}"
            if misses >= MAX_MISSES and replica.in_background and may_replace(Ailment.BLOCKED):
                return Ailment.BLOCKED
            await asyncio.sleep(began + interval - time.monotonic())
        else:
            misses, unexcused, refused = 0, 0, False
            owner.probed(replica)
            if _until_overdue(replica) == 0 and may_replace(Ailment.STUCK):
                return Ailment.STUCK


def _until_overdue(replica: Replica) -> float | None:
    if not replica.cancelled:
        return None
    # After a pause, the plugin has had no time yet to act on its cancels.
    overdue_since = max(min(each.deadline for each in replica.cancelled), pauses.last_end())
    return max(overdue_since + STUCK_AFTER - time.monotonic(), 0)
