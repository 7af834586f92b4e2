"""One version of a plugin: what the operator configured, its manifest, and an instance for each owner.

Its *first* instance gives the manifest that everybody sees. With a single owner, that one serves the calls
too. Where each owner has their own, the first serves nobody, and stops once it has described the plugin.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Mapping
from functools import partial
from typing import Protocol

from plugbridge.catalog import Catalog
from plugbridge.catalog.unmatched import find_unmatched
from plugbridge.config import Config, PluginConfig
from plugbridge.config.placeholders import Owner
from plugbridge.config.server_folder import private_folder
from plugbridge.core.call import Call, Caller
from plugbridge.core.capabilities import ALL_FEATURES, Features, features_of
from plugbridge.core.concurrency import InFlight, spawn
from plugbridge.core.errors import CallError
from plugbridge.core.manifest import Manifest
from plugbridge.core.outcome import Outcome
from plugbridge.core.shares import User
from plugbridge.plugins.connections import unavailable
from plugbridge.plugins.declared import NOTHING_DECLARED, Declared
from plugbridge.plugins.feed import Feed
from plugbridge.plugins.fleet import Fleet
from plugbridge.plugins.instance import Instance
from plugbridge.plugins.replica import Blueprint
from plugbridge.plugins.settings import Review
from plugbridge.plugins.stored_manifests import StoredManifest

# A call that waited for the manifest comes within this, and need not start the plugin a second time.
LINGER = 1.0
# A failing instance that starts on demand is given up when nobody has called it for this long.
FAILING_LIMIT = 5.0
# An owner's instance may list something new because the plugin was upgraded. That is checked this often.
REFRESH_INTERVAL = 3600.0
# How long a list waits while a plugin is described again for its client.
RELIST_WAIT = 10.0

# Whoever runs a command, or calls a bridge that has no [auth].
LOCAL_CALLER = Caller(correlation_id="")


class Publisher(Protocol):
    config: Config
    """The latest."""
    catalog: Catalog

    def publish(self, plugin: "Plugin") -> None:
        """The plugin has a new manifest."""

    def publish_own(
        self, plugin: "Plugin", owner: Owner, manifest: Manifest | None, *, is_news: bool = True
    ) -> None:
        """An owner has a new manifest, or with None has the shared one. Their clients are told of news."""

    def suggest_listing(self, plugin: "Plugin", owner: Owner) -> None:
        """Tells an owner's clients on this bridge that their next list of tools may differ."""

    async def claim(self, owner: Owner) -> bool:
        """Whether this bridge may start the owner's instances. Raises CallError."""

    def feed(self, plugin: "Plugin", owner: Owner) -> Feed: ...


