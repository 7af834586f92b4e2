"""Decides when to reload: on SIGHUP, when a file changes, or when a package has been fetched."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec.structs import replace

from plugbridge.bridge import Bridge
from plugbridge.config import Config, ConfigError
from plugbridge.config.access import AuthConfig
from plugbridge.config.files import Stamps, blind_spots, matching, plugin_files, settings_files, stamps_of
from plugbridge.config.tightening import tightened
from plugbridge.core.concurrency import spawn
from plugbridge.core.secrets import redact
from plugbridge.packages.fetching import Pin, missing, with_obstacles
from plugbridge.packages.opening import opened, packages_in
from plugbridge.reload.fetcher import Fetcher
from plugbridge.telemetry.log import log

# A few files are polled, which works for editors that rename, mounted volumes and ConfigMaps alike.
# A change must also hold still for this long, so that a file is not read half written.
POLL_INTERVAL = 0.25
_FAULT = "a fault in the bridge; its log has the details"
# A change to one of these has no effect until the bridge is restarted.
_FIXED_AT_START: dict[str, Callable[[Config], object]] = {
    "state.url": lambda config: config.state.url,
    "state.file": lambda config: config.state.file,
    "state.dir": lambda config: config.state.dir,
    "llm.listen": lambda config: (
        config.llm and config.llm.listen and (config.llm.listen, config.llm.advertise, config.llm.tls)
    ),
    "limits.request_size": lambda config: config.limits.request_size,
}


class Reloader:
    def __init__(self, config: Config, load: Callable[[], Config], *, watch: bool) -> None:
        """Make it before the plugins are launched, so that it misses no edit."""
        self._first = config
        self._load = load
        self._watch = watch
        self._is_requested = self._has_fetched = False
        self._woken = asyncio.Event()
        self._fetcher = Fetcher(self._woken_for_a_fetch)
        self._held: Config | None = None
        """What a reload has read, while it waits for packages. With `watch`, it outlasts a failed fetch."""
        self._warned: list[str] = []
        self._follow(config)
        self._running = _plugin_stamps(config)
        self._seen = stamps_of(settings_files(config)) | _merged(self._running)

    def request(self) -> None:
        self._is_requested = True
        self._woken.set()

    async def run(self, bridge: Bridge) -> None:
        """No reload waits for an earlier one's plugins or packages, so a change of access counts at once."""
        try:
            while True:
                with _refusing(bridge, is_news=False):
                    await self._follow_fetches(bridge)
                retry = bridge.reload_error not in ("", _FAULT) and self._held is None
                cause = await self._until_wanted(retry=retry)
                if cause != "fetch":
                    with _refusing(bridge, is_news=cause == "change"):
                        await self._read_again(bridge)
        finally:
            self._fetcher.want(())

    async def _read_again(self, bridge: Bridge) -> None:
        if self._is_requested:
            self._fetcher.retry_now()
        self._is_requested, self._held = False, None
        self._seen = await asyncio.to_thread(self._look)
        try:
            config = self._load()
            if not (lacking := _newly_missing(config, bridge.config)):
                await self._reload(bridge, config)
                return
        except Exception:
            await _tighten_access(bridge, "the configuration has a mistake")
            raise
        self._held, bridge.reload_error = config, ""
        await _tighten_access(bridge, "the reload waits for a package")
        log.info("the old configuration goes on serving until these are fetched: %s", ", ".join(lacking))

    async def _follow_fetches(self, bridge: Bridge) -> None:
        """Fetches what is missing, and acts on the fetches that have ended. It reads no configuration."""
        self._has_fetched = False
        needed = _newly_missing(self._held, bridge.config) if self._held else {}
        if self._held and not needed:
            held, self._held = self._held, None
            self._woken_for_a_fetch()  # The next round fetches for whichever configuration then serves.
            await self._reload(bridge, held)
            return
        wanted = {*missing(bridge.config).values(), *needed.values()}
        self._fetcher.want(wanted)
        problems = self._fetcher.problems
        if (config := opened(with_obstacles(bridge.config, problems))) != bridge.config:
            await bridge.reload(config, ())
        for id, pin in needed.items():
            if problem := problems.get(pin):
                if not self._watch:
                    self._held = None
                    self._woken_for_a_fetch()
                raise ConfigError(f"plugins.{id}: {problem}")

    def _woken_for_a_fetch(self) -> None:
        self._has_fetched = True
        self._woken.set()

    async def _reload(self, bridge: Bridge, config: Config) -> None:
        if config.budget is not None:
            await bridge.state.ledger.check()
        if config.auth is None and bridge.config.auth is not None:
            # Revoking the last token must not let everyone on this machine in.
            log.warning("[auth] is gone, so nobody is let in over HTTP; restart to serve without it")
            config = replace(config, auth=AuthConfig())
        if bridge.config.locked and not config.locked:
            log.warning("`locked = true` is gone, so the lock no longer withholds anything")
        for key, read in _FIXED_AT_START.items():
            if read(config) != read(self._first):
                log.warning("the change to %s takes full effect only after a restart", key)
        self._follow(config)
        stamps = await asyncio.to_thread(_plugin_stamps, config)
        settings = stamps_of(settings_files(config))
        self._seen = {file: self._seen.get(file, now) for file, now in settings.items()} | _merged(stamps)
        config = with_obstacles(config, self._fetcher.problems)
        replacing = await bridge.reload(config, {id for id in stamps if stamps[id] != self._running.get(id)})
        self._running, bridge.reload_error = stamps, ""

        async def report() -> None:
            await bridge.registry.replaced(replacing)
            if not bridge.is_draining:
                log.info("reloaded")

        spawn(report(), "the reload")

    def _look(self) -> Stamps:
        """The files that are known, and any new ones that match a `watch` pattern."""
        return stamps_of([*self._seen, *matching(self._patterns)])

    def _follow(self, config: Config) -> None:
        self._patterns = [pattern for plugin in config.plugins.values() for pattern in plugin.watch_patterns]
        if self._watch:
            warnings = [each for id, plugin in config.plugins.items() for each in blind_spots(id, plugin)]
            for warning in warnings:
                if warning not in self._warned:
                    log.warning("%s", warning)
            self._warned = warnings

    async def _until_wanted(self, *, retry: bool) -> Literal["change", "retry", "fetch"]:
        """A refused configuration is tried at each poll, since a file that it names may have appeared."""
        last = self._seen
        while not (self._is_requested or self._has_fetched):
            self._woken.clear()
            try:
                await asyncio.wait_for(self._woken.wait(), POLL_INTERVAL if self._watch else None)
            except TimeoutError:
                now = await asyncio.to_thread(self._look)
                changed, holds_still = now != self._seen, now == last
                if holds_still and (changed or retry):
                    return "change" if changed else "retry"
                last = now
        return "change" if self._is_requested else "fetch"


