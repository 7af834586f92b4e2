"""Puts the parts together: the plugins, the layers, the dispatcher, and the services that they share."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from plugbridge.access.rights import Rights
from plugbridge.approvals import Approvals
from plugbridge.approvals.webhook import Webhook
from plugbridge.catalog import Someone
from plugbridge.config import Config
from plugbridge.core import pauses
from plugbridge.core.call import Call, Caller, Client, Request, View
from plugbridge.core.concurrency import keep_running
from plugbridge.core.jsontext import Json
from plugbridge.core.secrets import hiding
from plugbridge.core.target import Target
from plugbridge.credentials.vault import Vault
from plugbridge.dispatch import Dispatcher
from plugbridge.history.writer import History
from plugbridge.layers import Layers
from plugbridge.own_tools import OwnTools
from plugbridge.packages.opening import opened
from plugbridge.plugins.connections import Connect, connect
from plugbridge.plugins.lost_state import LostState
from plugbridge.plugins.notices import Notices
from plugbridge.plugins.plugin import LOCAL_CALLER, Plugin
from plugbridge.plugins.registry import Purpose, Registry
from plugbridge.quotas.budget import Budget
from plugbridge.state import open_state
from plugbridge.state.peers import Cancel, Described, Updated
from plugbridge.tasks.background import BackgroundCalls
from plugbridge.tasks.results import Results
from plugbridge.tasks.storage import Storage
from plugbridge.tasks.tasks import Tasks
from plugbridge.telemetry.log import log
from plugbridge.telemetry.records import Recorder
from plugbridge.workers.checks import Checker

if TYPE_CHECKING:
    from plugbridge.access.signing import Signer
    from plugbridge.llm.gateway import Gateway
    from plugbridge.plugins.connections.grpc.llm_service import LlmService

# Many clients list only once, so the first list waits for plugins; but not so long that they give up.
STARTUP_WAIT = 10.0


class Bridge:
    """Entering it launches the plugins without waiting for them; leaving it stops them."""

    def __init__(
        self,
        config: Config,
        *,
        purpose: Purpose = "http",
        startup_wait: float = STARTUP_WAIT,
        only: Collection[str] = (),
        connect: Connect = connect,
        port: int | None = None,
    ) -> None:
        """Requests wait for starting plugins until `startup_wait` seconds from now.

        If `only` names some plugins, the others are not started. `connect` makes each replica's connection.
        `port` is where it will serve HTTP, which no sandbox may reach.
        """
        self.config = config = opened(config)
        self.reload_error = ""
        """Why the last reload failed; empty if it did not."""
        self.signer: Signer | None = None
        self.is_draining = False
        self.turn_clients_away: Callable[[], Awaitable[None]] | None = None
        """Set by a transport whose clients can go to another bridge. It returns when they have all gone."""
        self._only = only
        self._is_serving = purpose in ("http", "stdio")
        self._has_users = purpose == "http"
        self._closing = AsyncExitStack()
        self._own_secrets = self._closing.enter_context(ExitStack())
        self.state = open_state(config)
        self.peers = self.state.peers
        self._llm: tuple[Gateway, LlmService] | None = None
        self.budget = Budget(self.state.ledger, config.budget)
        self._checker = Checker(config.limits)
        self.vault = Vault(config, self.state.records, self.peers)
        self.notices = Notices(self, self.peers)
        self.registry = Registry(
            config,
            startup_wait,
            self._sign,
            self.state.records,
            self.notices,
            self.vault,
            purpose=purpose,
            on_replaced=lambda plugin: self._layers.breakers.forget(plugin),
            on_described=self._tell_peers_of_manifest,
            connect=connect,
        )
        if port:
            self.registry.surroundings.listener_ports.add(port)
        self.catalog = self.registry.catalog
        self.recorder = Recorder()
        self.history = History(self.state.history)
        self._rights = Rights(
            self.catalog, lambda tool: self.registry.wait_for_owner(tool, time.monotonic() + STARTUP_WAIT)
        )
        storage = Storage(self.state.records, config.tasks, self._rights.has_right)
        self.tasks, results = Tasks(storage, self.state.epochs), Results(storage)
        self._background = BackgroundCalls(self.tasks)
        self.webhook = Webhook(lambda: self.config)
        self.approvals = Approvals(
            self.state.records, config.approval_timeout, self.history.add, self.webhook.announce
        )
        self._layers: Layers = Layers(
            self.state.windows,
            self.budget,
            self._checker,
            results,
            self.approvals,
            self.vault,
            self._ask_judge,
        )
        self.own_tools = OwnTools(self.catalog, self.tasks, results)
        self.dispatcher = Dispatcher(
            self.registry,
            self._layers,
            self.own_tools,
            self._background,
            self.recorder,
            # Any other client ends with its bridge, so an earlier bridge's instance was not its own.
            LostState(self.state.records if purpose == "http" else None),
            self._announce_update,
        )
        self.peers.on(Cancel, self._on_cancel)
        self.peers.on(Updated, lambda message: self.notices.updated_for_tenant(message.tenant, message.uri))
        self.peers.on(Described, self._on_described)

    async def __aenter__(self) -> Self:
        self._closing.callback(keep_running(pauses.watch, "watching for pauses").cancel)
        self.state.start()
        self._closing.push_async_callback(self.state.aclose)
        self._closing.push_async_callback(self.vault.close)
        self._closing.push_async_callback(self.history.close)
        self._closing.push_async_callback(self.webhook.close)
        self._closing.push_async_callback(self.budget.close)
        self._closing.push_async_callback(self._checker.aclose)
        await self._configure(self.config)
        await self.registry.start(self._only)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()
        await self._closing.aclose()

    @property
    def ready(self) -> bool:
        return self.registry.ready and not self.is_draining

    def reload_problem(self) -> str:
        """Why the configuration, or else a plugin's new version, is not in force. Empty if all are."""
        return self.reload_error or "; ".join(
            f"the new version of plugin {id} {failed.problem}"
            for id, failed in self.registry.failed_reloads.items()
        )

    def view(
        self, toolsets: Collection[str], scopes: tuple[str, ...] | None, who: Someone = LOCAL_CALLER
    ) -> View:
        return View(tuple(toolsets), scopes, lambda: self.registry.toolsets.of(who))

    def readable(self, caller: Caller, uri: str) -> tuple[Plugin, Target] | None:
        target = self.dispatcher.readable(caller, uri)
        return (self.registry.plugins[target.plugin], target) if target else None

    def may_hear_logs(self, caller: Caller, plugin: str) -> bool:
        """For lines outside any call. A guardrail sees only calls, so these would get round it."""
        if any("results" in rule.on and rule.action != "log" for rule in self.registry.config.guardrails):
            return False
        return any(
            each.plugin == plugin and caller.may_use(each) for each in self.catalog.of(caller).published
        )

    def cancel(self, call: Call) -> None:
        self._layers.deadlines.cancel_as_admin(call)

    async def cancel_everywhere(self, cancel: Cancel) -> None:
        """Raises CallError if the other bridges cannot be told. This one has acted on it by then."""
        self.peers.handle(cancel)
        await self.peers.send(cancel)

    def status(self, caller: Caller | None = None) -> list[dict[str, Any]]:
        """With a `caller`, it leaves out the instances of others."""
        withheld: dict[str, list[dict[str, str]]] = {}
        for (id, kind, name), reason in self.catalog.withheld.items():
            withheld.setdefault(id, []).append({"kind": kind, "name": name, "reason": reason})
        return [
            self.registry.status(plugin, caller)
            | {"open_breakers": self._layers.breakers.open(id), "withheld": withheld.get(id, [])}
            for id, plugin in self.registry.plugins.items()
        ]

    async def reload(self, config: Config, touched: Collection[str]) -> list[str]:
        """Applies the settings at once. Returns the plugins that it has begun to replace."""
        config = opened(config)
        await self._configure(config)
        if self._has_users:
            self._end_work_of_blocked_users()
        return self.registry.reload(config, touched)

    async def drain(self) -> None:
        """Takes no more clients, and gives the calls that have arrived the grace period."""
        self.is_draining = True
        calls = self.dispatcher.calls
        if calls.count:
            log.info("waiting up to %g s for %d calls", self.config.shutdown_grace, calls.count)
        if self._background.count:
            log.warning("tasks that end unless they finish in that time: %d", self._background.count)
        with suppress(TimeoutError):
            async with asyncio.timeout(self.config.shutdown_grace):
                if self.turn_clients_away:
                    await self.turn_clients_away()
                self.dispatcher.is_closed = True
                await calls.drained()

    async def stop(self) -> None:
        """Calls that are still running end as `unavailable`."""
        self.is_draining = self.dispatcher.is_closed = True
        if self._background.count:
            log.warning("ending the tasks that are still running: %d", self._background.count)
        self.vault.end_waits()
        await self.registry.stop()
        await self._background.close()

    async def _configure(self, config: Config) -> None:
        """The gateway and the signer are slow to import, so each is imported only if configured."""
        self._hide_own_secrets(config)
        if config.llm and self._llm is None:
            from plugbridge.llm.gateway import Gateway
            from plugbridge.plugins.connections.grpc.llm_service import LlmService

            gateway = Gateway(self.budget)
            self._llm = gateway, LlmService(config, gateway.chat)
            self._closing.push_async_callback(gateway.close)
            self._closing.push_async_callback(self._llm[1].stop)
            self.registry.surroundings.listener_ports.update(self._llm[1].ports)
            await self._llm[1].start()
            self.registry.surroundings.gateway = self._llm[1].local_address
        if config.identity:
            from plugbridge.access.signing import Signer

            self.signer = Signer(config.identity)
        else:
            self.signer = None
        self.config = config
        self.state.settings = config.state
        self.vault.configure(config)
        if self._is_serving:
            self.vault.follow_keys()
        self.tasks.storage.settings = config.tasks
        self.approvals.timeout = config.approval_timeout
        self.approvals.is_blocked = config.blocks
        self.budget.settings = config.budget
        self._rights.plugins = config.plugins
        self.history.configure(config.history)
        if config.history is not None:
            self.history.follow(self.recorder)
        if self._llm:
            self._llm[0].configure(config, self._llm[1].locate)
        self._layers.configure(config, self._llm[0] if self._llm else None)

    def _end_work_of_blocked_users(self) -> None:
        """They can no longer see it or stop it, and it would go on acting in their name."""
        blocks = self.config.blocks
        for record in self.recorder.running.values():
            if record.call and blocks(record.caller.tenant, record.caller.user):
                self.cancel(record.call)
        self._background.end(blocks)
        for instance in self.registry.instances():
            if len(instance.shown_owner) == 2 and blocks(*instance.shown_owner):
                instance.stop("its user is blocked")

    def _hide_own_secrets(self, config: Config) -> None:
        """A plugin's are hidden for as long as its process runs, and these until a reload or the exit."""
        own = {"url": config.state.url or ""}
        if config.approvals.webhook:
            own["webhook password"] = config.approvals.webhook
        if config.llm:
            own |= {"api_key": config.llm.api_key, "base_url": config.llm.base_url}
        if config.auth and config.auth.jwt and config.auth.jwt.client_secret:
            own["auth.jwt password"] = config.auth.jwt.client_secret
        for name, credential in config.all_credentials.items():
            if credential.oauth and credential.oauth.client_secret:
                own[f"{name} password"] = credential.oauth.client_secret
        self._own_secrets.close()
        self._own_secrets.enter_context(hiding(own.items()))

    async def _ask_judge(self, tool: str, arguments: dict[str, Any], judged: Call) -> Json:
        """The operator chose the judge, so the caller needs no scope for it."""
        caller = replace(judged.caller, unrestricted=True, view=None, capabilities={})
        request = Request("tool", tool, Json(arguments), caller, judged.trace, judging=True)
        _, outcome = await self.dispatcher.dispatch(request, Client())
        return outcome.value or Json(None)

    def _tell_peers_of_manifest(self, plugin: Plugin) -> None:
        """Other bridges reach the same remote plugin, and need not wait for their next probe."""
        if plugin.config.addresses and plugin.settled.is_set():
            self.peers.tell(Described(plugin.id))

    def _on_cancel(self, cancel: Cancel) -> None:
        self._layers.deadlines.cancel(cancel.tenant, cancel.user, cancel.correlation_id)

    def _announce_update(self, uri: str, call: Call) -> None:
        plugin = self.registry.plugins.get(call.target.plugin)
        if plugin and plugin.config.instance_per == "bridge":
            self.peers.tell_all(Updated(uri, call.caller.tenant))
        elif plugin:
            self.notices.updated(plugin.id, plugin.owner_of(call.caller), uri)

    def _on_described(self, described: Described) -> None:
        if plugin := self.registry.plugins.get(described.plugin):
            plugin.probe()

    def _sign(self, plugin: str, caller: Caller | None) -> str:
        return self.signer.token(plugin, caller) if self.signer else ""
