"""One session with a server: it sends requests, and routes what comes back."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from msgspec import Raw, Struct
from msgspec.json import decode

from plugbridge.core import jsontext
from plugbridge.core.call import Caller, Credentials
from plugbridge.core.capabilities import QUESTION_METHODS, Features, check_can_answer
from plugbridge.core.concurrency import wait_up_to
from plugbridge.core.errors import CallError
from plugbridge.core.manifest import ToolManifest
from plugbridge.core.outcome import Log, Progress, Questions
from plugbridge.plugins.connections.mcp.credentials import for_log
from plugbridge.plugins.connections.mcp.exchange import (
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    NULL,
    PARSE_ERROR,
    Asked,
    Exchange,
    Id,
    Object,
    RpcError,
    Unreachable,
    text_of,
)
from plugbridge.plugins.connections.mcp.framing import Message, id_of_broken_answer, read_messages
from plugbridge.plugins.connections.mcp.roots import Roots
from plugbridge.plugins.connections.reader import MAX_LOG_CHARACTERS, Reader
from plugbridge.telemetry.log import log, relay

# Room for the largest result that can be stored, which may come twice: structured, and escaped as text.
MAX_MESSAGE_BYTES = 3 * 64 * 1024 * 1024
# The answers to a server's requests wait in memory until it reads them.
MAX_UNREAD_REQUESTS = 256
# A request of the bridge's own that takes this long may be waiting for the roots that the server asked for.
BLOCKED_SECONDS = 1.0

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "notice": logging.INFO, "warning": logging.WARNING}


class Transport(Protocol):
    """Carries one session's messages. It calls the session's `receive`, `end` and `lose`."""

    has_streams: bool
    """Whether each request has a stream of its own, which tells whose log lines and questions are whose."""

    @property
    def has_session(self) -> bool:
        """Whether the server can tell this session's requests from others."""
        return True

    @property
    def is_backed_up(self) -> bool:
        """Whether much that was sent still waits for the server to take it."""

    def send(self, message: Object, exchange: Exchange | None = None) -> None:
        """A request comes with its exchange."""

    def cancel(self, exchange: Exchange) -> None:
        """Closes a request's own stream."""
        return

    async def listen(self) -> None:
        """Ends an older server's handshake, and starts to receive what it sends outside any request."""
        return

    def usable(self, tool: ToolManifest) -> bool:
        """Is shown each tool that the server lists, and says whether it can carry its calls."""
        return True

    async def close(self) -> None: ...


class _Progress(Struct, rename="camel"):
    progress_token: int | str
    progress: float
    total: float | None = None
    message: str | None = None


class _Log(Struct):
    level: str
    data: Raw = NULL


class _Cancelled(Struct, rename="camel"):
    request_id: Id


