"""The one way into a plugin: find the target, run the layers, do the rounds of questions, write the record.

It knows nothing of the MCP SDK. Every kind of caller comes through here, so none can skip a rule.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from plugbridge.catalog import owner_of
from plugbridge.catalog.links import Links
from plugbridge.config import PluginConfig
from plugbridge.config.settings import CALL_TOOL
from plugbridge.core import jsontext, roots, uris
from plugbridge.core.call import Call, Caller, Client, Handler, Request
from plugbridge.core.capabilities import ANSWER_WAIT, check_can_answer, lacks_tasks
from plugbridge.core.concurrency import InFlight
from plugbridge.core.errors import CallError, UnknownName, reason_for
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Outcome
from plugbridge.core.target import Target
from plugbridge.core.task_state import Task
from plugbridge.credentials import asking
from plugbridge.layers import Layers
from plugbridge.layers.secrets import hide_secrets
from plugbridge.layers.validation import checked_arguments
from plugbridge.own_tools import OwnTools, search
from plugbridge.own_tools.definition import BRIDGE
from plugbridge.own_tools.tasks import handle
from plugbridge.plugins.leases import Leases
from plugbridge.plugins.lost_state import LostState
from plugbridge.plugins.plugin import Plugin
from plugbridge.plugins.registry import Registry
from plugbridge.tasks.background import BackgroundCalls
from plugbridge.telemetry.log import log
from plugbridge.telemetry.records import CallRecord, Recorder
from plugbridge_kit._common.path_check import find_unsafe


class _RulesChanged(Exception):
    """The call has not been sent, and must pass the layers again."""


class Dispatcher:
    def __init__(
        self,
        registry: Registry,
        layers: Layers,
        own_tools: OwnTools,
        background: BackgroundCalls,
        recorder: Recorder,
        lost_state: LostState,
        on_updated: Callable[[str, Call], None],
    ) -> None:
        """`on_updated` is given the URI of each resource that a call changed, and the call."""
        self.is_closed = False
        """Whether new calls are refused, because the bridge is shutting down."""
        self.calls = InFlight()
        self.leases: Leases | None = None
        """Set if other bridges may hold an owner's instances."""
        self._registry = registry
        self._catalog = registry.catalog
        self._links = Links()
        self._layers = layers
        self._own_tools = own_tools
        self._background = background
        self._recorder = recorder
        self._lost_state = lost_state
        self._on_updated = on_updated

    async def dispatch(self, request: Request, client: Client) -> tuple[Target, Outcome]:
        """Raises CallError on failure. The outcome holds questions only if the client answers later."""
        self._registry.meet(request.caller.capabilities)
        if request.name == CALL_TOOL:
            request = await self._unwrap(request)
        while True:
            request = roots.take_answer(request)
            if asking.is_answer(request):
                request = await self._once_connected(request)
            target, outcome = await self._round(request, client)
            if outcome.questions is None:
                return target, outcome
            try:
                resume = await client.ask(outcome.questions)
            except CallError as error:
                error.may_have_run &= not outcome.questions.before_sending
                self.record_failure(request, error, target)
                raise
            except asyncio.CancelledError as error:
                if reason := reason_for(error):  # A task that waited for an answer.
                    self.record_failure(request, reason, target)
                raise
            if resume is None:
                return target, roots.ask_again(request, outcome.questions)
            request = replace(request, resume=resume, round=request.round + 1)

    def readable(self, caller: Caller, uri: str) -> Target | None:
        """The resource that a read of this URI would reach, if the caller has the right to it."""
        found = self._look_up(Request("resource", uri, Json({}), caller))
        return found[0] if found and caller.has(found[0].scopes) else None

    def record_failure(self, request: Request, error: BaseException, target: Target | None = None) -> None:
        """For a call that failed before it could enter the layers."""
        self._recorder.start(request, target).finish(error)

    async def plugin_for(self, request: Request) -> Plugin | None:
        """The plugin that would get the request, if this bridge can tell."""
        if request.kind == "resource" and len(request.name) > uris.MAX_LENGTH:
            return None
        found = self._look_up(request)
        if found is None and self._registry.starting and not owner_of(request.name):
            await self._registry.started()
            found = self._look_up(request)
        return self._registry.plugins.get(found[0].plugin if found else owner_of(request.name))

    async def _once_connected(self, request: Request) -> Request:
        try:
            return await _reauthenticated(await asking.once_connected(self._layers.vault, request))
        except CallError as error:
            self.record_failure(request, error)
            raise

    async def _unwrap(self, request: Request) -> Request:
        """A call of CALL_TOOL is an ordinary call of the tool that it names, with that tool's record."""
        target = self._own_tools.find(request)
        if target is None:
            return request
        call = Call(target, request.arguments, request.caller)
        try:
            arguments = await checked_arguments(self._layers.checker, call)
        except CallError as error:
            self.record_failure(request, error, target)
            raise
        return search.inner_request(request, arguments)

    async def _round(self, request: Request, client: Client) -> tuple[Target, Outcome]:
        """Each round of questions is a call of its own to the layers, and has its own record."""
        client_deadline = time.monotonic() + request.timeout
        try:
            target, arguments = await self._find(request, client_deadline)
        except BaseException as error:
            self.record_failure(request, error)
            raise
        if self._needs_roots(request, target):
            return target, Outcome(questions=roots.QUESTIONS)
        # A caller who lacks a scope gets no room in the store: the first layer refuses them.
        if target.background and request.takes != "results" and request.caller.has(target.scopes):
            return target, await self._in_background(request, target, client)
        record = self._recorder.start(request, target)
        call = record.call = Call(
            target,
            arguments,
            request.caller,
            trace=record.trace,
            emit=client.emit,
            own_deadline=time.monotonic() + target.timeout,
            client_deadline=client_deadline,
            resume=request.resume,
            roots=request.roots,
            judging=request.judging,
            uri=request.name if target.kind == "resource" else "",
        )
        vault, max_rounds = self._layers.vault, self._registry.config.limits.input_rounds
        try:
            while (outcome := await self._run(request, call, record)) is None:
                request = await _reauthenticated(request)
                target, arguments = await self._find(request, call.deadline)
                call = replace(call, target=target, arguments=arguments, caller=request.caller)
            if outcome.questions:
                _check_round(request, max_rounds)
                check_can_answer(request.caller.capabilities, outcome.questions)
                client.check(target.plugin, outcome.questions)
        except BaseException as error:
            if isinstance(error, CallError):
                hide_secrets(error)
            record.finish(error)
            if request.round <= max_rounds and (
                questions := await asking.question_for(vault, request, error)
            ):
                return target, Outcome(questions=questions)
            if isinstance(error, CallError) or not isinstance(error, Exception):
                raise
            log.exception("the bridge failed on a call of %s", target.name)
            message = "The bridge failed; its log has the details."
            raise CallError("internal", message, may_have_run=call.state.sent) from error
        record.finish(outcome)
        return target, outcome

    def _needs_roots(self, request: Request, target: Target) -> bool:
        caller = request.caller
        if "roots" not in caller.capabilities or request.roots or request.resume:
            return False
        # Neither a guardrail nor a request for completions can put a question.
        if request.judging or request.completing or not caller.has(target.scopes):
            return False
        plugin = self._registry.plugins.get(target.plugin)
        return plugin is not None and plugin.wants_roots(caller)

    async def _find(self, request: Request, deadline: float) -> tuple[Target, Json]:
        """The target, and the arguments for it. Raises CallError."""
        if request.kind == "resource" and len(request.name) > uris.MAX_LENGTH:
            raise CallError("too_large", f"The URI is longer than {uris.MAX_LENGTH:,} characters.")
        if request.completing:
            return await self._find_completion(request)
        found = self._look_up(request)
        if found is None:
            # A confined caller must not learn that a plugin outside their toolsets is down.
            await self._registry.wait_for_owner(
                request.name if request.caller.sees(request.name) else "", deadline
            )
            await self._registry.recall(request.caller, request.name, deadline, hidden_too=request.judging)
            found = self._look_up(request)
        if found is None:
            if own := self._own_tools.find(request):
                return own, request.arguments
            raise (
                search.not_found(request.name)
                if request.indirect
                else UnknownName(request.kind, request.name)
            )
        target, variables = found
        if not variables:
            return target, request.arguments
        _check_variables(target, variables, request.caller)
        return target, Json(variables)

    def _look_up(self, request: Request) -> tuple[Target, dict[str, str]] | None:
        """What lies outside the caller's toolsets does not exist."""
        catalog = self._catalog.of(request.caller)
        found = catalog.find(request.kind, request.name, hidden_too=request.judging)
        spellings = uris.spellings(request.name) if request.kind == "resource" else ()
        if found is None and request.kind == "resource" and request.caller.sees(*spellings):
            return catalog.find_link(self._links.plugin_of(request.caller, request.name), request.name)
        return (
            found if found and request.caller.sees(found[0].name, found[0].illegal_name, *spellings) else None
        )

    async def _find_completion(self, request: Request) -> tuple[Target, Json]:
        await self._registry.started(request.name)
        await self._registry.recall(request.caller, request.name)
        catalog = self._catalog.of(request.caller)
        if request.kind == "prompt":
            field, owner = "prompt_name", catalog.prompts.get(request.name)
        else:
            uri = uris.normalise(request.name)
            field = "resource_uri"
            owner = catalog.templates.get(uri) or catalog.resources.get(uri)
        if owner is None or not request.caller.sees(owner.name, owner.illegal_name):
            raise UnknownName(request.kind, request.name)
        target = replace(owner, kind="completion", input_validator=None, repeatable=True)
        query = request.arguments.value
        if target.completes:
            # A completer may list a folder, by what was typed or by a variable that is already chosen.
            _check_variables(target, query["other_arguments"], request.caller)
            _check_variables(target, {query["argument"]: query["value"]}, request.caller)
        return target, Json({field: owner.own_name, **query})

    async def _in_background(self, request: Request, target: Target, client: Client) -> Outcome:
        """The request is dispatched again, as an ordinary call with a client of its own."""
        try:
            if target.background == "required" and request.takes != "tasks":
                raise lacks_tasks()
            lingering = self._registry.cancelled_background_calls(request.caller.tenant, request.caller.user)
            task = await self._background.admit(request, target, lingering)
        except CallError as error:
            self.record_failure(request, error, target)
            raise
        answer = await self._background.run(task, request, target, client, self.dispatch)
        return replace(handle(answer), task=answer) if isinstance(answer, Task) else answer

    async def _run(self, request: Request, call: Call, record: CallRecord) -> Outcome | None:
        """None if the call's rules changed while it waited to be sent, so that it must start over."""
        target = call.target
        if request.indirect:
            search.check_reachable(target)
        if target.kind == "completion" and not target.completes and call.caller.has(target.scopes):
            return Outcome(Json([]))
        if target.plugin == BRIDGE:
            return await self._layers.run_own(call, self._own_tools.run)
        if self.is_closed and not call.judging:
            return await self._layers.run(call, _refuse)
        if not call.judging:
            in_force = self._registry.config.guardrails, self._catalog.of(call.caller).published
            call = replace(call, confirm=partial(self._confirm, request, call, record, *in_force))
        # Nothing is awaited since the target was found, so this is the version that offered it.
        plugin = self._registry.plugins[target.plugin]
        send: Handler = plugin.invoke
        if self.leases and plugin.has_many_owners and not call.judging:  # A judge runs where its call does.
            send = partial(self.leases.invoke, plugin)
        try:
            with self.calls, plugin.calls:
                outcome = await self._layers.run(call, send)
        except _RulesChanged:
            if call.state.sent:
                message = "The plugin was lost during the call, and its rules have changed since."
                raise CallError("unavailable", message, retryable=True, may_have_run=True) from None
            return None
        except CallError as error:
            is_awaited = error.code == "approval_required" and error.source == "bridge"
            plugin.expect_again(call, self._registry.config.approval_timeout if is_awaited else 0)
            if _may_have_lost_state(plugin.config, call):
                error.content += await self._lost_state.note_for(call)
            self._links.remember(call.caller, plugin.id, Outcome(content=error.content))
            raise
        finally:
            if call.state.updated_uris:
                self._announce_updates(call)
        if outcome.questions:
            plugin.expect_again(call, self._answer_wait(target))
        elif call.resume or target.approve:
            plugin.expect_again(call, 0)
        if plugin.config.links_unlisted_resources:
            self._links.remember(call.caller, plugin.id, outcome)
        if _may_have_lost_state(plugin.config, call) and not outcome.questions:
            outcome.content += await self._lost_state.note_for(call)
        return outcome

    def _answer_wait(self, target: Target) -> float:
        return max(ANSWER_WAIT, self._registry.config.tasks.keep if target.background else 0)

    async def _confirm(
        self, request: Request, call: Call, record: CallRecord, guardrails: object, published: list[Target]
    ) -> None:
        """Raises _RulesChanged. The last two arguments were in force when the call entered the layers."""
        if call.state.decided_by:
            await record.record_start()  # So that the history has an approved run, whatever happens next.
        try:
            now = await _reauthenticated(request)
            # Every reload, and every change to a plugin's manifest, makes a new list.
            if now is request and published is self._catalog.of(call.caller).published:
                return
            current, _ = await self._find(now, time.monotonic())
        except CallError:
            raise _RulesChanged from None
        before = request.caller.scopes, _rules_of(call.target), guardrails
        if before != (now.caller.scopes, _rules_of(current), self._registry.config.guardrails):
            raise _RulesChanged

    def _announce_updates(self, call: Call) -> None:
        """A plugin may report a change only to its own resources."""
        plugin = call.target.plugin
        for uri in {uris.publish(plugin, own) for own in call.state.updated_uris}:
            found = self._catalog.of(call.caller).find("resource", uri)
            if found and found[0].plugin == plugin:
                self._on_updated(uri, call)


