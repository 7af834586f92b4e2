"""One running copy of a plugin: its connection, its runner if it was launched, and the work that it holds."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from plugbridge.config import Limits, PluginConfig
from plugbridge.config.placeholders import Owner, credentials_in
from plugbridge.core.call import Call
from plugbridge.core.concurrency import wait_up_to
from plugbridge.core.errors import CallError
from plugbridge.core.manifest import Manifest
from plugbridge.core.outcome import Outcome
from plugbridge.core.shares import User
from plugbridge.plugins.connections import (
    Connect,
    Connection,
    CredentialsOf,
    DescribeFailed,
    Lost,
    Setup,
    Sign,
    connect,
    no_credentials,
)
from plugbridge.plugins.declared import NOTHING_DECLARED, Declared
from plugbridge.plugins.feed import UNHEARD, Feed
from plugbridge.plugins.promise import Promise, promise_of
from plugbridge.plugins.runners import Runner, StartFailed
from plugbridge.plugins.runners.local import LocalRunner
from plugbridge.plugins.runners.process import UsersPart
from plugbridge.plugins.runners.surroundings import Surroundings
from plugbridge.plugins.settings import Review
from plugbridge.telemetry.log import log
from plugbridge_kit._common.logfmt import one_line

# How long an answer is held for the new manifest that it announced. After that, the next probe will do.
REFRESH_WAIT = 1.0

next_incarnation = itertools.count(1).__next__

# Whose work it is, and whether it is a background call.
Holder = tuple[User, bool]


def holder_of(call: Call) -> Holder:
    return (call.caller.tenant, call.caller.user), bool(call.target.background)


class Blueprint(NamedTuple):
    """What every replica of an instance is made from."""

    id: str
    config: PluginConfig
    limits: Limits
    sign: Sign | None = None
    connect: Connect = connect
    prepare: Callable[[str, Manifest], Awaitable[None]] | None = None
    """Gets the id and each new manifest, before that takes effect."""
    folder: Callable[[], Path] | None = None
    """Makes the instance's private folder. Raises OSError."""
    owner: Owner = ()
    is_one_of_many: bool = False
    """Whether other owners have instances of their own."""
    has_many_users: bool = False
    """Whether the bridge does. They may all share this instance."""
    declared: Declared = NOTHING_DECLARED
    feed: Feed = UNHEARD
    known: Callable[[], Manifest | None] = lambda: None
    credentials: Mapping[str, str] = {}
    """Its user's, as they were when it started. Its process gets these."""
    credentials_of: CredentialsOf = no_credentials
    surroundings: Surroundings | None = None
    review: Review | None = None
    """What earlier starts have learnt of its settings."""
    is_held: bool = True
    """Whether a package is held to its manifest. `pack` starts one in order to write that."""

    @property
    def name(self) -> str:
        """What the log calls the instance: the plugin's id, and then its owner if there are others."""
        if not (self.is_one_of_many and self.owner):
            return self.id
        return f"{self.id} (for {one_line('/'.join(self.owner))})"

    def runner(self) -> Runner | None:
        """None if it needs no process. Raises StartFailed."""
        if (launch := self.config.launch) is None:
            return None
        variables = {name: value for name, value in launch.env.items() if credentials_in([value])}
        has_neighbours = self.is_one_of_many and self.has_many_users
        try:
            if self.folder:
                launch = launch.for_instance(self.owner, self.folder(), has_neighbours, self.credentials)
        except OSError as error:
            raise StartFailed(
                f"has no private folder: {error}; set XDG_STATE_HOME to a writable folder"
            ) from None
        users_part = UsersPart(variables, list(self.credentials.values()))
        if not launch.confinement:
            return LocalRunner(self.name, launch, users_part)
        # Most bridges have no sandbox, and should start without importing it.
        from plugbridge.plugins.runners.sandbox.runner import SandboxRunner

        assert self.surroundings
        return SandboxRunner(self.id, self.name, launch, users_part, self.surroundings)


class Cancelled(NamedTuple):
    """Work that was told to stop, and is not known to have."""

    holder: Holder
    deadline: float
    """Its call's deadline, as it was before its client shortened it."""