class Session:
    def __init__(
        self,
        reader: Reader,
        connect: Callable[["Session"], Transport],
        on_change: Callable[[], None],
        *,
        name: str = "",
        is_one_users: bool = False,
        may_ask_roots: bool = True,
    ) -> None:
        """`on_change` is called when the server announces a change to one of its lists.

        `name` is what the log calls the instance, if that is more than the plugin's id.
        """
        self.plugin = reader.plugin
        self.on_lost: Callable[[str], None] | None = None
        self.on_log: Callable[[Log], None] = lambda line: None
        """Gets the log lines that belong to no call."""
        self.on_notification: Callable[[str, Raw], None] = lambda method, params: None
        """Gets those that the session does not act on. It may raise ValueError."""
        self.on_new_credentials: Callable[[], None] = lambda: None
        """Is told when its user calls with other credentials than before."""
        self.subscribing: asyncio.Task[None] | None = None
        self.version = ""
        """The protocol's revision, once it is agreed."""
        self.envelope: Object = {}
        """In the newer era, what every request has in its `_meta`."""
        self.is_one_users = is_one_users
        """Whether every call is the same user's, so that all that the server says is for them."""
        self.may_ask_roots = may_ask_roots
        """If not, an older server is neither offered roots nor given them, whatever `features` has."""
        self.features: Features = frozenset()
        """What an older server's clients could be asked when it started."""
        self.roots: Roots | None = None
        """Set if an older server may ask for them, and serves one user."""
        self._unread_requests = 0
        self.is_minimal = False
        """Whether the server ignores what it does not know, or dies of it. It is then sent no ping."""
        self.problem = ""
        """Why it has ended."""
        self._name = name or reader.plugin
        self._reader = reader
        self._on_change = on_change
        self._last_id = 0
        self._credentials: dict[str, str] = {}
        self._has_new_credentials = asyncio.Event()
        self._running: dict[str, Exchange] = {}
        self.transport = connect(self)

    @property
    def is_modern(self) -> bool:
        return bool(self.envelope)

    @property
    def calls(self) -> list[Exchange]:
        """The running requests that are not the bridge's own, newest first."""
        return [each for each in reversed(self._running.values()) if each.caller]

    def start(
        self,
        method: str,
        params: Object,
        caller: Caller | None = None,
        credentials: Credentials | None = None,
    ) -> Exchange:
        if self.problem:
            raise Unreachable(self.problem)
        self._last_id += 1
        exchange = Exchange(self._last_id, caller, credentials)
        if credentials and self.is_one_users and credentials.values != self._credentials:
            self._credentials = dict(credentials.values)
            self._has_new_credentials.set()
            self.on_new_credentials()
        meta = self.envelope | params.get("_meta", {})
        if caller:
            meta["progressToken"] = exchange.id
        if meta:
            params = {**params, "_meta": meta}
        self.transport.send(
            {"jsonrpc": "2.0", "id": exchange.id, "method": method, "params": params}, exchange
        )
        self._running[str(exchange.id)] = exchange
        return exchange

    async def request(self, method: str, params: Object) -> Raw:
        """Sends one of the bridge's own requests. Raises RpcError, Unreachable or ValueError."""
        exchange = self.start(method, params)
        try:
            while self.roots:
                with suppress(TimeoutError):
                    return await exchange.result(BLOCKED_SECONDS)
                self.roots.release()
            return await exchange.result()
        finally:
            self.cancel(exchange)

    async def back_off(self, seconds: float) -> None:
        """The pause after a stream has failed. New credentials end it: they may be all that it lacked."""
        self._has_new_credentials.clear()
        await wait_up_to(self._has_new_credentials, seconds)

    def notify(self, method: str, params: Object) -> None:
        self.transport.send({"jsonrpc": "2.0", "method": method, "params": params})

    def reply(self, id: Id, result: Any) -> None:
        self.transport.send({"jsonrpc": "2.0", "id": id, "result": result})

    def cancel(self, exchange: Exchange) -> None:
        if exchange.ended:
            return
        # The handshake may not be cancelled. In the newer era, to close a request's stream is to cancel it.
        if self.version and not (self.is_modern and self.transport.has_streams):
            self.notify("notifications/cancelled", {"requestId": exchange.id})
        self.drop(exchange)

    def drop(self, exchange: Exchange) -> None:
        """Stops waiting for an answer, without a word to the server."""
        if not exchange.ended:
            self.transport.cancel(exchange)
            self.end(exchange, Unreachable("was stopped during the call"))

    def answer(self, exchange: Exchange, id: Id, result: Any) -> None:
        """Answers a question of the server's, or with None refuses it."""
        if id in exchange.unanswered:
            exchange.unanswered.remove(id)
            if result is None:
                self._refuse(id, INVALID_REQUEST, "The client did not answer.")
            else:
                self.reply(id, result)

    def end(self, exchange: Exchange, ending: Raw | Exception) -> None:
        if self._running.pop(str(exchange.id), None):
            for id in list(exchange.unanswered):
                self.answer(exchange, id, None)
            exchange.end(ending)

    def lose(self, problem: str) -> None:
        if self.on_lost and not self.problem:
            self.on_lost(problem)
        self.problem = self.problem or problem
        for exchange in list(self._running.values()):
            self.end(exchange, Unreachable(self.problem))

    async def close(self) -> None:
        self.problem = self.problem or "was stopped"
        for exchange in list(self._running.values()):
            self.cancel(exchange)
        if self.roots:
            self.roots.release()
        if self.subscribing:
            self.subscribing.cancel()
        await self.transport.close()

    def report(self, level: int, text: str) -> None:
        """Logs a line as the plugin's output."""
        if log.isEnabledFor(level):
            relay(self._name, [f"{logging.getLevelName(level)} {for_log(text, MAX_LOG_CHARACTERS)}"])

    async def receive(self, data: bytes | str, origin: Exchange | None = None) -> bool:
        """False if it is not JSON-RPC. `origin` is the request on whose own stream it came."""
        try:
            messages = read_messages(data)
        except (ValueError, RecursionError) as error:
            if exchange := origin or self._running.get(id_of_broken_answer(data)):
                self.end(exchange, ValueError(str(error)))
            await asyncio.sleep(0)
            return False
        for message in messages:
            # A server may send thousands of messages at once, and other calls must run between them.
            await asyncio.sleep(0)
            with suppress(ValueError, RecursionError):
                self._on_message(message, origin)
        return True

    def _on_message(self, message: Message, origin: Exchange | None) -> None:
        if message.is_answer or not message.method:
            ending = message.ending()
            # A server may put an answer on the wrong stream, which may be another user's.
            exchange = self._running.get(message.answers) if self._was_sent(message.answers) else origin
            if exchange:
                self.end(exchange, ending)
            elif message.id is None and isinstance(ending, RpcError):
                self._on_error_without_id(ending)
        elif message.id is None or message.method.startswith("notifications/"):
            self._on_notification(message.method, message.params, origin)
        else:
            self._on_request(message.id, message.method, message.params, origin)

    def _was_sent(self, id: str) -> bool:
        with suppress(ValueError):
            return 0 < int(id) <= self._last_id
        return False

    def _on_error_without_id(self, error: RpcError) -> None:
        """Most are in answer to a notification, so one ends a request only if it can hardly be another's."""
        if len(self._running) == 1 and (error.code == PARSE_ERROR or not self.version):
            self.end(next(iter(self._running.values())), error)
        else:
            self.report(logging.INFO, f"the MCP server sent an error for no request: {error.message}")

    def _on_notification(self, method: str, params: Raw, origin: Exchange | None) -> None:
        if method == "notifications/progress":
            step = decode(params, type=_Progress)
            if exchange := self._running.get(str(step.progress_token)):
                exchange.offer(Progress(step.progress, step.total, (step.message or "")[:MAX_LOG_CHARACTERS]))
        elif method == "notifications/message":
            line = decode(params, type=_Log)
            text = str(line.data, "utf-8")
            if text.startswith('"'):
                text = jsontext.decode(text)
            if owners := self._owners(origin):
                owners[0].offer(self._reader.log(line.level, text))
            else:
                self.report(_LEVELS.get(line.level, logging.ERROR), f"the MCP server says: {text}")
                self.on_log(self._reader.log(line.level, for_log(text, MAX_LOG_CHARACTERS)))
        elif method == "notifications/cancelled" and self.roots:
            self.roots.withdraw(decode(params, type=_Cancelled).request_id)
        elif method.endswith("/list_changed"):
            self._on_change()
        else:
            self.on_notification(method, params)

    def _on_request(self, id: Id, method: str, params: Raw, origin: Exchange | None) -> None:
        takes_questions = not self.is_modern and (self.is_one_users or self.features)
        self._unread_requests = self._unread_requests + 1 if self.transport.is_backed_up else 0
        if self._unread_requests > MAX_UNREAD_REQUESTS:
            self.lose("keeps sending requests, and does not read their answers")
        elif method == "ping":
            self.reply(id, {})
        elif not takes_questions or method not in QUESTION_METHODS.values():
            self._refuse(id, METHOD_NOT_FOUND, "The client does not support this.")
        elif method == "roots/list" and not self.may_ask_roots:
            self.report(logging.INFO, "the MCP server asked for roots, and is given none (see the key roots)")
            self._refuse(id, METHOD_NOT_FOUND, "The client does not support this.")
        elif method == "roots/list" and self.roots and self.roots.take(id):
            return
        elif owners := self._owners(origin):
            if not self._ask(owners, id, method, params):
                self._refuse(id, INVALID_REQUEST, f"The client did not answer {method}.")
        else:
            self.report(logging.INFO, f"the MCP server's {method} belongs to no call, and is refused")
            self._refuse(id, INVALID_REQUEST, "This belongs to no call.")

    def _ask(self, owners: list[Exchange], id: Id, method: str, params: Raw) -> bool:
        """Asks the first whose client can take it. The dispatcher would not tell the server of a refusal."""
        try:
            self._reader.check_questions(len(params))
            question = self._reader.question(method, text_of(params))
        except CallError:
            return False
        for exchange in owners:
            assert exchange.caller
            with suppress(CallError):
                check_can_answer(exchange.caller.capabilities, Questions({"": question}, ""))
                return exchange.ask(Asked(id, question))
        owners[0].refused = question
        return False

    def _refuse(self, id: Id, code: int, message: str) -> None:
        self.transport.send({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})

    def _owners(self, origin: Exchange | None) -> list[Exchange]:
        """The calls that may be given a log line or a question, the likeliest first."""
        if origin:
            return [origin] if origin.caller and not origin.ended else []
        # A call that waits for a person is not at work, and would pass nothing on until they answer.
        return sorted(self.calls, key=lambda each: bool(each.unanswered)) if self.is_one_users else []
