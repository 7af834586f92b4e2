"""MCP requests to a running bridge, through the SDK."""

import asyncio
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
import mcp
import mcp_types as types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import BaseModel

from plugbridge.cli.clients import Failed, Json, Unknown
from plugbridge.config.settings import CANCEL_TASK, GET_TASK
from plugbridge.core import jsontext
from plugbridge.core.call import Client
from plugbridge.core.outcome import TASK_KEY, JsonChunk, Log, Progress, Question, Questions, TextChunk
from plugbridge.mcp_edge.protocol import bulk
from plugbridge.mcp_edge.protocol.progress import CHUNK_KEY, STEP
from plugbridge.mcp_edge.protocol.results import ERROR_KEY

# Every release speaks this one. It has no session to open, and closing a request cancels it.
PROTOCOL_VERSION = "2026-07-28"
# Each wait for a task is shorter than any proxy's patience.
TASK_WAIT = 25
CANCEL_WAIT = 5
# How soon a bridge that cannot reach its store is asked again.
RETRY_INTERVAL = 1


class Session:
    """Gives results in the shapes of results.py, as if the bridge ran in this process."""

    def __init__(self, sdk: mcp.Client, client: Client) -> None:
        self._sdk = sdk
        self._client = client

    async def call_tool(self, name: str, arguments: Json) -> Json:
        try:
            answer = await self._call(name, arguments)
            if TASK_KEY in answer.get("_meta", {}) and name != GET_TASK:
                answer = await self._follow(answer["_meta"][TASK_KEY])
        except MCPError as error:
            if error.code == types.INVALID_PARAMS and error.message.startswith("Unknown tool"):
                raise Unknown("tool", name, [each["name"] for each in await self.list_all("tools")]) from None
            body = _error_object(error)
            text = jsontext.dumps(body)
            return {"content": [{"type": "text", "text": text}], "isError": True, "_meta": {ERROR_KEY: body}}
        result = {"content": answer["content"], "isError": answer.get("isError", False)}
        if "structuredContent" in answer:
            result["structuredContent"] = _structured(answer)
        if result["isError"]:
            if ERROR_KEY not in answer.get("_meta", {}):
                raise httpx2.ProtocolError("the tool failed, and the server did not answer as a bridge does")
            result["_meta"] = {ERROR_KEY: answer["_meta"][ERROR_KEY]}
        return result

    async def _follow(self, task_id: str) -> Json:
        """The task's result. Its progress and questions come as any call's do, and Ctrl-C cancels it."""
        arguments = {"task_id": task_id, "wait_seconds": TASK_WAIT}
        # The task's own error has the id of the call that began it. One with this id is a failure to look.
        own_id, said = secrets.token_hex(16), ""
        try:
            # With this, the result can be fetched even if the connection breaks.
            await self._client.emit(Log("", "info", f"The call goes on as {task_id}."))
            while True:
                answer = await self._call(GET_TASK, arguments, {"plugbridge/correlationId": own_id})
                meta = answer.get("_meta", {})
                error = meta.get(ERROR_KEY, {})
                if error.get("correlation_id") == own_id and error.get("retryable"):
                    if error["error"] != said:
                        said = error["error"]
                        await self._client.emit(Log("", "warning", f"{said} Still trying."))
                    await asyncio.sleep(RETRY_INTERVAL)
                elif TASK_KEY not in meta:
                    return answer
        except asyncio.CancelledError:
            with suppress(TimeoutError, MCPError):
                await asyncio.wait_for(self._call(CANCEL_TASK, {"task_id": task_id}), CANCEL_WAIT)
            raise

    async def _call(self, name: str, arguments: Json, meta: Json | None = None) -> Json:
        all_meta: Any = {"progress_token": 1, **(meta or {})}
        packed = {key: bulk.pack_value(jsontext.Json(value)) for key, value in arguments.items()}
        return _json(await self._sdk.call_tool(name, packed, meta=all_meta))

    async def read_resource(self, uri: str) -> Json:
        try:
            answer = await self._sdk.read_resource(uri, meta={"progress_token": 1})
        except MCPError as error:
            body = _error_object(error)
            if (body["code"], body["source"]) == ("not_found", "bridge"):
                known = [each["uri"] for each in await self.list_all("resources")]
                known += [each["uriTemplate"] for each in await self.list_all("resourceTemplates")]
                raise Unknown("resource", uri, known) from None
            raise Failed(body) from None
        return {"contents": _json(answer)["contents"]}

    async def instructions(self) -> str:
        discovered = await self._sdk.session.send_discover(PROTOCOL_VERSION)
        return str(discovered.get("instructions", ""))

    async def list_all(self, key: str) -> list[Json]:
        """Every page of "tools", "prompts", "resources" or "resourceTemplates"."""
        methods: dict[str, Any] = {
            "tools": self._sdk.list_tools,
            "prompts": self._sdk.list_prompts,
            "resources": self._sdk.list_resources,
            "resourceTemplates": self._sdk.list_resource_templates,
        }
        entries: list[Json] = []
        cursor = None
        while True:
            page = _json(await methods[key](cursor=cursor))
            entries += page[key]
            cursor = page.get("nextCursor")
            if not cursor:
                return entries


