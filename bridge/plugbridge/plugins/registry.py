"""The running plugins and their catalog: starts them, swaps them on a reload, and announces what changed."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

from plugbridge.catalog import Catalog, owner_of
from plugbridge.catalog.list_changes import list_changes, own_changes
from plugbridge.catalog.toolsets import ToolsetsInForce, may_include
from plugbridge.config import Config, PluginConfig
from plugbridge.config.placeholders import Owner
from plugbridge.core.call import Call, Caller
from plugbridge.core.capabilities import ALL_FEATURES
from plugbridge.core.concurrency import spawn, wait_up_to
from plugbridge.core.errors import CallError
from plugbridge.core.manifest import Manifest
from plugbridge.core.notices import Audience, ListChanged
from plugbridge.core.shares import User
from plugbridge.credentials.vault import Vault
from plugbridge.packages.opening import NOT_FETCHED
from plugbridge.plugins.connections import Connect, Sign, connect
from plugbridge.plugins.declared import NOTHING_DECLARED, Declared
from plugbridge.plugins.feed import Feed
from plugbridge.plugins.fleet import Fleet
from plugbridge.plugins.instance import Instance
from plugbridge.plugins.notices import Notices
from plugbridge.plugins.personal import PersonalPlugin
from plugbridge.plugins.plugin import Plugin
from plugbridge.plugins.replica import Blueprint
from plugbridge.plugins.runners.surroundings import Surroundings
from plugbridge.plugins.settings import Review
from plugbridge.plugins.status import sandbox_status, status_of
from plugbridge.plugins.stored_manifests import StoredManifest
from plugbridge.plugins.succession import has_many_owners, is_personal, may_go_on, runs_as
from plugbridge.state.records import Records
from plugbridge.telemetry.log import log

# The changes of one reload are announced together, unless a plugin takes longer than this to start.
ANNOUNCEMENT_WAIT = 5.0
# Old versions of one plugin that may be finishing calls. Each keeps its processes, so the next must wait.
MAX_DRAINING_VERSIONS = 2
# A client on stdio speaks as soon as it has launched the bridge. A server's handshake waits this long for it.
CLIENT_WAIT = 1.0
# How long a list waits for its user's instances to give theirs. If one takes longer, a notification follows.
RECALL_WAIT = 10.0

# What a bridge is started for: to serve, to make one call, or to say what its plugins offer.
Purpose = Literal["http", "stdio", "call", "list"]


class FailedReload(NamedTuple):
    problem: str
    report: str
    review: Review


class Registry:
    def __init__(
        self,
        config: Config,
        startup_wait: float,
        sign: Sign,
        records: Records,
        notices: Notices,
        vault: Vault,
        *,
        purpose: Purpose,
        on_replaced: Callable[[str], None],
        on_described: Callable[[Plugin], None],
        connect: Connect = connect,
    ) -> None:
        """Requests wait `startup_wait` seconds from now for starting plugins."""
        self.catalog = Catalog(config)
        self.plugins: dict[str, Plugin] = {}
        self.failed_reloads: dict[str, FailedReload] = {}
        """The plugins whose old version goes on serving, because the new one did not start."""
        self.notices = notices
        self.config = config
        self.surroundings = Surroundings(config)
        self.toolsets = ToolsetsInForce(config, self.catalog)
        self.other_holder: Callable[[Owner], Awaitable[object]] | None = None
        """Set if bridges share the owners. It takes an owner's lease, or gives the bridge that has it."""
        self._sign = sign
        self._records = records
        self._vault = vault
        self._purpose = purpose
        # A list is of all that any client could be offered, since the lock is made from it.
        self._declared = Declared(
            ALL_FEATURES if purpose == "list" else None, CLIENT_WAIT if purpose == "stdio" else 0
        )
        self._last_met: object = None
        self._connect = connect
        self._on_replaced = on_replaced
        self._on_described = on_described
        self._startup_ends = time.monotonic() + startup_wait
        self._launched_at_start: list[Plugin] = []
        self._versions: list[Plugin] = []
        """Every version of every plugin that has not stopped."""
        self._fleets: dict[str, Fleet] = {}
        self._retiring: set[asyncio.Task[None]] = set()
        self._replacing: dict[str, tuple[Plugin, asyncio.Task[None]]] = {}
        """By id: a new version that is starting, and the task that will switch to it."""
        self._successors: set[Plugin] = set()
        """New versions whose old one was retired at once. Requests wait for them while they start."""
        self._announced = self.catalog.lists(), self.toolsets.shared
        self._announcement_timer: asyncio.TimerHandle | None = None
        vault.listeners.append(self._on_credential_changed)

    async def start(self, only: Collection[str]) -> None:
        """Launches them all, or `only` those, and does not wait for them."""
        self.plugins = {
            id: self._launch(id, may_use_stored=True) for id in self.config.plugins if not only or id in only
        }
        self._launched_at_start = list(self.plugins.values())
        await asyncio.sleep(0)  # Each replica's task launches its process in its first step.

    @property
    def starting(self) -> bool:
        """Whether requests still wait for the plugins that were launched with the bridge."""
        if self._launched_at_start and (
            time.monotonic() >= self._startup_ends or all(p.settled.is_set() for p in self._launched_at_start)
        ):
            self._launched_at_start = []
        return bool(self._launched_at_start)

    @property
    def ready(self) -> bool:
        """A plugin that goes down later leaves this true: its callers are better off with an error."""
        return not self.starting and any(map(self.catalog.has_heard_from, self.plugins))

    @property
    def is_reloading(self) -> bool:
        return bool(self._replacing)

    async def started(self, name: str = "") -> None:
        """Waits for the plugin whose prefix `name` has, else for all, while they may still be starting."""
        # A list that lacked them now might not be followed by any notification.
        with suppress(TimeoutError):
            async with asyncio.timeout(ANNOUNCEMENT_WAIT):
                await self._succeeded(name)
        await self._described(name)

    async def _described(self, name: str) -> None:
        named = [each for each in self._launched_at_start if each.id == owner_of(name)]
        for plugin in named or self._launched_at_start:
            seconds = self._startup_ends - time.monotonic()
            if not (plugin.settled.is_set() or await wait_up_to(plugin.settled, seconds)):
                return
        # Each of these has a time limit of its own.
        while again := [
            each.describing
            for each in self.plugins.values()
            if each.settled.is_set() and each.describing and not each.describing.done()
        ]:
            await asyncio.wait(again)

    async def recall(
        self, caller: Caller, name: str = "", deadline: float = math.inf, *, hidden_too: bool = False
    ) -> None:
        """Brings the caller's own lists into the catalog: that of the plugin which `name` names, or all."""
        named = self.plugins.get(owner_of(name))
        plugins = [each for each in self.plugins.values() if each.has_own_lists and named in (None, each)]
        plugins = [each for each in plugins if self._is_within_reach(each, caller, hidden_too)]
        if plugins:
            seconds = min(named.config.start_timeout if named else RECALL_WAIT, deadline - time.monotonic())
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(each.recall(caller) for each in plugins)), seconds)

    async def claim(self, owner: Owner) -> bool:
        return not (self.other_holder and await self.other_holder(owner))

    def meet(self, capabilities: Mapping[str, Any]) -> None:
        """Notes what a client declares. A lone user's servers are told of it, as they would be directly."""
        if capabilities == self._last_met or self._has_many_users:
            return
        self._last_met = capabilities
        if self._declared.add(capabilities):
            for plugin in self.plugins.values():
                plugin.follow_client()

    def reload(self, config: Config, touched: Collection[str]) -> list[str]:
        """Applies the settings at once, and begins to replace the plugins that need it and those `touched`.

        Returns the ids of those. It overrides an earlier reload that still waits for a plugin to start.
        """
        self.config = config
        self.surroundings.reconfigure(config)
        too_open = self.surroundings.take_outdated()
        stale = [id for id in config.plugins if id in touched or id in too_open or not self._is_current(id)]
        self.catalog.reconfigure(config, old_versions=[*stale, *self._replacing])
        ended = [id for id, plugin in self.plugins.items() if id in too_open or not self._may_go_on(plugin)]
        for id in ended:
            self.catalog.forget(id)
            self._cancel_replacement(id)
            self.failed_reloads.pop(id, None)
            self._retire(self.plugins.pop(id))
            self._on_replaced(id)
        for id in stale:
            self._cancel_replacement(id)
            self.failed_reloads.pop(id, None)
            new = self._launch(id)
            self.plugins.setdefault(id, new)
            if id in ended:
                self._successors.add(new)
            self._replacing[id] = new, spawn(self._switch_to(new), f"replacing plugin {id}")
        for plugin in self.plugins.values():
            plugin.watch_idleness()
        if stale and self._announcement_timer is None:
            loop = asyncio.get_running_loop()
            self._announcement_timer = loop.call_later(ANNOUNCEMENT_WAIT, self._end_announcement_wait)
        self._announce()
        return stale

    async def replaced(self, ids: Collection[str]) -> None:
        """Waits until none of these plugins has a new version starting."""
        while pending := [task for id, (_, task) in self._replacing.items() if id in ids]:
            await asyncio.wait(pending)

    async def stop(self) -> None:
        """Calls that are still running end as `unavailable`."""
        for id in list(self._replacing):
            self._cancel_replacement(id)
        for task in self._retiring:
            task.cancel()
        await asyncio.gather(*(plugin.stop() for plugin in self._versions))

    def status(self, plugin: Plugin, caller: Caller | None) -> dict[str, Any]:
        status = status_of(plugin, self._other_versions(plugin), caller)
        return status | sandbox_status(plugin, self.surroundings)

    def cancelled_background_calls(self, tenant: str, user: str) -> int:
        """How many of a user's background calls were told to stop, and still run."""
        owners = (), (tenant,), (tenant, user)
        held = (fleet.places.get(owner) for fleet in self._fleets.values() for owner in owners)
        replicas = (replica for places in held if places for replica in places.replicas)
        return sum(work.holder == ((tenant, user), True) for each in replicas for work in each.cancelled)

    def instances(self, plugin: str = "") -> list[Instance]:
        """All that have not been told to stop, in every described version of every plugin, or of that one."""
        versions = (each for each in self._versions if plugin in ("", each.id) and each.manifest)
        return [instance for each in versions for instance in each.all_instances]

    def publish(self, plugin: Plugin) -> None:
        if self.plugins.get(plugin.id) is plugin and plugin.manifest:
            replacement, _ = self._replacing.get(plugin.id, (plugin, None))
            is_old = replacement is not plugin or plugin.id in self.failed_reloads
            self.catalog.publish(plugin.id, plugin.manifest, is_old_version=is_old)
            self._announce()
            self._on_described(plugin)

    def publish_own(
        self, plugin: Plugin, owner: Owner, manifest: Manifest | None, *, is_news: bool = True
    ) -> None:
        if self.plugins.get(plugin.id) is plugin:
            before, after = self.catalog.publish_own(plugin.id, owner, manifest)
            for notice in own_changes(owner, before, after, self.toolsets.shared) if is_news else ():
                self.notices.list_changed(notice, owner, everywhere=True)
            if before is not after:
                self.notices.catalog_changed(owner)

    def suggest_listing(self, plugin: Plugin, owner: Owner) -> None:
        audience = Audience(frozenset(plugin.latest.scopes), frozenset(self.config.toolsets), owner=owner)
        self.notices.list_changed(ListChanged("tools", frozenset([audience])), owner)

    def feed(self, plugin: Plugin, owner: Owner) -> Feed:
        return self.notices.feed(plugin.id, owner, plugin.has_many_owners)

    async def wait_for_owner(self, name: str, deadline: float) -> None:
        """For a name that is not in the catalog, whose plugin may still be starting.

        Raises `unavailable` if that plugin has never sent a manifest, since the name may well be right.
        """
        try:
            await asyncio.wait_for(self._described(name), deadline - time.monotonic())
            if waited_for := self._starting_successors(name):
                seconds = max(each.config.call_timeout for each in waited_for)
                await asyncio.wait_for(self._succeeded(name), min(seconds, deadline - time.monotonic()))
        except TimeoutError:
            message = "The time that the client allowed ran out while plugins were starting."
            raise CallError("deadline_exceeded", message, retryable=True) from None
        owner = self.plugins.get(owner_of(name))
        if owner and not self.catalog.has_heard_from(owner.id):
            raise owner.unlisted()

    def _starting_successors(self, name: str) -> list[Plugin]:
        """That of the plugin whose prefix `name` has, else all."""
        named = self.plugins.get(owner_of(name))
        return [each for each in self._successors if named in (None, each) and not each.settled.is_set()]

    async def _succeeded(self, name: str) -> None:
        while starting := self._starting_successors(name):  # Another reload may replace one meanwhile.
            await starting[0].settled.wait()

    @property
    def _has_many_users(self) -> bool:
        return self.config.auth is not None and self._purpose in ("http", "list")

    def _is_within_reach(self, plugin: Plugin, caller: Caller, hidden_too: bool) -> bool:
        """A start for a list gives it the caller's credentials, so it must be one that they can use."""
        if not caller.has(plugin.latest.scopes) or (plugin.latest.hidden and not hidden_too):
            return False
        return not caller.view or any(
            may_include(each, plugin.id, self.config) for each in caller.view.toolsets
        )

    def _on_credential_changed(self, user: User, name: str) -> None:
        for plugin in self._versions:
            if name in plugin.config.needed_credentials:
                spawn(plugin.credential_changed(user, name), f"following a credential of plugin {plugin.id}")

    def _may_go_on(self, plugin: Plugin) -> bool:
        new = self.config.plugins.get(plugin.id)
        if new is None:
            return False
        return self._awaits_its_package(plugin) or may_go_on(plugin, new, self._has_many_users)

    def _launch(self, id: str, *, may_use_stored: bool = False) -> Plugin:
        """A reload does not use the stored manifest, since it must learn whether the new version starts."""
        config, settings = self.config, self.config.plugins[id]
        has_many = has_many_owners(settings, self._has_many_users)
        knows_its_client = not (has_many and self._has_many_users) or self._purpose == "list"
        blueprint = Blueprint(
            id,
            settings,
            config.limits,
            self._sign,
            self._connect,
            self.catalog.prepare,
            credentials_of=partial(self._credentials_of, id, settings),
            surroundings=self.surroundings,
            is_one_of_many=has_many,
            has_many_users=self._has_many_users,
            declared=self._declared if knows_its_client else NOTHING_DECLARED,
        )
        stored = StoredManifest(self._records, id, settings, config.sources, has_many)
        fleet = self._fleets.setdefault(id, Fleet(self._has_other_users))
        is_serving = self._purpose in ("http", "stdio")
        if is_personal(settings):
            plugin: Plugin = PersonalPlugin(
                blueprint,
                fleet,
                self,
                stored,
                self._vault,
                is_serving=is_serving,
                is_for_review=self._purpose == "list",
                earlier=self.plugins.get(id),
            )
        else:
            plugin = Plugin(blueprint, fleet, self, stored if is_serving else None)
        self._versions.append(plugin)
        if not self._awaits_its_package(plugin):
            plugin.start(may_use_stored=may_use_stored)
        return plugin

    def _awaits_its_package(self, plugin: Plugin) -> bool:
        """It runs nothing, and counts as starting until a reload brings the outcome of the fetch."""
        return self._purpose in ("http", "stdio") and plugin.config.obstacle == NOT_FETCHED

    async def _credentials_of(self, id: str, config: PluginConfig, owner: Owner) -> dict[str, str]:
        """An old version gets none that a reload has taken from it, or that is now another server's."""
        latest = self.config.plugins.get(id)
        if len(owner) < 2 or latest is None or latest.own_credential != config.own_credential:
            return {}
        names = [name for name in config.needed_credentials if name in latest.granted_credentials]
        return await self._vault.values((owner[0], owner[1]), names)

    def _other_versions(self, plugin: Plugin) -> list[Plugin]:
        return [each for each in self._versions if each.id == plugin.id and each is not plugin]

    def _has_other_users(self, call: Call) -> bool:
        """Whether anyone but this call's user can call the bridge, so that places must be kept for them."""
        auth, caller = self.config.auth, call.caller
        is_on_stdio = caller.unrestricted and not call.judging
        if auth is None or is_on_stdio:
            return False
        return auth.jwt is not None or any(
            (token.tenant, token.user) != (caller.tenant, caller.user) for token in auth.tokens
        )

    def _is_current(self, id: str) -> bool:
        plugin = self._replacing[id][0] if id in self._replacing else self.plugins.get(id)
        if plugin is None or id in self.failed_reloads or (plugin.settled.is_set() and not plugin.viable):
            return False
        is_same = runs_as(plugin, self.config.plugins[id], self._has_many_users)
        return is_same and plugin.limits == self.config.limits

    async def _switch_to(self, new: Plugin) -> None:
        await new.settled.wait()
        if not new.problem and self.plugins[new.id] is not new:
            await self._until_it_may_drain(self.plugins[new.id])
        del self._replacing[new.id]
        old = self.plugins[new.id]
        if old is not new and new.problem and old.viable:
            message = "plugin %s was not reloaded, and its old version goes on serving: it %s"
            log.error(message, new.id, new.problem)  # The details were logged as it failed.
            self.failed_reloads[new.id] = FailedReload(new.problem, new.failure_report, new.review)
            self._retire(new)
        elif old is not new:
            for owner in old.owners_with_manifests:
                self.publish_own(old, owner, None)
            self.plugins[new.id] = new
            self._retire(old)
            self._on_replaced(new.id)
            self.publish(new)
            new.follow_client()
        self._announce()

    async def _until_it_may_drain(self, current: Plugin) -> None:
        """Waits until retiring this version would not leave too many draining."""
        while current.calls.count:
            draining = [each for each in self._other_versions(current) if each.retired and each.calls.count]
            if len(draining) < MAX_DRAINING_VERSIONS:
                return
            message = (
                "plugin %s has %d old versions that are finishing calls; its new version waits for one to end"
            )
            log.warning(message, current.id, len(draining))
            waits = [asyncio.create_task(each.calls.drained()) for each in (current, *draining)]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()

    def _cancel_replacement(self, id: str) -> None:
        if id in self._replacing:
            new, task = self._replacing.pop(id)
            task.cancel()
            if new is not self.plugins[id]:
                self._retire(new)

    def _retire(self, plugin: Plugin) -> None:
        async def retire() -> None:
            await plugin.calls.drained()
            await plugin.stop()
            self._versions.remove(plugin)

        self._successors.discard(plugin)
        plugin.retired = True
        plugin.watch_idleness()
        task = spawn(retire(), f"stopping the old version of plugin {plugin.id}")
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)

    def _end_announcement_wait(self) -> None:
        self._announcement_timer = None
        self._announce()

    def _announce(self) -> None:
        """It follows every change to the catalog."""
        self.toolsets.check(self.config)
        self.notices.catalog_changed()
        if self._announcement_timer:
            if self._replacing:
                return
            self._announcement_timer.cancel()
            self._announcement_timer = None
        before, self._announced = self._announced, (self.catalog.lists(), self.toolsets.shared)
        if self.starting:  # No client has a list yet that could be out of date.
            return
        for notice in list_changes(*before, *self._announced):
            self.notices.list_changed(notice)
