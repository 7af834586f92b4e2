"""One replica of an MCP server: keeps a session open, its lists fresh, and runs calls on it."""

import asyncio
import logging
import math
import time
from contextlib import ExitStack, suppress
from typing import cast

from msgspec import Raw
from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context

from plugbridge.config.kinds.mcp import McpPlugin
from plugbridge.config.placeholders import fixed_parts
from plugbridge.core.call import Call
from plugbridge.core.capabilities import ALL_FEATURES, QUESTION_METHODS, Features, check_can_answer
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CallError, invalid_response
from plugbridge.core.manifest import Manifest
from plugbridge.core.outcome import Outcome, Questions
from plugbridge.core.roots import is_roots
from plugbridge.core.secrets import hiding
from plugbridge.plugins.connections import Connection, DescribeFailed, Setup, unavailable
from plugbridge.plugins.connections.mcp import handshake, results
from plugbridge.plugins.connections.mcp.credentials import ConfiguredHeaders, for_log
from plugbridge.plugins.connections.mcp.exchange import (
    Asked,
    Exchange,
    NotSent,
    Object,
    RpcError,
    SessionExpired,
    Unreachable,
)
from plugbridge.plugins.connections.mcp.http_errors import HttpError
from plugbridge.plugins.connections.mcp.listing import read_manifest
from plugbridge.plugins.connections.mcp.probe import Probe
from plugbridge.plugins.connections.mcp.session import Session, Transport
from plugbridge.plugins.connections.mcp.stdio import StdioTransport
from plugbridge.plugins.connections.mcp.subscriptions import Subscriptions
from plugbridge.plugins.connections.mcp.waiting import STATE_PREFIX, Waiting
from plugbridge.plugins.connections.reader import Reader, emit
from plugbridge.plugins.runners import StartFailed
from plugbridge.telemetry import tracing

# Not every server announces a change to its lists, and an announcement can be missed.
RELIST_SECONDS = 60.0
# The share of `start_timeout` for which a server's tools wait for its prompts and resources.
START_LIST_SHARE = 0.2
# The announcements of this long are taken together, so that a server cannot keep the bridge listing.
ANNOUNCEMENT_SECONDS = 0.25
# Within the second that the bridge holds an answer for a fresh manifest.
RELIST_WAIT = 0.75
# Some servers announce their tools just after they start. The call that started one may be for such a tool.
LATE_TOOLS_WAIT = 2.0
# As much of a server's error as is logged.
MAX_QUOTED_CHARACTERS = 400

_FAILURES = (Unreachable, RpcError, ValueError, TimeoutError)


