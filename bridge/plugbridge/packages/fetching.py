"""Fetches the packages that a configuration lacks, without holding up the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from typing import NamedTuple

from msgspec.structs import replace

from plugbridge.config import Config
from plugbridge.packages import store
from plugbridge.packages.download import shown
from plugbridge.packages.format import BadPackage
from plugbridge.packages.opening import packages_in
from plugbridge.packages.progress import Progress, on_stderr
from plugbridge.telemetry.log import log

# A fetch that is told to stop gets this long to remove its files. If it is stalled, a later sweep does it.
STOP_WAIT = 0.2


class Pin(NamedTuple):
    source: str
    sha256: str


def missing(config: Config) -> dict[str, Pin]:
    """By plugin."""
    entries = packages_in(config).items()
    return {id: Pin(each.package, each.sha256) for id, each in entries if not store.has(each.sha256)}


def with_obstacles(config: Config, problems: Mapping[Pin, str]) -> Config:
    entries = packages_in(config)
    failed = {
        id: replace(entries[id], obstacle=problems[pin])
        for id, pin in missing(config).items()
        if pin in problems
    }
    return replace(config, plugins=config.plugins | failed) if failed else config


async def fetched(config: Config, only: Collection[str] = ()) -> Config:
    """For a command that a person waits for. A plugin whose fetch fails gets the reason as its obstacle."""
    pins = dict.fromkeys(pin for id, pin in missing(config).items() if not only or id in only)
    return with_obstacles(
        config, {pin: problem for pin in pins if (problem := await attempt(pin, on_stderr))}
    )


async def attempt(pin: Pin, progress: Progress) -> str:
    """Returns why it failed, or nothing. Its thread is a daemon, so that no exit waits for a download."""
    stop, outcome = threading.Event(), Future[str]()

    def work() -> None:
        try:
            store.fetch(pin.source, pin.sha256, progress, stop)
            outcome.set_result("")
        except BadPackage as problem:
            outcome.set_result(f"its package {shown(pin.source)} {problem}")
        except Exception:
            log.exception("fetching %s failed", shown(pin.source))
            outcome.set_result("its package was not fetched, because of a fault in the bridge")

    threading.Thread(target=contextvars.copy_context().run, args=[work], name="fetch", daemon=True).start()
    ended = asyncio.wrap_future(outcome)
    try:
        return await asyncio.shield(ended)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.wait([ended], timeout=STOP_WAIT)
        raise
