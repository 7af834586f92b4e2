"""Asks a running bridge, and gives the results in the same shapes as if it ran in this process."""

import asyncio
import secrets
from contextlib import suppress
from urllib.parse import quote

import click

from plugbridge.catalog import owner_of
from plugbridge.cli.clients import Failed, Json, Listing, Unknown
from plugbridge.cli.clients.http import Endpoint, RpcError, is_healthy, problem_of
from plugbridge.cli.terminal import CAPABILITIES, Terminal
from plugbridge.config.settings import CANCEL_TASK, GET_TASK
from plugbridge.core import jsontext
from plugbridge.core.outcome import TASK_KEY, JsonChunk, Log, Progress, Question, Questions, TextChunk
from plugbridge.mcp_edge.protocol.progress import CHUNK_KEY, STEP
from plugbridge.mcp_edge.protocol.results import ERROR_KEY

# Each wait for a task is shorter than any proxy's patience.
TASK_WAIT = 25
CANCEL_WAIT = 5
# How soon a bridge that cannot reach its store is asked again.
RETRY_INTERVAL = 1
# The pause before a round that asks nothing is repeated, as in the SDK's client.
ROUND_INTERVAL = 0.05

INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020

_LISTS = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resources": "resources/list",
    "resourceTemplates": "resources/templates/list",
}
_META = {
    "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
    "io.modelcontextprotocol/logLevel": "debug",
    "progressToken": 1,
}


