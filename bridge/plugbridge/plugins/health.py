"""Watches one serving replica until it has to go."""

import asyncio
import time
from collections.abc import Callable
from enum import Enum
from typing import Any

from plugbridge.core import pauses
from plugbridge.plugins.connections import DescribeFailed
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


async def watch(replica: Replica, may_replace: Callable[[Ailment], bool]) -> str | Ailment:
    """Returns why the replica is lost, to follow the plugin's name; or why it is to be replaced."""
    probing = asyncio.create_task(_probe(replica, may_replace))
    try:
        endings: list[asyncio.Future[Any]] = [probing, replica.loss]
        await asyncio.wait(endings, return_when="FIRST_COMPLETED")
        return replica.loss.result() if replica.loss.done() else probing.result()
    finally:
        probing.cancel()


async def _probe(replica: Replica, may_replace: Callable[[Ailment], bool]) -> str | Ailment:
    plugin, interval = replica.blueprint.id, replica.blueprint.config.probe_interval
    refused = False
    misses = unexcused = 0
    while True:
        if replica.responsive:
            await replica.until_probe(min(interval, _until_overdue(replica) or interval))
        began = time.monotonic()
        try:
            await replica.describe(interval)
        except DescribeFailed as failure:
            if failure.unreachable:
                if refused:
                    where = f" at {replica.address}" if replica.address else ""
                    return f"is down{where}: {failure}"
                replica.responsive, refused = False, True
                await asyncio.sleep(SECOND_CHANCE)
                continue
            refused = False
            if pauses.since(began):
                continue
            if replica.heard_at > began:
                # It is finishing calls, so it is only too busy for the probe.
                misses = unexcused = 0
                replica.revive()
                continue
            # A replica that missed a probe gets no new calls. Its running calls then reach their
            # deadlines, so a hung replica cannot look busy for ever.
            if replica.responsive:
                log.warning("plugin %s missed a health probe, and gets no calls until it answers", plugin)
            replica.responsive = False
            misses += 1
            unexcused = 0 if _is_busy(replica) else unexcused + 1
            if unexcused >= MAX_MISSES:
                return f"stopped answering: {failure}"
            if misses >= MAX_MISSES and replica.in_background and may_replace(Ailment.BLOCKED):
                return Ailment.BLOCKED
            await asyncio.sleep(began + interval - time.monotonic())
        else:
            misses, unexcused, refused = 0, 0, False
            if _until_overdue(replica) == 0 and may_replace(Ailment.STUCK):
                return Ailment.STUCK


def _is_busy(replica: Replica) -> bool:
    """Whether it has work that excuses its silence. Each call does until its deadline."""
    return replica.calls > 0 or any(each.deadline > time.monotonic() for each in replica.cancelled)


def _until_overdue(replica: Replica) -> float | None:
    if not replica.cancelled:
        return None
    # After a pause, the plugin has had no time yet to act on its cancels.
    overdue_since = max(min(each.deadline for each in replica.cancelled), pauses.last_end())
    return max(overdue_since + STUCK_AFTER - time.monotonic(), 0)
