"""The MCP methods that reach a plugin: each reads its request, dispatches it, and shapes the answer."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, cast

import mcp_types as types
from mcp.server.connection import allowed_log_levels
from mcp.shared.exceptions import MCPError
from msgspec.structs import replace

from plugbridge.access.authentication import MAX_ID_LENGTH
from plugbridge.config.settings import CANCEL_TASK
from plugbridge.core import jsontext
from plugbridge.core.call import Caller, Client, Request
from plugbridge.core.errors import CallError, UnknownName
from plugbridge.core.outcome import Event, Log, Outcome, Questions, Resume
from plugbridge.core.shares import Hold
from plugbridge.core.target import Kind, Target
from plugbridge.core.unread import Unread
from plugbridge.dispatch import Dispatcher
from plugbridge.mcp_edge.protocol import bulk, results, tasks
from plugbridge.mcp_edge.protocol.exchange import Exchange
from plugbridge.mcp_edge.protocol.progress import ProgressRelay
from plugbridge.mcp_edge.protocol.questions import SessionAsker, check_questions, input_required, read_resume
from plugbridge.mcp_edge.protocol.results import Json
from plugbridge.telemetry import tracing
from plugbridge_kit._common.logfmt import LOG_LEVELS

# The code for this up to 2025-11-25. Later revisions use INVALID_PARAMS.
RESOURCE_NOT_FOUND = -32002
# The SDK drops this for a client that would not know it.
_COMPLETE = {"resultType": "complete"}


class CallHandlers:
    def __init__(self, dispatcher: Dispatcher, unread: Unread, heartbeat: Callable[[], float]) -> None:
        self._dispatcher = dispatcher
        self._heartbeat = heartbeat
        self._unread = unread
        self.asker = SessionAsker()

    async def call_tool(self, exchange: Exchange) -> Json:
        params = exchange.params or {}
        request = _read(exchange, "tool", params["name"], bulk.unpack_arguments(params))
        try:
            target, outcome = await self._dispatch(exchange, request)
        except CallError as error:
            if isinstance(error, UnknownName) or _lacks_capability(exchange, error):
                raise _rpc_error(exchange, request.caller, error) from None
            return results.error_result(error, request.caller.correlation_id) | _COMPLETE
        if outcome.questions:
            return input_required(outcome.questions, request.round)
        if outcome.task and request.takes == "tasks":
            return tasks.summary(outcome.task) | {"resultType": "task"}
        return bulk.pack_result(results.tool_result(target.plugin, outcome, exchange.version)) | _COMPLETE

    async def get_prompt(self, exchange: Exchange, params: types.GetPromptRequestParams) -> Json:
        request = _read(exchange, "prompt", params.name, jsontext.Json(params.arguments or {}))
        target, outcome = await self._dispatch_or_fail(exchange, request)
        if outcome.questions:
            return input_required(outcome.questions, request.round)
        return bulk.pack_result(results.prompt_result(target, outcome, exchange.version)) | _COMPLETE

    async def read_resource(self, exchange: Exchange, params: types.ReadResourceRequestParams) -> Json:
        request = _read(exchange, "resource", params.uri, jsontext.Json({}))
        target, outcome = await self._dispatch_or_fail(exchange, request, uri=params.uri)
        if outcome.questions:
            return input_required(outcome.questions, request.round)
        hints = {"ttlMs": round(target.cache_ttl * 1000), "cacheScope": "private"}
        return bulk.pack_result(results.resource_result(target, params.uri, outcome)) | hints | _COMPLETE

    async def complete(self, exchange: Exchange, params: types.CompleteRequestParams) -> Json:
        query = {
            "argument": params.argument.name,
            "value": params.argument.value,
            "other_arguments": (params.context and params.context.arguments) or {},
        }
        kind: Kind
        if isinstance(params.ref, types.PromptReference):
            kind, name = "prompt", params.ref.name
        else:
            kind, name = "resource", params.ref.uri
        trace = tracing.extract(exchange.meta, exchange.headers)
        request = Request(kind, name, jsontext.Json(query), exchange.caller(), trace, completing=True)
        _, outcome = await self._dispatch_or_fail(exchange, request)
        return results.completion_result(outcome) | _COMPLETE

    async def _dispatch_or_fail(
        self, exchange: Exchange, request: Request, uri: str | None = None
    ) -> tuple[Target, Outcome]:
        """Only a tool's result can say that it failed. The others need a JSON-RPC error."""
        try:
            return await self._dispatch(exchange, request)
        except CallError as error:
            raise _rpc_error(exchange, request.caller, error, uri) from None

    async def _dispatch(self, exchange: Exchange, request: Request) -> tuple[Target, Outcome]:
        try:
            request = replace(request, timeout=exchange.timeout(), span_attributes=_span_attributes(exchange))
            if not self._unread.has_room(exchange.user, 0) and request.name != CANCEL_TASK:
                began = time.monotonic()
                await self._unread.wait(Hold(self._unread, exchange.user), 0, request.timeout)
                request = replace(request, timeout=request.timeout - (time.monotonic() - began))
        except (CallError, asyncio.CancelledError) as error:
            self._dispatcher.record_failure(request, error)
            raise
        if exchange.meta.get("progress_token") is None:
            return await self._dispatcher.dispatch(request, _McpClient(exchange, self.asker, None))
        async with ProgressRelay(partial(_send_progress, exchange), self._heartbeat()) as relay:
            return await self._dispatcher.dispatch(request, _McpClient(exchange, self.asker, relay))


