"""The MCP methods that reach a plugin: each reads its request, dispatches it, and shapes the answer."""

import asyncio
import time
from typing import Any, Literal

import mcp_types as types
from mcp.server.connection import allowed_log_levels
from mcp.shared.exceptions import MCPError
from msgspec.structs import replace

from plugbridge.bridge import Bridge
from plugbridge.config.settings import CANCEL_TASK
from plugbridge.core import jsontext
from plugbridge.core.call import Caller, Client, Request
from plugbridge.core.errors import CallError, UnknownName
from plugbridge.core.outcome import Event, Log, Outcome, Questions, Resume
from plugbridge.core.shares import Hold
from plugbridge.core.target import Kind, Target
from plugbridge.core.unread import Unread
from plugbridge.mcp_edge.protocol import bulk, results, tasks
from plugbridge.mcp_edge.protocol.progress import ProgressRelay
from plugbridge.mcp_edge.protocol.questions import SessionAsker, check_questions, input_required, read_resume
from plugbridge.mcp_edge.protocol.requests import (
    McpRequest,
    is_stateless,
    read_caller,
    read_span_attributes,
    read_timeout,
    read_trace,
)
from plugbridge.mcp_edge.protocol.results import Json
from plugbridge.mcp_edge.protocol.session import session_of
from plugbridge_kit._common.logfmt import LOG_LEVELS

# The code for this up to 2025-11-25. Later revisions use INVALID_PARAMS.
RESOURCE_NOT_FOUND = -32002
# The SDK drops this for a client that would not know it.
_COMPLETE = {"resultType": "complete"}


class CallHandlers:
    def __init__(self, bridge: Bridge, unread: Unread) -> None:
        self._bridge = bridge
        self._unread = unread
        self.asker = SessionAsker()

    async def call_tool(self, mcp: McpRequest) -> Json:
        params = mcp.params or {}
        request = _read(mcp, "tool", params["name"], bulk.unpack_arguments(params))
        try:
            target, outcome = await self._dispatch(mcp, request)
        except CallError as error:
            if isinstance(error, UnknownName) or _lacks_capability(mcp, error):
                raise _rpc_error(mcp, request.caller, error) from None
            return results.error_result(error, request.caller.correlation_id) | _COMPLETE
        if outcome.questions:
            return input_required(outcome.questions, request.round)
        if outcome.task and request.takes == "tasks":
            return tasks.summary(outcome.task) | {"resultType": "task"}
        result = results.tool_result(target.plugin, outcome, mcp.protocol_version) | _COMPLETE
        return {key: bulk.pack_value(value) for key, value in result.items()}

    async def get_prompt(self, mcp: McpRequest, params: types.GetPromptRequestParams) -> Json:
        request = _read(mcp, "prompt", params.name, jsontext.Json(params.arguments or {}))
        try:
            target, outcome = await self._dispatch(mcp, request)
        except CallError as error:
            raise _rpc_error(mcp, request.caller, error) from None
        if outcome.questions:
            return input_required(outcome.questions, request.round)
        return results.prompt_result(target, outcome, mcp.protocol_version) | _COMPLETE

    async def read_resource(self, mcp: McpRequest, params: types.ReadResourceRequestParams) -> Json:
        request = _read(mcp, "resource", params.uri, jsontext.Json({}))
        try:
            target, outcome = await self._dispatch(mcp, request)
        except CallError as error:
            raise _rpc_error(mcp, request.caller, error, uri=params.uri) from None
        if outcome.questions:
            return input_required(outcome.questions, request.round)
        hints = {"ttlMs": round(target.cache_ttl * 1000), "cacheScope": "private"}
        return results.resource_result(target, params.uri, outcome) | hints | _COMPLETE

    async def complete(self, mcp: McpRequest, params: types.CompleteRequestParams) -> Json:
        query = {
            "argument": params.argument.name,
            "value": params.argument.value,
            "other_arguments": (params.context and params.context.arguments) or {},
        }
        caller, trace = read_caller(mcp), read_trace(mcp)
        if isinstance(params.ref, types.PromptReference):
            request = Request("prompt", params.ref.name, jsontext.Json(query), caller, trace, completing=True)
        else:
            request = Request(
                "resource", params.ref.uri, jsontext.Json(query), caller, trace, completing=True
            )
        try:
            _, outcome = await self._dispatch(mcp, request)
        except CallError as error:
            raise _rpc_error(mcp, caller, error) from None
        return results.completion_result(outcome) | _COMPLETE

    async def _dispatch(self, mcp: McpRequest, request: Request) -> tuple[Target, Outcome]:
        dispatcher = self._bridge.dispatcher
        try:
            request = replace(request, timeout=read_timeout(mcp), span_attributes=read_span_attributes(mcp))
            user = request.caller.tenant, request.caller.user
            if not self._unread.has_room(user, 0) and request.name != CANCEL_TASK:
                began = time.monotonic()
                await self._unread.wait(Hold(self._unread, user), 0, request.timeout)
                request = replace(request, timeout=request.timeout - (time.monotonic() - began))
        except (CallError, asyncio.CancelledError) as error:
            dispatcher.record_failure(request, error)
            raise
        async with _McpClient(mcp, self.asker, self._bridge.config.heartbeat) as client:
            return await dispatcher.dispatch(request, client)