class McpConnection(Connection):
    def __init__(self, setup: Setup) -> None:
        self._config = config = cast(McpPlugin, setup.config)
        self._listener = setup.listener
        self._runner = setup.runner
        self._declared = setup.declared
        self._headers = ConfiguredHeaders(config.headers, setup.owner, setup.credentials_of)
        self._name = setup.name
        self._gives_roots = config.gives_roots(setup.has_many_users)
        self._is_one_users = config.instance_per == "user"
        self._is_shared = setup.has_many_users and not self._is_one_users
        self._reader = Reader(setup.plugin, setup.limits)
        self._waiting = Waiting()
        self._feed = setup.feed
        self._subscriptions = Subscriptions(setup.feed)
        self._session: Session | None = None
        self._manifest: Manifest | None = None
        self._is_minimal = bool(setup.known and setup.known.is_minimal)
        self._expected = setup.known
        self._announced = asyncio.Event()
        self._probe = Probe(config.probe_interval if setup.runner else None)
        self._relist_at = math.inf
        self._relisting: asyncio.Task[None] | None = None
        self._renewing: asyncio.Task[None] | None = None
        self._secrets = ExitStack()
        if isinstance(config.mcp, str):  # A runner hides those of a launched server.
            headers = [(name, part) for name, value in config.headers.items() for part in fixed_parts(value)]
            self._secrets.enter_context(hiding([("mcp", config.mcp), *headers, *config.env.items()]))

    @property
    def keeps_state(self) -> bool:
        return self._session is not None and self._session.transport.has_session

    @property
    def is_polled(self) -> bool:
        """A URL may have a quota, and thousands of instances."""
        return self._runner is not None

    @property
    def wants_roots(self) -> bool:
        return bool(self._session and self._session.roots and self._session.roots.is_wanted)

    async def open(self) -> Manifest:
        seconds, refusal, is_answer = self._config.start_timeout, None, False
        try:
            async with asyncio.timeout(seconds):
                return await self._connect()
        except TimeoutError:
            is_greeted = self._session and self._session.version
            step = "list what it offers" if is_greeted else "answer MCP's handshake"
            reason, quoted = f"was not ready within {seconds:g} s (start_timeout): it did not {step}", ""
        except _FAILURES as error:
            reason, quoted = _explain(error)
            is_answer = isinstance(error, RpcError)
            refusal = error.for_start() if isinstance(error, HttpError) else None
            if isinstance(error, HttpError) and error.is_about_credentials and not self._is_one_users:
                reason = (
                    f"answered HTTP {error.status} to a start without a credential, which is how a shared "
                    'instance starts; set instance_per = "user"'
                )
        raise StartFailed(reason + self._config.start_hint(None), quoted, refusal, is_answer=is_answer)

    async def describe(self, timeout: float) -> Manifest:
        try:
            await self._check(timeout)
        except TimeoutError:
            raise DescribeFailed(f"it answered neither ping nor tools/list within {timeout:g} s") from None
        except Unreachable as error:
            raise DescribeFailed(f"it {error}", unreachable=True) from None
        self._relist_if_stale()
        if self._relisting and not self._relisting.done():
            await asyncio.wait([self._relisting], timeout=RELIST_WAIT)
        assert self._manifest
        return self._manifest

    async def invoke(self, call: Call) -> Outcome:
        method, params = results.write_request(call)
        attributes = {"mcp.method.name": method}
        if call.target.kind in ("tool", "prompt"):
            attributes[f"gen_ai.{call.target.kind}.name"] = call.target.own_name
        span, within = tracing.start(method, call.trace, trace.SpanKind.CLIENT, attributes)
        try:
            outcome = await self._invoke(call, method, params, within)
        except BaseException as error:
            tracing.end(span, "deadline_exceeded" if call.expired else tracing.outcome_of(error))
            raise
        finally:
            if self._relist_at == 0 or self._probe.is_in_doubt:
                self._listener.catalog_changed()  # This also brings a probe.
            elif not self.is_polled:
                self._relist_if_stale()
        span.end()
        return outcome

    def holds(self, state: str) -> bool:
        return state in self._waiting.by_state

    async def close(self) -> None:
        self._waiting.close()
        self._subscriptions.close()
        with self._secrets:
            self._relist_at = math.inf  # The calls that end now must not start a listing.
            if tasks := [task for task in (self._relisting, self._renewing) if task and task.cancel()]:
                await asyncio.wait(tasks)
            if self._session:
                await self._session.close()

    async def _invoke(self, call: Call, method: str, params: Object, within: Context) -> Outcome:
        was_sent = call.state.sent  # By an earlier attempt.
        try:
            if call.resume and call.resume.state.startswith(STATE_PREFIX):
                call.state.sent = True
                return await self._follow(call, *self._waiting.resume(call))
            params["_meta"] = {key: value for key, value in tracing.metadata(within) if key != "baggage"}
            session, exchange = await self._start(call, method, params)
            try:
                return await self._follow(call, session, exchange)
            except SessionExpired:
                self._renew(session)
            # The server refused the request without running it, so it is safe to send again.
            return await self._follow(call, *await self._start(call, method, params))
        except Unreachable as error:
            self._probe.is_in_doubt = True
            if isinstance(error, NotSent):
                call.state.sent = was_sent
            raise unavailable(call, str(error)) from None
        except ValueError as error:
            raise invalid_response(
                call.target.plugin, f"sent an answer that is not valid MCP: {error}."
            ) from None

    async def _start(self, call: Call, method: str, params: Object) -> tuple[Session, Exchange]:
        await self._subscriptions.settled()
        session = await self._current()
        if session.roots:
            await session.roots.follow(call)
        return session, _send(session, call, method, params, self._gives_roots)

    async def _follow(self, call: Call, session: Session, exchange: Exchange) -> Outcome:
        """Passes on a request's events until it ends or has a question."""
        waited = 0.0
        try:
            while not isinstance(item := await exchange.next(), Raw):
                if isinstance(item, Asked):
                    return Outcome(questions=self._waiting.hold(session, exchange, item))
                if call.target.streaming:
                    waited = await emit(call, item, waited)
            self._probe.heard()
            outcome = await results.read_result(self._reader, call, item)
            if outcome.questions and not self._gives_roots:
                _refuse_roots(call, outcome.questions)
            return outcome
        except RpcError as error:
            self._probe.heard()
            _check_refused(call, exchange)
            raise results.read_error(self._reader, call, error) from None
        except BaseException as error:
            self._probe.is_in_doubt |= not exchange.ended
            session.cancel(exchange)
            if isinstance(error, CallError) and error.code == "tool_error":
                _check_refused(call, exchange)
            raise

    async def _current(self) -> Session:
        while self._renewing and not self._renewing.done():
            await asyncio.wait([self._renewing])
            await self._subscriptions.settled()
        assert self._session
        return self._session

    async def _connect(self) -> Manifest:
        """Opens a session, in place of any earlier one."""
        if self._session:
            await self._session.close()
            if self._runner:
                await self._runner.stop()
                await self._runner.start()
        session = self._session = Session(
            self._reader,
            self._transport,
            self._on_change,
            name=self._name,
            is_one_users=self._is_one_users,
            # An older server remembers roots, and would apply one user's to the calls of the others.
            may_ask_roots=self._gives_roots and not self._is_shared,
        )
        session.on_log = self._feed.logged
        session.is_minimal = self._is_minimal
        try:
            self._greeting = await handshake.greet(session, self._features)
        except Unreachable:
            if not self._runner or self._is_minimal:
                raise
            # Some older servers crash on the newer era's first request.
            self._is_minimal = True
            return await self._connect()
        self._is_minimal = session.is_minimal
        handshake.subscribe(session, self._greeting)
        self._subscriptions.follow(session)
        manifest = await self._list(session, self._config.start_timeout * START_LIST_SHARE)
        manifest = await self._with_late_tools(session, manifest)
        if session.problem:
            raise Unreachable(session.problem)
        self._probe.heard()
        session.on_lost = self._listener.lost
        return manifest

    async def _with_late_tools(self, session: Session, manifest: Manifest) -> Manifest:
        """Gives a server a moment to announce the tools that clients have been told it has."""
        expected, self._expected = self._expected, None
        if expected is None or not (expected.listed_for or set()) <= (manifest.listed_for or set()):
            return manifest  # It may offer this client fewer.
        names = {tool.name for tool in expected.tools}
        seconds = min(LATE_TOOLS_WAIT, self._config.start_timeout * START_LIST_SHARE)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while names.difference(tool.name for tool in manifest.tools):
                    await self._announced.wait()
                    self._announced.clear()
                    manifest = await self._list(session, seconds)
        return manifest

    async def _features(self) -> Features:
        return ALL_FEATURES if self._config.questions else await self._declared.get()

    def _transport(self, session: Session) -> Transport:
        if self._runner:
            return StdioTransport(session, self._runner.process)
        # Its libraries take most of a second to import.
        from plugbridge.plugins.connections.mcp.http import HttpTransport
        from plugbridge.plugins.connections.mcp.http_client import HttpClient

        config = self._config
        return HttpTransport(session, HttpClient(str(config.mcp), self._headers, config.env))

    def _renew(self, session: Session) -> None:
        async def renew() -> None:
            self._listener.forgot()
            try:
                await self.open()
            except StartFailed as failure:
                assert self._session
                self._listener.lost(str(failure))
                self._session.lose(str(failure))

        if session is self._session and not session.problem and not _is_running(self._renewing):
            self._renewing = spawn(renew(), f"opening a new session with plugin {session.plugin}")

    async def _check(self, timeout: float) -> None:
        session = self._session
        if not session or _is_running(self._renewing):
            return
        try:
            await self._probe.check(session, timeout)
        except SessionExpired:
            self._renew(session)
        except Unreachable:
            if not _is_running(self._renewing):
                raise

    def _relist_if_stale(self) -> None:
        is_stale = time.monotonic() >= self._relist_at
        if is_stale and not _is_running(self._relisting) and not _is_running(self._renewing):
            self._relisting = spawn(self._relist(), f"listing plugin {self._reader.plugin}")

    def _on_change(self) -> None:
        self._announced.set()
        if self._relist_at:
            self._relist_at = 0
            asyncio.get_running_loop().call_later(ANNOUNCEMENT_SECONDS, self._listener.catalog_changed)

    async def _relist(self) -> None:
        session = await self._current()
        try:
            async with asyncio.timeout(RELIST_SECONDS):
                await self._list(session, RELIST_SECONDS / 2)
        except _FAILURES as error:
            session.report(
                logging.WARNING, f"keeping the last lists, since the MCP server {''.join(_explain(error))}"
            )

    async def _list(self, session: Session, seconds: float) -> Manifest:
        self._relist_at = time.monotonic() + RELIST_SECONDS
        known = self._manifest
        manifest = await read_manifest(session, self._greeting, known, seconds)
        follows_client = session.is_one_users and not session.is_modern
        manifest = replace(
            manifest,
            listed_for=session.features if follows_client and not self._config.questions else None,
            takes_roots=follows_client and session.may_ask_roots,
            is_minimal=self._is_minimal,
        )
        if known and manifest == known:
            return known
        self._manifest = manifest
        if known:
            self._listener.catalog_changed()
        return manifest