def _newly_missing(new: Config, running: Config) -> dict[str, Pin]:
    """A plugin that is already down for want of its package must not hold up every other edit."""
    lacked = {id: entry.sha256 for id, entry in packages_in(running).items()}
    return {id: pin for id, pin in missing(new).items() if lacked.get(id) != pin.sha256}


@contextmanager
def _refusing(bridge: Bridge, *, is_news: bool) -> Iterator[None]:
    """A refusal is logged if its reason is new, or if it `is_news` because the operator has acted."""
    try:
        yield
    except ConfigError as error:
        reason = redact(str(error))
        if is_news or reason != bridge.reload_error:
            log.error("not reloaded, and the old configuration goes on serving: %s", reason)
        bridge.reload_error = reason
    except Exception:
        log.exception("not reloaded, because of a fault in the bridge")
        bridge.reload_error = _FAULT


async def _tighten_access(bridge: Bridge, why: str) -> None:
    """A mistake or a download elsewhere in the same edit must not keep a revoked token working."""
    try:
        config = await asyncio.to_thread(tightened, bridge.config)
        if config != bridge.config:
            await bridge.reload(config, ())
            log.warning("%s, so only its changes to access take effect", why)
    except Exception:
        log.exception("changes to access were not applied, because of a fault in the bridge")


def _plugin_stamps(config: Config) -> dict[str, Stamps]:
    return {id: stamps_of(plugin_files(plugin)) for id, plugin in config.plugins.items()}


def _merged(stamps: dict[str, Stamps]) -> Stamps:
    return {file: stamp for each in stamps.values() for file, stamp in each.items()}
