"""Reads a server's lists, and describes them in the contract's terms."""

import json
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp.client import ClientSession, MCPMessage, SendNext
from mcp.shared.exceptions import MCPError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from plugbridge.adapters.mcp.exchange import Json
from plugbridge.adapters.mcp.results import annotations, icons, to_json
from plugbridge.adapters.mcp.transports import MAX_MESSAGE_BYTES, Lost
from plugbridge_proto.v1 import plugin_pb2 as pb

# A server whose cursor never ends must not fill the adapter's memory.
MAX_PAGES = 1000
MAX_ENTRIES = 100_000

_LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}

_EXPRESSION = re.compile(r"\{[+#./;?&]?([^{}]*)\}")

log = logging.getLogger(__name__)


class Catalog:
    def __init__(self) -> None:
        self._listed = pb.DescribeResponse()
        self._revision = 1
        self._described = 0

    @property
    def changed(self) -> bool:
        """Whether it differs from what the bridge was last told."""
        return self._revision != self._described

    def describe(self, known_revision: str) -> pb.DescribeResponse:
        self._described = self._revision
        response = pb.DescribeResponse(revision=str(self._revision))
        if known_revision != response.revision:
            response.MergeFrom(self._listed)
        return response

    async def read(self, session: ClientSession) -> None:
        offered = session.server_capabilities or types.ServerCapabilities()
        listed = pb.DescribeResponse(
            instructions=session.instructions or "",
            completions=offered.completions is not None,
            max_request_bytes=MAX_MESSAGE_BYTES,
        )
        if session.server_info:
            listed.name, listed.version = session.server_info.name, session.server_info.version
        views: set[str] = set()
        if offered.tools is not None:
            for tool in await _all(session.list_tools, "tools"):
                if tool.execution and tool.execution.task_support == "required":
                    log.debug("the tool %r is left out, since it runs only as a task", tool.name)
                    continue
                listed.tools.append(_tool(tool))
                views.update(_views(tool))
        if offered.prompts is not None:
            listed.prompts.extend(map(_prompt, await _all(session.list_prompts, "prompts")))
        if offered.resources is not None:
            listed.resources.extend(map(_resource, await _all(session.list_resources, "resources")))
            templates = await _all(session.list_resource_templates, "resource_templates")
            listed.resources.extend(map(_resource, templates))
        uris = {resource.uri for resource in listed.resources}
        # MCP Apps lets a server leave its views out of its list.
        listed.resources.extend(pb.Resource(uri=uri, unlisted=True) for uri in sorted(views - uris))
        if listed != self._listed:
            self._listed = listed
            self._revision += 1


async def without_invalid_entries(message: MCPMessage[ClientSession], call_next: SendNext) -> Json:
    """Middleware. The SDK would refuse a whole list over one entry."""
    result = await call_next(message)
    key = _LISTS.get(message.method)
    if key is None or not isinstance(result.get(key), list):
        return result

    def is_valid(entries: list[Any]) -> bool:
        try:
            validate_server_result(
                message.method, str(message.context.protocol_version), {**result, key: entries}
            )
        except ValidationError:
            return False
        return True

    if is_valid(result[key]) or not is_valid([]):
        return result
    kept = []
    for entry in result[key]:
        if is_valid([entry]):
            kept.append(entry)
        else:
            log.warning("an entry of %s is left out, as it is not valid MCP: %.200s", key, json.dumps(entry))
    return {**result, key: kept}


async def _all(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    entries: list[Any] = []
    params = None
    for _ in range(MAX_PAGES):
        try:
            page = await fetch(params=params)
        except MCPError as error:
            # Many a server that declares resources has no list of templates.
            if error.code == types.METHOD_NOT_FOUND:
                return entries
            raise
        entries += getattr(page, field)
        if not page.next_cursor:
            return entries
        if len(entries) > MAX_ENTRIES:
            break
        params = types.PaginatedRequestParams(cursor=page.next_cursor)
    raise Lost(f"lists more than {MAX_PAGES:,} pages or {MAX_ENTRIES:,} entries of {field}")


def _tool(tool: types.Tool) -> pb.Tool:
    hints = tool.annotations or types.ToolAnnotations()
    return pb.Tool(
        name=tool.name,
        title=tool.title or hints.title or "",
        description=tool.description or "",
        input_schema_json=to_json(tool.input_schema),
        output_schema_json=to_json(tool.output_schema),
        # Any tool may send progress or logs.
        streaming=True,
        hints=pb.ToolHints(
            read_only=hints.read_only_hint,
            destructive=hints.destructive_hint,
            idempotent=hints.idempotent_hint,
            open_world=hints.open_world_hint,
        ),
        meta_json=to_json(tool.meta),
        icons=icons(tool.icons),
    )


def _views(tool: types.Tool) -> list[str]:
    """The `ui://` resources that a tool names, under MCP Apps' key or its older one."""
    meta = tool.meta or {}
    named = [meta.get("ui/resourceUri")]
    if isinstance(meta.get("ui"), dict):
        named.append(meta["ui"].get("resourceUri"))
    # With a brace, the bridge would read it as a template.
    return [uri for uri in named if isinstance(uri, str) and uri.startswith("ui://") and "{" not in uri]


def _prompt(prompt: types.Prompt) -> pb.Prompt:
    return pb.Prompt(
        name=prompt.name,
        title=prompt.title or "",
        description=prompt.description or "",
        arguments=[
            pb.PromptArgument(
                name=each.name,
                title=each.title or "",
                description=each.description or "",
                required=bool(each.required),
            )
            for each in prompt.arguments or ()
        ],
        icons=icons(prompt.icons),
        meta_json=to_json(prompt.meta),
    )


def _resource(resource: types.Resource | types.ResourceTemplate) -> pb.Resource:
    described = pb.Resource(
        name=resource.name,
        title=resource.title or "",
        description=resource.description or "",
        mime_type=resource.mime_type or "",
        meta_json=to_json(resource.meta),
        icons=icons(resource.icons),
        annotations=annotations(resource.annotations),
    )
    if isinstance(resource, types.ResourceTemplate):
        described.uri = resource.uri_template
        # The server gets the whole URI and reads it by its own rules, which may well allow "file:///etc".
        described.unchecked_variables.extend(_variables(described.uri))
    else:
        described.uri = resource.uri
        if resource.size is not None and 0 <= resource.size < 2**64:
            described.size = resource.size
    return described


def _variables(template: str) -> list[str]:
    """The names in "{+path}", "{/parts*}", "{?q,limit}" and "{word:1}"."""
    listed = (each for expression in _EXPRESSION.findall(template) for each in expression.split(","))
    return [each.removesuffix("*").partition(":")[0] for each in listed]