@asynccontextmanager
async def connect(url: str, http_options: dict[str, Any], client: Client) -> AsyncIterator[Session]:
    """`client` gets the events and questions. A request that gets no MCP answer raises httpx2.HTTPError."""
    listener = _Listener(client)
    http = _HttpClient(**http_options)
    sdk = mcp.Client(
        # The bridge limits the size of a result, and the number of rounds of questions.
        streamable_http_client(url, http_client=http, max_sse_event_size=None),
        input_required_max_rounds=sys.maxsize,
        validate_tool_results=False,
        mode=PROTOCOL_VERSION,
        cache=None,
        log_level="debug",
        message_handler=listener.hear,
        elicitation_callback=listener.elicit,
    )
    try:
        async with http, sdk:
            yield Session(sdk, client)
    except Exception as raised:
        # The SDK's task groups wrap whatever is raised, here or in the caller's block.
        error = raised
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            raise httpx2.ProtocolError(
                "the connection closed before the answer came; a call may have run"
            ) from None
        if isinstance(error, MCPError):
            raise httpx2.ProtocolError(str(error) or type(error).__name__) from None
        raise error from None


class _HttpClient(httpx2.AsyncClient):
    """Puts back the numbers that were packed so that the SDK would not change them."""

    def build_request(self, *args: Any, json: Any = None, **options: Any) -> httpx2.Request:
        if json is not None:
            options["content"] = bytes(bulk.encode(json))
        return super().build_request(*args, **options)


def _structured(answer: Json) -> Any:
    """The SDK has rounded its numbers. The text that repeats it, if there is one, still has their digits."""
    for block in answer["content"]:
        with suppress(ValueError, RecursionError):
            exact = jsontext.decode(block.get("text", ""))
            if jsontext.Json(exact).rounded == answer["structuredContent"]:
                return exact
    return answer["structuredContent"]


class _Listener:
    """Turns what the bridge sends during a request back into the plugin's events and questions."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # The SDK puts the questions of one round at the same time, and a person answers one by one.
        self._asking = asyncio.Lock()
        self._last_progress = 0.0
        self._completed = 0.0
        self._shown = Progress(0, None, "")

    async def hear(self, message: object) -> None:
        if isinstance(message, types.LoggingMessageNotification):
            line = message.params
            await self._client.emit(Log(line.logger or "", line.level, str(line.data)))
        elif isinstance(message, types.ProgressNotification):
            await self._hear_progress(_json(message.params))

    async def _hear_progress(self, fields: Json) -> None:
        # The bridge adds STEP to the count of a notification that would not otherwise advance it.
        if fields["progress"] - self._last_progress > 2 * STEP:
            self._completed = fields["progress"]
        self._last_progress = fields["progress"]
        text, meta = fields.get("message") or "", fields.get("_meta") or {}
        if CHUNK_KEY in meta:
            chunk = meta[CHUNK_KEY]
            await self._client.emit(TextChunk(text) if chunk == text else JsonChunk(jsontext.Json.read(text)))
            return
        total = fields.get("total")
        if total == fields["progress"]:
            total = self._completed
        progress = Progress(self._completed, total, text)
        # A heartbeat repeats the last progress.
        if progress != self._shown:
            self._shown = progress
            await self._client.emit(progress)

    async def elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        question = Question("elicitation/create", _json(params))
        async with self._asking:
            resume = await self._client.ask(Questions({"only": question}, ""))
        return types.ElicitResult.model_validate(resume.responses["only"] if resume else {"action": "cancel"})


def _error_object(error: MCPError) -> Json:
    """Raises the error again if it does not carry one."""
    if not isinstance(error.data, dict) or not {"error", "code", "source"} <= error.data.keys():
        raise error
    return {key: value for key, value in error.data.items() if key not in ("uri", "requiredCapabilities")}


def _json(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_unset=True)