def _check_variables(target: Target, values: Mapping[str, str], caller: Caller) -> None:
    """Raises CallError for a template's variable that could lead out of a folder."""
    if not caller.has(target.scopes):
        return  # The first layer refuses them, and they must not learn of the template's variables.
    if unsafe := find_unsafe(target.checked_variables, values):
        name, message = unsafe
        setting = f'unchecked_variables.{jsontext.dumps(target.own_name)} = ["{name}"]'
        raise CallError(
            "invalid_argument",
            message,
            suggestion=(
                "Give another value. If this one is safe for the plugin, its author can exempt the variable, "
                f"or the operator can set `{setting}` under [plugins.{target.plugin}]."
            ),
        )


async def _reauthenticated(request: Request) -> Request:
    """The very same request, if its caller's rights cannot have changed. Raises CallError."""
    if request.caller.reauthenticate is None:
        return request
    caller = await request.caller.reauthenticate(request.caller)
    return request if caller is request.caller else replace(request, caller=caller)


def _rules_of(target: Target) -> object:
    """A start may bring other schemas than those of the stored manifest."""
    shape = target.listing.get("inputSchema"), target.listing.get("outputSchema"), target.streaming
    rights = target.scopes, target.credentials, target.approve
    return target.plugin, target.own_name, rights, target.quotas, target.price, shape


def _may_have_lost_state(config: PluginConfig, call: Call) -> bool:
    """Only a tool's result has room for a note, and only an owner's own instance is meant to keep state."""
    if config.instance_per == "bridge" or call.judging:
        return False
    return call.target.kind == "tool" and call.state.incarnation > 0


async def _refuse(call: Call) -> Outcome:
    raise CallError("unavailable", "The bridge is shutting down.", retryable=True)


def _check_round(request: Request, max_rounds: int) -> None:
    if request.round > max_rounds:
        message = f"The plugin still had questions after {max_rounds} rounds (limits.input_rounds)."
        raise CallError("too_many_rounds", message, may_have_run=True)