class RemoteClient:
    def __init__(self, url: str, toolset: str | None) -> None:
        self._endpoint = Endpoint(url, toolset)
        self._terminal = Terminal()
        self._last_count = 0.0
        self._completed = 0.0
        self._shown = Progress(0, None, "")

    async def call_tool(self, name: str, arguments: Json) -> Json:
        try:
            answer = await self._call(name, arguments)
            if TASK_KEY in answer.get("_meta", {}) and name != GET_TASK:
                answer = await self._follow(answer["_meta"][TASK_KEY])
        except RpcError as error:
            if error.code == INVALID_PARAMS and error.reason.startswith("Unknown tool"):
                raise Unknown("tool", name, [each["name"] for each in await self._list("tools")]) from None
            body = _error_object(error)
            text = jsontext.dumps(body)
            return {"content": [{"type": "text", "text": text}], "isError": True, "_meta": {ERROR_KEY: body}}
        finally:
            self._terminal.end_line()
        result = {"content": answer["content"], "isError": answer.get("isError", False)}
        if "structuredContent" in answer:
            result["structuredContent"] = answer["structuredContent"]
        if result["isError"]:
            if ERROR_KEY not in answer.get("_meta", {}):
                raise self._endpoint.failure(
                    "the tool failed, and the server did not answer as a bridge does"
                )
            result["_meta"] = {ERROR_KEY: answer["_meta"][ERROR_KEY]}
        return result

    async def read_resource(self, uri: str) -> Json:
        try:
            return {"contents": (await self._request("resources/read", {"uri": uri}))["contents"]}
        except RpcError as error:
            body = _error_object(error)
        finally:
            self._terminal.end_line()
        if (body["code"], body["source"]) != ("not_found", "bridge"):
            raise Failed(body)
        known = [each["uri"] for each in await self._list("resources")]
        known += [each["uriTemplate"] for each in await self._list("resourceTemplates")]
        raise Unknown("resource", uri, known)

    async def listing(self) -> Listing:
        lists = {key: await self._list(key) for key in _LISTS}
        discovered = await self._request("server/discover", {})
        # The lists come first, since they wait for plugins that are still starting.
        try:
            states = (await self._endpoint.status())["plugins"]
        except click.ClickException as error:  # A proxy may pass only /mcp.
            click.echo(f"The plugins' states are not shown. {error.message}", err=True)
            states = []
        plugins = [
            {
                "id": plugin["id"],
                "name": None,
                "version": None,
                "problem": None if is_healthy(plugin) else problem_of(plugin) or plugin["state"],
                # An older bridge sends none of these.
                "package": plugin.get("package"),
                "sandboxed": plugin.get("sandboxed"),
                "sandbox": plugin.get("sandbox"),
            }
            for plugin in states
        ]
        owners = {tool["name"]: owner_of(tool["name"]) for tool in lists["tools"]}
        return Listing(plugins, lists, owners, discovered.get("instructions", ""))

    async def waiting_approvals(self) -> list[Json]:
        answer = await self._endpoint.fetch("GET", "/admin/approvals", "approvals")
        return list(answer["approvals"])

    async def decide(self, id: str, granted: bool) -> Json:
        path = f"/admin/approvals/{quote(id, safe='')}/{'grant' if granted else 'deny'}"
        return await self._endpoint.fetch("POST", path, "state")

    async def _list(self, key: str) -> list[Json]:
        entries: list[Json] = []
        params: Json = {}
        while True:
            page = await self._request(_LISTS[key], params)
            entries += page[key]
            if not page.get("nextCursor"):
                return entries
            params = {"cursor": page["nextCursor"]}

    async def _follow(self, task_id: str) -> Json:
        """The task's result. Its progress and questions come as any call's do, and Ctrl-C cancels it."""
        arguments = {"task_id": task_id, "wait_seconds": TASK_WAIT}
        # The task's own error has the id of the call that began it. One with this id is a failure to look.
        own_id, said = secrets.token_hex(16), ""
        try:
            # With this, the result can be fetched even if the connection breaks.
            await self._terminal.emit(Log("", "info", f"The call goes on as {task_id}."))
            while True:
                answer = await self._call(GET_TASK, arguments, {"plugbridge/correlationId": own_id})
                meta = answer.get("_meta", {})
                error = meta.get(ERROR_KEY, {})
                if error.get("correlation_id") == own_id and error.get("retryable"):
                    if error["error"] != said:
                        said = error["error"]
                        await self._terminal.emit(Log("", "warning", f"{said} Still trying."))
                    await asyncio.sleep(RETRY_INTERVAL)
                elif TASK_KEY not in meta:
                    return answer
        except asyncio.CancelledError:
            with suppress(TimeoutError, click.ClickException):
                await asyncio.wait_for(self._call(CANCEL_TASK, {"task_id": task_id}), CANCEL_WAIT)
            raise

    async def _call(self, name: str, arguments: Json, meta: Json | None = None) -> Json:
        params = {"name": name, "arguments": arguments}
        try:
            return await self._request("tools/call", params, meta)
        except RpcError as error:
            if error.code != HEADER_MISMATCH:
                raise
        # The tool wants some arguments in headers too, and its schema says which.
        schemas = {each["name"]: each["inputSchema"] for each in await self._list("tools")}
        return await self._request("tools/call", params, meta, schemas.get(name))

    async def _request(
        self, method: str, params: Json, meta: Json | None = None, input_schema: Json | None = None
    ) -> Json:
        """Sends it again with the answers for as long as the bridge asks questions, which it limits."""
        params = params | {"_meta": _META | (meta or {})}
        while True:
            result = await self._endpoint.rpc(method, params, input_schema, self._hear)
            if result.get("resultType") != "input_required":
                return result
            asked = result.get("inputRequests", {})
            if not asked:
                await asyncio.sleep(ROUND_INTERVAL)
            questions = {key: Question(each["method"], each["params"]) for key, each in asked.items()}
            resume = await self._terminal.ask(Questions(questions, ""))
            params |= {"inputResponses": resume.responses, "requestState": result.get("requestState")}

    async def _hear(self, method: str, params: Json) -> None:
        """Turns a notification back into the plugin's event."""
        if method == "notifications/message":
            await self._terminal.emit(Log("", params["level"], str(params["data"])))
        elif method == "notifications/progress":
            await self._hear_progress(params)

    async def _hear_progress(self, fields: Json) -> None:
        count, total = fields["progress"], fields.get("total")
        # The bridge adds STEP to the count of a notification that would not otherwise advance it.
        if count - self._last_count > 2 * STEP:
            self._completed = count
        self._last_count = count
        text, meta = fields.get("message") or "", fields.get("_meta") or {}
        if CHUNK_KEY in meta:
            is_text = meta[CHUNK_KEY] == text
            await self._terminal.emit(TextChunk(text) if is_text else JsonChunk(jsontext.Json.read(text)))
            return
        progress = Progress(self._completed, self._completed if total == count else total, text)
        # A heartbeat repeats the last progress.
        if progress != self._shown:
            self._shown = progress
            await self._terminal.emit(progress)


def _error_object(error: RpcError) -> Json:
    """Raises the error again if it does not carry one."""
    if not isinstance(error.data, dict) or not {"error", "code", "source"} <= error.data.keys():
        raise error
    return {key: value for key, value in error.data.items() if key not in ("uri", "requiredCapabilities")}