class Plugin:
    def __init__(
        self, blueprint: Blueprint, fleet: Fleet, publisher: Publisher, stored: StoredManifest | None
    ) -> None:
        """Nothing runs until `start`."""
        self.id, self.config, self.limits = blueprint.id, blueprint.config, blueprint.limits
        self.has_many_owners, self.has_many_users = blueprint.is_one_of_many, blueprint.has_many_users
        self.manifest: Manifest | None = None
        self.instances: dict[Owner, Instance] = {}
        """Those that take calls, and the first."""
        self.superseded: list[Instance] = []
        """Those that only finish their calls, since their user's credentials have changed."""
        self.settled = asyncio.Event()
        """Set once it has a manifest, or has failed to give one."""
        self.describing: asyncio.Task[None] | None = None
        self.calls = InFlight()
        self.retired = False
        """Whether it only finishes the calls that it has."""
        self.review = Review(self.config)
        self._blueprint = blueprint._replace(review=self.review)
        self.fleet = fleet
        self._publisher = publisher
        self._sources = publisher.config.sources
        self._is_on_demand = self.config.on_demand or self.has_many_owners
        self._stored = stored if self._is_on_demand else None
        lone_owner = self.config.owner_of(LOCAL_CALLER.tenant, LOCAL_CALLER.user)
        self._first: Owner = () if self.has_many_owners else lone_owner
        self._failure = "", ""
        """The problem and the diagnosis of a first instance that was given up."""
        self.earlier_restarts = 0
        """Those of its instances that have stopped."""
        self._refresh_at = 0.0
        self._is_stopping = False

    def start(self, *, may_use_stored: bool) -> None:
        if not (self._stored and may_use_stored):
            self._add(self._first)
        self.describing = spawn(self._describe(), f"describing plugin {self.id}")

    @property
    def first(self) -> Instance | None:
        return self.instances.get(self._first)

    @property
    def all_instances(self) -> list[Instance]:
        return [*self.instances.values(), *self.superseded]

    @property
    def has_own_lists(self) -> bool:
        """Whether it lists nothing without a credential, so that each user's list must be recalled."""
        return self.manifest is not None and self.manifest.wants_credential

    @property
    def owners_with_manifests(self) -> list[Owner]:
        """Those who may have one of their own in the catalog."""
        return list(self.instances)

    def instances_of(self, owner: Owner) -> list[Instance]:
        current = [self.instances[owner]] if owner in self.instances else []
        return current + [each for each in self.superseded if each.owner == owner]

    def owner_of(self, caller: Caller) -> Owner:
        return self.config.owner_of(caller.tenant, caller.user) if self.has_many_owners else self._first

    def invoke(self, call: Call) -> Awaitable[Outcome]:
        """Nothing is awaited before the instance is noted, so concurrent first calls share one start."""
        owner = self.owner_of(call.caller)
        instance = self.instances.get(owner)
        if instance is None:
            if self._is_stopping:
                raise unavailable(call, "is stopping")
            instance = self._add(owner, call.caller)
        return instance.invoke(call)

    async def recall(self, caller: Caller) -> None:
        """If it `has_own_lists`, brings the caller's into the catalog, from the store or from the server."""

    async def credential_changed(self, user: User, name: str) -> None:
        """The user has connected or removed it."""

    def wake(self) -> None:
        """For a subscription. It starts no owner's instance: that takes a place, and may belong elsewhere."""
        if not (self.has_many_owners or self.instances or self._is_stopping):
            self._add(self._first)

    def expect_again(self, call: Call, seconds: float) -> None:
        for instance in self.instances_of(self.owner_of(call.caller)):
            instance.expect_again(call, seconds)

    def wants_roots(self, caller: Caller) -> bool:
        """Whether this caller's next call should bring their client's roots."""
        manifest = self._kept_for(self.owner_of(caller)) or self.manifest
        if not (manifest and manifest.takes_roots):
            return False
        instance = self.instances.get(self.owner_of(caller))
        replicas = instance.pool.replicas if instance else []
        return not replicas or any(each.connection.wants_roots for each in replicas)

    @property
    def may_hold_back_an_entry(self) -> bool:
        """Whether a restriction names a tool or a prompt that it may offer only to a more capable client.

        The name would count as mistyped, which restricts all the others, although `list` shows it.
        """
        if self.manifest is None or self.manifest.listed_for in (None, ALL_FEATURES):
            return False
        return any(each.is_mistake for each in find_unmatched(self.id, self.latest, self.manifest))

    def follow_client(self) -> bool:
        """What an older MCP server offers can depend on what its client declares.

        So once that is known, the plugin is described again, unless a call has left state in it.
        Says whether that has begun.
        """
        if self.may_hold_back_an_entry:
            self._blueprint = self._blueprint._replace(declared=Declared(ALL_FEATURES))
        features, first = self._blueprint.declared.features, self.first
        if features is None or self.manifest is None or self.manifest.listed_for in (None, features):
            return False
        if self._is_stopping or (first and (first.is_used or not first.settled.is_set())):
            return False
        if first:
            first.stop("its client has other capabilities than it was told of")
        if not self._stored:
            self._add(self._first)
        self.describing = spawn(self._describe_again(), f"describing plugin {self.id}")
        return True

    async def stop(self) -> None:
        """Cuts off whatever still runs."""
        self._is_stopping = True
        self.settled.set()
        for instance in self.all_instances:
            instance.stop()
        if ending := [each.stopped for each in self.fleet.members if each.is_stopping]:
            await asyncio.wait(ending)
        if self._stored:
            await self._stored.saved()

    def watch_idleness(self) -> None:
        """For when `idle_limit` may have changed."""
        for instance in list(self.instances.values()):
            instance.watch_idleness()

    def probe(self) -> None:
        for instance in self.instances.values():
            for replica in instance.pool.replicas:
                replica.probe_soon()

    @property
    def problem(self) -> str:
        """Why nobody can be served. What befalls one owner's instance is no problem of the plugin's."""
        if self.has_many_owners and self.manifest:
            return ""
        if first := self.first:
            return first.problem
        return self._failure[0] if self.manifest else "is still starting"

    def unlisted(self) -> CallError:
        """The error for a call while the plugin has never given a manifest."""
        error = CallError("unavailable", f"Plugin {self.id} {self.problem}", retryable=True)
        if (first := self.first) and first.refusal:
            first.refusal.explain(error)
        return error

    @property
    def diagnosis(self) -> str:
        first = self.first
        return self.problem and (first.diagnosis if first else self._failure[1] or self.problem)

    @property
    def failure_report(self) -> str:
        """The diagnosis, and then the end of what it printed, such as a traceback."""
        return "\n".join([f"It {self.diagnosis}", *(self.first.last_lines if self.first else ())])

    @property
    def viable(self) -> bool:
        """Whether it serves or could, or has served and is only restarting."""
        first = self.first
        is_coming_back = first and (first.is_restarting or not first.settled.is_set())
        return not self.problem or bool(self.manifest and is_coming_back)

    def described(self, instance: Instance, manifest: Manifest, is_first: bool) -> None:
        if instance.owner != self._first:
            self._publisher.publish_own(self, instance.owner, manifest)
            if is_first and self.manifest and not manifest.offers_the_same(self.manifest):
                self._refresh()
            return
        self.manifest, self._failure = manifest, ("", "")
        self._refresh_at = time.monotonic() + REFRESH_INTERVAL
        self._publisher.publish(self)
        # A later one may hold what calls have added, which will not outlast the process.
        if self._stored and (is_first or not instance.is_used):
            self._stored.save(manifest)
        if not is_first:
            instance.watch_idleness()

    def turned_away(self, instance: Instance, problem: str) -> bool:
        return False

    def stopping(self, instance: Instance) -> None:
        self.earlier_restarts += instance.restarts
        if instance in self.superseded:
            self.superseded.remove(instance)
            return
        del self.instances[instance.owner]
        if instance.owner != self._first:
            self._publisher.publish_own(self, instance.owner, self._kept_for(instance.owner))
        elif instance.settled.is_set():
            self._failure = instance.problem, instance.diagnosis

    def idle_limit(self, instance: Instance) -> float:
        if instance in self.superseded:
            return 0
        if self.manifest is None or (self.manifest.is_empty and instance.owner == self._first):
            return math.inf  # No call could start it again.
        if self.has_many_owners and (self.retired or instance.owner == self._first):
            return 0
        if instance.blueprint.feed.watched:
            return math.inf  # Or its subscribers would stop hearing of changes, and not know it.
        if self._is_on_demand and not instance.is_used:
            return LINGER
        if self._is_on_demand and instance.problem:
            return min(FAILING_LIMIT, self.latest.idle_limit)
        return self.latest.idle_limit

    @property
    def latest(self) -> PluginConfig:
        """For the keys that change with no restart."""
        return self._publisher.config.plugins.get(self.id, self.config)

    def _kept_for(self, owner: Owner) -> Manifest | None:
        """The owner's own manifest, if that outlasts their instance."""
        return None

    def _add(
        self, owner: Owner, caller: Caller | None = None, credentials: Mapping[str, str] = {}
    ) -> Instance:
        declared = self._blueprint.declared
        if self.config.instance_per != "user":
            declared = NOTHING_DECLARED
        elif self.has_many_owners and caller:
            declared = Declared(features_of(caller.capabilities).union(declared.features or ()))
        # A lone user keeps their folder, whether or not the plugin needs credentials.
        is_apart = self.has_many_owners and (self.has_many_users or not owner)
        folder = partial(private_folder, self.id, self._sources, owner if is_apart else None)
        feed = self._publisher.feed(self, owner)
        blueprint = self._blueprint._replace(
            owner=owner,
            folder=folder,
            declared=declared,
            feed=feed,
            known=lambda: self._kept_for(owner) or self.manifest,
            credentials=credentials,
        )
        instance = self.instances[owner] = self.fleet.add(blueprint, self, self.latest.instance_limit)
        if caller and caller.user_name:
            instance.user_name = caller.user_name
        return instance

    async def _describe(self, features: Features | None = None) -> None:
        """Takes the stored manifest if there is one, and otherwise asks the first instance."""
        stored = None
        if self._stored and self._first not in self.instances:
            stored = await self._stored.load(features)
        if stored and self._blueprint.prepare:
            await self._blueprint.prepare(self.id, stored)
        if self._is_stopping:
            return
        if stored and not stored.is_empty and not self.first:
            self.manifest = stored
            self._publisher.publish(self)
        else:
            await self._ask_first()
        # Its client may have been heard from meanwhile. A start that failed would only fail again.
        if self.problem or self._failure[0] or not self.follow_client():
            self.settled.set()

    async def _ask_first(self) -> None:
        first = self.first or self._add(self._first)
        await first.settled.wait()

    async def _describe_again(self) -> None:
        try:
            await asyncio.wait_for(self._describe(self._blueprint.declared.features), RELIST_WAIT)
        except TimeoutError:
            self.settled.set()

    def _refresh(self) -> None:
        """It takes a place only if one is free."""
        has_room = len(self.fleet.members) < self.latest.instance_limit
        if has_room and time.monotonic() >= self._refresh_at and self._first not in self.instances:
            self._refresh_at = time.monotonic() + REFRESH_INTERVAL
            self._add(self._first)