class _McpClient(Client):
    """What a client hears while its request runs: progress, chunks, logs, a heartbeat and questions."""

    def __init__(self, mcp: McpRequest, asker: SessionAsker, heartbeat: float) -> None:
        self._mcp = mcp
        self._asker = asker
        self._token = (mcp.meta or {}).get("progress_token")
        self._relay = None if self._token is None else ProgressRelay(self._send_progress, heartbeat)

    async def __aenter__(self) -> Client:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._relay is None:
            return
        cancelled = error is not None and not isinstance(error, Exception)
        try:
            if not cancelled:
                await self._relay.flush()
        finally:
            self._relay.close()

    async def emit(self, event: Event) -> None:
        if isinstance(event, Log):
            if self._wants(event.level):
                params: Any = {"level": event.level, "logger": event.plugin, "data": event.message}
                await self._send(types.LoggingMessageNotification(params=params))
        elif self._relay:
            await self._relay.emit(event)

    def check(self, plugin: str, questions: Questions) -> None:
        check_questions(plugin, questions)

    async def ask(self, questions: Questions) -> Resume | None:
        if is_stateless(self._mcp):
            return None
        return await self._asker.ask(self._mcp, questions)

    def _wants(self, level: str) -> bool:
        if is_stateless(self._mcp):
            return level in allowed_log_levels(self._mcp.protocol_version, self._mcp.meta)
        least = session_of(self._mcp).log_level
        return LOG_LEVELS.index(level) >= LOG_LEVELS.index(least)

    async def _send_progress(self, fields: Json) -> None:
        # The SDK's report_progress cannot carry _meta.
        params: Any = {"progressToken": self._token, **fields}
        await self._send(types.ProgressNotification(params=params))

    async def _send(self, notification: types.ServerNotification) -> None:
        await self._mcp.session.send_notification(notification, self._mcp.request_id)


def _read(mcp: McpRequest, kind: Kind, name: str, arguments: jsontext.Json) -> Request:
    resume, earlier_rounds = read_resume(mcp) if is_stateless(mcp) else (None, 0)
    caller, trace = read_caller(mcp), read_trace(mcp)
    takes: Literal["tasks", "handles"] = "tasks" if tasks.is_declared(mcp, caller) else "handles"
    return Request(kind, name, arguments, caller, trace, takes=takes, resume=resume, round=earlier_rounds + 1)


def _lacks_capability(mcp: McpRequest, error: CallError) -> bool:
    """Only the stateless era has a JSON-RPC error for this."""
    return error.code == "missing_capability" and error.source == "bridge" and is_stateless(mcp)


def _rpc_error(mcp: McpRequest, caller: Caller, error: CallError, uri: str | None = None) -> MCPError:
    if isinstance(error, UnknownName) and uri is None:
        return MCPError(types.INVALID_PARAMS, error.message)
    body = results.error_object(error, caller.correlation_id)
    if uri is not None:
        body["uri"] = uri
    if _lacks_capability(mcp, error):
        code, body["requiredCapabilities"] = types.MISSING_REQUIRED_CLIENT_CAPABILITY, error.details
    elif error.code == "not_found" and uri is not None and not is_stateless(mcp):
        code = RESOURCE_NOT_FOUND
    elif error.code in ("not_found", "invalid_argument"):
        code = types.INVALID_PARAMS
    else:
        code = types.INTERNAL_ERROR
    return MCPError(code, body["error"], body)
