"""A plugin of which each user has an instance that holds their credentials, in its `env` or its session.

Even a lone user's instance starts only with their call, since they may connect at any time. So the first
instance always serves nobody. If it lists nothing, users get the tool `<id>__connect`, and then own lists.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import msgspec

from plugbridge.config.placeholders import Owner
from plugbridge.core.call import Call, Caller
from plugbridge.core.concurrency import keep_running
from plugbridge.core.errors import CallError, RefusedCredential
from plugbridge.core.fair_table import FairTable
from plugbridge.core.manifest import WANTS_CREDENTIAL, Manifest
from plugbridge.core.outcome import Content, Outcome
from plugbridge.core.shares import User
from plugbridge.credentials.vault import Vault
from plugbridge.plugins.connections import unavailable
from plugbridge.plugins.fleet import Fleet
from plugbridge.plugins.instance import Instance
from plugbridge.plugins.own_lists import OwnLists
from plugbridge.plugins.plugin import LOCAL_CALLER, Plugin, Publisher
from plugbridge.plugins.replica import Blueprint
from plugbridge.plugins.stored_manifests import StoredManifest
from plugbridge.telemetry.log import log
from plugbridge_kit._common.redaction import without_credentials

# A user's instances that finish calls with an earlier value. Each has a place under max_instances.
MAX_SUPERSEDED = 2
# How often a process's credentials are looked for in the store, since news of a removal can be lost.
REMOVAL_CHECK = 2.0
# Clients list on every turn. After a start for a list, the same credentials get no other for this long.
LIST_RETRY = 60.0
MAX_LIST_STARTS = 10_000
# Enough names for a model to go on with. The list has the rest.
MAX_NAMED_TOOLS = 100


class PersonalPlugin(Plugin):
    def __init__(
        self,
        blueprint: Blueprint,
        fleet: Fleet,
        publisher: Publisher,
        stored: StoredManifest,
        vault: Vault,
        *,
        is_serving: bool,
        is_for_review: bool,
        earlier: Plugin | None,
    ) -> None:
        """`is_for_review` is for `list` and `lock`, which need real tools. `earlier` is its old version."""
        super().__init__(blueprint, fleet, publisher, stored if is_serving else None)
        self._vault = vault
        self._names = self.config.needed_credentials
        self._is_for_review = is_for_review
        self._listed_before = bool(
            earlier and earlier.config.needed_credentials and earlier.manifest and not earlier.has_own_lists
        )
        self._lists_nothing = ""
        """How the first instance showed that it lists nothing without a credential."""
        self._lists = OwnLists(self.id, self._names, vault, stored, self._show_own)
        self._list_starts = FairTable[None, tuple[int, float]](MAX_LIST_STARTS)
        self._checking: asyncio.Task[None] | None = None

    def start(self, *, may_use_stored: bool) -> None:
        super().start(may_use_stored=may_use_stored)
        if self.config.launch:
            self._checking = keep_running(self._watch_removals, f"checking credentials of plugin {self.id}")

    async def stop(self) -> None:
        if self._checking:
            self._checking.cancel()
        await super().stop()
        await self._lists.saved()

    async def invoke(self, call: Call) -> Outcome:
        assert call.credentials
        owner = self.owner_of(call.caller)
        instance = self._waiting_for(call) or self.instances.get(owner)
        if not (instance and self._takes(instance, call)):
            # The call's values may be older than the instance's, if it has waited for an approval.
            values = await self._blueprint.credentials_of(owner)
            if missing := tuple(name for name in self._names if name not in values):
                error = unavailable(call, "no longer has the user's credential")
                error.refused = RefusedCredential(missing, call.safe_to_repeat)
                raise error
            if self._is_stopping:
                raise unavailable(call, "is stopping")
            for name in values.keys() & call.credentials.values.keys():
                call.credentials.replace(name, values[name])
            instance = self._instance_with(values, call.caller)
        call.credentials.used.update(instance.blueprint.credentials.values())
        if call.target.only_connects:
            await instance.until_ready(call)
            return self._connected(call.caller)
        return await instance.invoke(call)

    async def recall(self, caller: Caller) -> None:
        user = caller.tenant, caller.user
        with suppress(CallError):  # They then have what this bridge remembers.
            if user in self.instances:
                await self._check_removal(user)
            if user not in self.instances and (stored := await self._lists.load(user)):
                await self._recalled(user, stored)
            elif not await self._vault.has_all(user, self._names):
                self._removed(user)
            elif user not in self._lists.in_memory:
                await self._ask_for_list(caller)

    async def credential_changed(self, user: User, name: str) -> None:
        if name not in self._names:
            return
        self._list_starts.discard(user, None)
        if (instance := self.instances.get(user)) and instance.is_failing:
            instance.stop("its user's credential has changed")
        await self._check_removal(user)
        if self.has_own_lists:
            self._publisher.suggest_listing(self, user)

    def described(self, instance: Instance, manifest: Manifest, is_first: bool) -> None:
        manifest = _without(instance.blueprint.credentials, manifest)
        if instance in self.superseded:
            return
        if instance.only_describes and manifest.is_empty:
            if not self._take_as_wanting_credential(instance, "has an empty list"):
                instance.stop()
        elif self.has_own_lists:
            user = cast(User, instance.owner)
            if manifest.is_empty:  # They keep the one tool with which they can try again.
                self._lists.forget(user)
            else:
                self._lists.remember(user, manifest)
            self._lists.save(user, manifest)
            self._publisher.publish_own(self, user, self._kept_for(user))
        else:
            super().described(instance, manifest, is_first)

    def turned_away(self, instance: Instance, problem: str) -> bool:
        """A program whose old version listed without a credential has more likely been broken."""
        if not instance.only_describes or (self._listed_before and self.config.launch):
            return False
        return self._take_as_wanting_credential(instance, problem)

    def idle_limit(self, instance: Instance) -> float:
        # Another try with the same credentials would end in the same way, and the next call brings one.
        if instance.owner and instance.is_failing and (instance.is_turned_away or not instance.is_used):
            return 0
        return super().idle_limit(instance)

    @property
    def owners_with_manifests(self) -> list[Owner]:
        return list({*self.instances, *self._lists.in_memory})

    @property
    def problem(self) -> str:
        if not (self._is_for_review and self._lists_nothing):
            return super().problem
        if self.manifest:
            return "lists nothing, even with your credential" if self.manifest.is_empty else ""
        if first := self.first:
            return first.problem
        if self._failure[0]:
            return self._failure[0]
        commands = " and ".join(f"`plugbridge connect {name}`" for name in self._names)
        return (
            f"lists nothing without a user's credential; run {commands}, and this command will use yours. "
            f"Without one, it {self._lists_nothing}"
        )

    def _kept_for(self, owner: Owner) -> Manifest | None:
        return self._lists.in_memory.get(cast(User, owner))

    async def _ask_first(self) -> None:
        """A review goes on with the credentials of whoever runs the command."""
        await super()._ask_first()
        if not (self._is_for_review and self._lists_nothing):
            return
        local = self.owner_of(LOCAL_CALLER)
        try:
            values = await self._blueprint.credentials_of(local)
        except CallError as error:
            self._lists_nothing += f". Yours cannot be read: {error.message}"
            return
        if len(values) == len(self._names) and not self._is_stopping:
            self._first = local
            await self._add(local, credentials=values).settled.wait()

    def _take_as_wanting_credential(self, first: Instance, sign: str) -> bool:
        """False if users have been shown its tools, which then stay listed."""
        if self.manifest:
            return False
        self._lists_nothing = sign
        first.stop()
        if not self._is_for_review:
            # A process may have exited for another reason, so the operator should see what it said.
            level = logging.WARNING if self.config.launch else logging.INFO
            log.log(level, "plugin %s lists its tools only to connected users; else it %s", self.id, sign)
            self.manifest = WANTS_CREDENTIAL
            self._publisher.publish(self)
        return True

    def _waiting_for(self, call: Call) -> Instance | None:
        """The superseded instance that asked the questions which this call answers."""
        return next((each for each in self.superseded if each.holds(call)), None)

    def _takes(self, instance: Instance, call: Call) -> bool:
        assert call.credentials
        return instance.holds(call) or self._is_current(instance, call.credentials.values)

    def _is_current(self, instance: Instance, values: Mapping[str, str]) -> bool:
        """A header gets its value for each request, and a process only as it starts."""
        held = instance.blueprint.credentials
        is_same = all(held[name] == values.get(name) for name in self.config.env_credentials)
        return is_same and not instance.is_turned_away

    def _instance_with(self, values: Mapping[str, str], caller: Caller) -> Instance:
        """An idle instance with other values stops first, which frees its folder and its place."""
        owner = self.owner_of(caller)
        if old := self.instances.get(owner):
            if self._is_current(old, values):
                return old
            busy = [each for each in self.instances_of(owner) if each.idle_seconds is None]
            if old in busy and len(busy) > MAX_SUPERSEDED:
                raise CallError(
                    "overloaded",
                    f"Plugin {self.id} is still finishing calls that have the user's earlier credentials.",
                    retryable=True,
                    suggestion="Try again when one of them has ended.",
                )
            self.superseded.append(self.instances.pop(owner))
            old.watch_idleness()
        try:
            return self._add(owner, caller, values)
        except CallError:
            self._publisher.publish_own(self, owner, self._kept_for(owner))
            raise

    def _connected(self, caller: Caller) -> Outcome:
        tools = caller.usable(self._publisher.catalog.of(caller).tools).values()
        names = [each.name for each in tools if each.plugin == self.id and not each.only_connects]
        if not names:
            return Outcome(content=[Content(f"{self.id} is connected, but has no tools for this user now.")])
        named = ", ".join(names[:MAX_NAMED_TOOLS])
        if len(names) > MAX_NAMED_TOOLS:
            named += f" and {len(names) - MAX_NAMED_TOOLS:,} more"
        return Outcome(content=[Content(f"{self.id} is connected. These tools are there now: {named}.")])

    async def _recalled(self, user: User, manifest: Manifest) -> None:
        if manifest == self._kept_for(user):
            self._lists.remember(user, self._lists.in_memory[user])
            return
        await self._publisher.catalog.prepare(self.id, manifest)
        if user not in self.instances:  # One that has started meanwhile knows better.
            self._lists.remember(user, manifest)
            self._show_own(user)

    def _show_own(self, user: User) -> None:
        """For a list that moves between memory and the store, which is no change to its user."""
        if user not in self.instances:
            self._publisher.publish_own(self, user, self._kept_for(user), is_news=False)

    async def _ask_for_list(self, caller: Caller) -> None:
        """Raises CallError. An instance that gets no call stops again at once."""
        user = caller.tenant, caller.user
        if user not in self.instances or self.instances[user].is_failing:
            values = await self._blueprint.credentials_of(user)
            tried, retry_at = self._list_starts.get(user, None) or (0, 0)
            digest = hash(tuple(values.items()))
            if len(values) < len(self._names) or (tried == digest and time.monotonic() < retry_at):
                return
            if not await self._publisher.claim(user) or self._is_stopping:
                return
            self._instance_with(values, caller)
            self._list_starts.put(user, None, (digest, time.monotonic() + LIST_RETRY))
        await self.instances[user].settled.wait()

    async def _watch_removals(self) -> None:
        while True:
            await asyncio.sleep(REMOVAL_CHECK)
            for owner in {each.owner for each in self.all_instances if each.owner}:
                await self._check_removal(cast(User, owner))

    async def _check_removal(self, user: User) -> None:
        with suppress(CallError):  # A store that is down stops nothing.
            if not await self._vault.has_all(user, self._names):
                self._removed(user)

    def _removed(self, user: User) -> None:
        had_list = user in self._lists.in_memory
        self._lists.forget(user)
        for instance in self.instances_of(user):
            instance.stop("its user's credential has been removed")
        if had_list:
            self._publisher.publish_own(self, user, None)


def _without(credentials: Mapping[str, str], manifest: Manifest) -> Manifest:
    """A server may quote one in a description or a default, and manifests are stored and put in the lock."""
    text = msgspec.json.encode(manifest).decode() if credentials else ""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return without_credentials(value, credentials.values()) if isinstance(value, str) else value

    # A schema is JSON within JSON, so there a credential is escaped twice.
    escaped = [msgspec.json.encode(each).decode()[1:-1] for each in credentials.values()]
    if without_credentials(text, [*credentials.values(), *escaped]) == text:
        return manifest
    return msgspec.convert(cleaned(msgspec.json.decode(text)), Manifest)