class _McpClient(Client):
    """What a client hears while its request runs: progress, chunks, logs, a heartbeat and questions."""

    def __init__(self, exchange: Exchange, asker: SessionAsker, relay: ProgressRelay | None) -> None:
        self._exchange = exchange
        self._asker = asker
        self._relay = relay

    async def emit(self, event: Event) -> None:
        if isinstance(event, Log):
            if self._wants(event.level):
                params: Any = {"level": event.level, "logger": event.plugin, "data": event.message}
                await self._exchange.tell(types.LoggingMessageNotification(params=params))
        elif self._relay:
            await self._relay.emit(event)

    def check(self, plugin: str, questions: Questions) -> None:
        check_questions(plugin, questions)

    async def ask(self, questions: Questions) -> Resume | None:
        if self._exchange.is_stateless:
            return None
        return await self._asker.ask(self._exchange, questions)

    def _wants(self, level: str) -> bool:
        if self._exchange.is_stateless:
            return level in allowed_log_levels(self._exchange.version, cast(Any, self._exchange.meta))
        least = self._exchange.session.log_level
        return LOG_LEVELS.index(level) >= LOG_LEVELS.index(least)


async def _send_progress(exchange: Exchange, fields: Json) -> None:
    params: Any = {"progressToken": exchange.meta["progress_token"], **fields}
    await exchange.tell(types.ProgressNotification(params=params))


def _read(exchange: Exchange, kind: Kind, name: str, arguments: jsontext.Json) -> Request:
    resume, earlier_rounds = read_resume(exchange) if exchange.is_stateless else (None, 0)
    caller, trace = exchange.caller(), tracing.extract(exchange.meta, exchange.headers)
    takes: Literal["tasks", "handles"] = "tasks" if exchange.takes_tasks(caller) else "handles"
    return Request(kind, name, arguments, caller, trace, takes=takes, resume=resume, round=earlier_rounds + 1)


def _span_attributes(exchange: Exchange) -> dict[str, str]:
    if not tracing.is_on():
        return {}
    return {
        "mcp.protocol.version": exchange.version,
        "jsonrpc.request.id": str(exchange.request_id)[:MAX_ID_LENGTH],
        "network.transport": "tcp" if exchange.headers else "pipe",
    }


def _lacks_capability(exchange: Exchange, error: CallError) -> bool:
    """Only the stateless era has a JSON-RPC error for this."""
    return error.code == "missing_capability" and error.source == "bridge" and exchange.is_stateless


def _rpc_error(exchange: Exchange, caller: Caller, error: CallError, uri: str | None = None) -> MCPError:
    if isinstance(error, UnknownName) and uri is None:
        return MCPError(types.INVALID_PARAMS, error.message)
    body = results.error_object(error, caller.correlation_id)
    if uri is not None:
        body["uri"] = uri
    if _lacks_capability(exchange, error):
        code, body["requiredCapabilities"] = types.MISSING_REQUIRED_CLIENT_CAPABILITY, error.details
    elif error.code == "not_found" and uri is not None and not exchange.is_stateless:
        code = RESOURCE_NOT_FOUND
    elif error.code in ("not_found", "invalid_argument"):
        code = types.INVALID_PARAMS
    else:
        code = types.INTERNAL_ERROR
    return MCPError(code, body["error"], body)