def _send(session: Session, call: Call, method: str, params: Object, gives_roots: bool) -> Exchange:
    if session.is_modern:
        # Each request says what its client can be asked, so that is the caller's own.
        declared = {name: each for name, each in call.caller.capabilities.items() if name in QUESTION_METHODS}
        answers = call.resume.responses if call.resume else {}
        if not gives_roots:
            declared.pop("roots", None)
            # A client can send answers that nobody asked for.
            answers = {key: each for key, each in answers.items() if not is_roots(each)}
        params["_meta"][handshake.CAPABILITIES_KEY] = declared | handshake.OWN_CAPABILITIES
        # A newer server keeps nothing between rounds, so its state and the answers pass through.
        if answers:
            params["inputResponses"] = answers
        if call.resume and call.resume.state:
            params["requestState"] = call.resume.state
    exchange = session.start(method, params, call.caller, call.credentials)
    call.state.sent = True
    return exchange


def _refuse_roots(call: Call, questions: Questions) -> None:
    """For a newer server, which may ask for them although they were not offered."""
    if any(each.method == "roots/list" for each in questions.by_key.values()):
        raise CallError(
            "missing_capability",
            f"Plugin {call.target.plugin} asked for the client's roots, which this bridge does not give it.",
            may_have_run=True,
            suggestion="Tell the user that the bridge's operator must set roots = true for this plugin.",
            details={"roots": {}},
        )


def _check_refused(call: Call, exchange: Exchange) -> None:
    """For a call that failed. If its client could not take a question, that is the reason to give."""
    if exchange.refused:
        check_can_answer(call.caller.capabilities, Questions({"": exchange.refused}, ""))


def _explain(error: Exception) -> tuple[str, str]:
    """What follows the plugin's name in a sentence, and then the server's own words."""
    if isinstance(error, HttpError):
        return error.reason, error.words and f": {for_log(error.words, MAX_QUOTED_CHARACTERS)}"
    if isinstance(error, RpcError):
        return f"answered with the error {error.code}", f": {for_log(error.message, MAX_QUOTED_CHARACTERS)}"
    if isinstance(error, ValueError):
        return "sent an answer that is not valid MCP", f": {for_log(str(error), MAX_QUOTED_CHARACTERS)}"
    return str(error) or "did not answer in time", ""


def _is_running(task: asyncio.Task[None] | None) -> bool:
    return task is not None and not task.done()