class Incident:
    """One loss of a replica, shared by all the calls that it takes with it."""

    def __init__(self) -> None:
        self.users: set[User] = set()
        """Those who had work on the replica."""


class Replica:
    connection: Connection
    manifest: Manifest
    capacity: int
    """These three are set by `start`."""

    def __init__(self, blueprint: Blueprint, address: str = "", authority: str = "") -> None:
        self.address = address
        self.runner: Runner | None = None
        """Set once it has launched a process."""
        self.load = 0
        """Its places that are taken, by calls and by cancelled work."""
        self.in_background = 0
        self.held: dict[Holder, int] = {}
        self.cancelled: list[Cancelled] = []
        self.last_turn = 0
        self.responsive = True
        """Whether it gets new calls. A failed probe or call clears this; a good probe sets it."""
        self.heard_at = 0.0
        """When it last answered a call or a probe."""
        self.has_served = False
        self.incarnation = next_incarnation()
        """It grows whenever the plugin loses what it remembered. A later replica has a greater one."""
        self.loss = asyncio.Future[str]()
        """Why it cannot serve again, once its connection says so."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when it may have room for more calls, or a new manifest."""
        self.blueprint = blueprint
        self._authority = authority
        self._promise = Promise()
        self._cleanup = AsyncExitStack()
        self._is_stale = False
        self._is_retiring = False
        self._incident = Incident()
        self._prepared: Manifest | None = None
        self._preparing = asyncio.Lock()
        self._probe_wanted = asyncio.Event()
        self._may_close = asyncio.Event()

    @property
    def calls(self) -> int:
        return self.load - len(self.cancelled)

    @property
    def users(self) -> set[User]:
        return {user for user, _ in self.held}

    async def start(self) -> None:
        """Launches it and waits for its first manifest. Raises StartFailed, and must be closed even then."""
        self._promise = promise_of(self.blueprint.config) if self.blueprint.is_held else Promise()
        review = self.blueprint.review or Review(self.blueprint.config)
        if (schema := self._promise.settings_schema_json()) is not None:
            review.check_first(schema)
        given = review.settings
        manifest = await self._open(review)
        if schema is None:
            review.learn(manifest.settings_schema_json)
        if self.runner and review.settings != given:
            log.info(
                "plugin %s starts again, with the types that its settings must have", self.blueprint.name
            )
            await self.close()
            await asyncio.wait([self.runner.process.exited])
            self.loss = asyncio.Future[str]()
            manifest = await self._open(review)
            review.learn(manifest.settings_schema_json)
        self._cleanup.enter_context(review.accepting(manifest, self.runner))
        await self._read(manifest)

    async def _open(self, review: Review) -> Manifest:
        plan = self.blueprint
        if review.settings:
            plan = plan._replace(config=plan.config.with_settings(review.settings))
        self._cleanup.enter_context(review.hiding_secrets())  # A failed start may quote one.
        if runner := plan.runner():
            await runner.start()
            self._cleanup.push_async_callback(runner.stop)
            self.runner, self.address = runner, runner.endpoint.address
        # A connection's libraries are slow to import, so the other plugins are launched first.
        await asyncio.sleep(0)
        setup = Setup(
            plan.id,
            plan.config,
            plan.limits,
            listener=self,
            runner=self.runner,
            address=self.address,
            authority=self._authority,
            sign=plan.sign,
            owner=plan.owner,
            declared=plan.declared,
            feed=plan.feed,
            known=plan.known(),
            has_many_users=plan.has_many_users,
            name=plan.name,
            credentials_of=plan.credentials_of,
        )
        self.connection = plan.connect(setup)
        self._cleanup.push_async_callback(self.connection.close)
        try:
            manifest = await self.connection.open()
        except StartFailed as failure:
            if runner:
                runner.process.withheld.read([failure.quoted, *runner.process.output.tail()])
                if hint := runner.process.withheld.take_hint():
                    failure.quoted += f"; it {hint}"
            raise
        if runner:
            runner.process.withheld.started()
        return manifest

    def take(self, holder: Holder) -> None:
        self.load += 1
        self.in_background += holder[1]
        self.held[holder] = self.held.get(holder, 0) + 1

    def release(self, holder: Holder) -> None:
        self.load -= 1
        self.in_background -= holder[1]
        self.held[holder] -= 1
        if not self.held[holder]:
            del self.held[holder]
        if self._is_retiring and not self.calls:
            self._may_close.set()

    async def invoke(self, call: Call, since: int = 0) -> Outcome:
        """Runs one attempt, and draws from its ending what it shows of the replica's health.

        `since` is the incarnation in which its user came to this replica, if they might have used another.
        """
        incident, heard_at = self._incident, self.heard_at
        try:
            outcome = await self.connection.invoke(call)
        except Lost as error:
            # Nothing tells which call brought a replica down, so it counts only against a lone user.
            incident.users |= self.users
            error.incident = incident if call.state.sent and len(incident.users) == 1 else None
            self.responsive = False
            self.probe_soon()
            raise
        except CallError as error:
            if error.source == "plugin":
                self._answered(call, since)
                if self.runner:
                    self.runner.process.withheld.read([error.message])
            await self._refresh()
            raise
        except (asyncio.CancelledError, TimeoutError):
            if (not self.responsive or self.heard_at == heard_at) and len(self.users) > 1:
                # Another user's call may have blocked the process, so this one has only waited.
                call.state.queued = True
            raise
        self._answered(call, since)
        if self._is_stale:
            await self._refresh()
        return outcome

    async def describe(self, timeout: float) -> None:
        was_responsive = self.responsive
        await self._read(await self.connection.describe(timeout))
        # If it has failed meanwhile, this answer may be older than that failure.
        if self.responsive or not was_responsive:
            self.revive()

    def revive(self) -> None:
        """It has answered, so it takes calls."""
        if not self.responsive:
            self.responsive, self._incident = True, Incident()
        self.on_change()

    def catalog_changed(self) -> None:
        self._is_stale = True
        # If an answer brought the news, its call has asked for the manifest by then.
        asyncio.get_running_loop().call_soon(lambda: self.probe_soon() if self._is_stale else None)

    def lost(self, reason: str) -> None:
        if not self.loss.done():
            self.loss.set_result(reason)

    def forgot(self) -> None:
        self.incarnation = next_incarnation()

    def still_running(self, call: Call) -> Callable[[], None]:
        work = Cancelled(holder_of(call), call.excused_until)
        self.cancelled.append(work)
        self.take(work.holder)

        def stopped() -> None:
            self.cancelled.remove(work)
            self.release(work.holder)
            self.on_change()

        return stopped

    def probe_soon(self) -> None:
        self._probe_wanted.set()

    async def until_probe(self, interval: float) -> None:
        await wait_up_to(self._probe_wanted, interval if self.connection.is_polled else None)
        self._probe_wanted.clear()

    def last_lines(self) -> list[str]:
        return self.runner.process.output.tail() if self.runner else []

    def last_output(self) -> str:
        """The end of what it printed, to follow the report of a failure."""
        lines = self.last_lines()
        return f"; its last output: {' | '.join(lines)}" if lines else ""

    async def retire(self) -> None:
        """Closes once its calls have ended, or it is cut off."""
        self._is_retiring = True
        try:
            if self.calls:
                await self._may_close.wait()
        finally:
            await self.close()

    def cut_off(self) -> None:
        self._may_close.set()

    async def close(self) -> None:
        await self._cleanup.aclose()

    def _answered(self, call: Call, since: int) -> None:
        self.heard_at, self.has_served = time.monotonic(), True
        if self.connection.keeps_state:
            call.state.incarnation = max(self.incarnation, since)

    async def _read(self, manifest: Manifest) -> None:
        # In order, or a long manifest could undo a short one that came after it.
        async with self._preparing:
            manifest = await self._promise.kept(manifest)
            if self.blueprint.prepare and manifest is not self._prepared:
                await self.blueprint.prepare(self.blueprint.id, manifest)
                self._prepared = manifest
        limit = self.blueprint.config.max_concurrency
        self.manifest, self.capacity = manifest, min(limit, manifest.max_concurrency or limit)
        self.heard_at = time.monotonic()

    async def _refresh(self) -> None:
        """Reads a changed manifest before the answer goes out, so the client can use a new tool at once."""
        if self._is_stale:
            self._is_stale = False
            with suppress(DescribeFailed):
                await self.describe(REFRESH_WAIT)
