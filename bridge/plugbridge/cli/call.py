"""`plugbridge call` and `plugbridge read`: one request, to a running bridge or one made for it."""

import base64
import difflib
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from plugbridge.bridge import Bridge
from plugbridge.catalog import owner_of
from plugbridge.cli.lifecycle import UNTIL_STARTED, BadUsage, load_for_calls, run
from plugbridge.cli.remote import Remote
from plugbridge.cli.terminal import CAPABILITIES, Terminal
from plugbridge.config import Config, debugging
from plugbridge.core import jsontext
from plugbridge.core.call import Caller, Client, Request
from plugbridge.core.errors import CallError, UnknownName
from plugbridge.core.outcome import Event, JsonChunk, Log, Outcome, Progress, Questions, Resume
from plugbridge.core.target import Kind, Target
from plugbridge.mcp_edge.protocol import results
from plugbridge.mcp_edge.protocol.results import Json
from plugbridge_kit._common.logfmt import one_line


def call_tool(
    sources: Sequence[str], url: str | None, name: str, text: str, debug: bool, as_json: bool
) -> None:
    if url is not None:
        run(_call_remote_tool(Remote(url), name, _parse_arguments(text), as_json))
    config = load_for_calls(sources)
    if debug:
        config = debugging(config, owner_of(name))
    run(_call_tool(config, name, _parse_arguments(text), as_json))


def read_resource(sources: Sequence[str], url: str | None, uri: str, as_json: bool) -> None:
    if url is not None:
        run(_read_remote_resource(Remote(url), uri, as_json))
    run(_read_resource(load_for_calls(sources), uri, as_json))


def _parse_arguments(text: str) -> dict[str, Any]:
    try:
        arguments = jsontext.decode(sys.stdin.buffer.read().decode("utf-8-sig") if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise BadUsage(
            f"""The arguments are not JSON: {error}. Quote them like '{{"name": "value"}}'."""
        ) from None
    if not isinstance(arguments, dict):
        raise BadUsage("""The arguments must be a JSON object, like '{"name": "value"}'.""")
    return arguments


def _bridge_for(config: Config, name: str) -> Bridge:
    """Starts only the plugin whose prefix the name has, if there is one and no guardrail needs another."""
    judged = any(rule.kind == "plugin" for rule in config.guardrails)
    return Bridge(
        config, startup_wait=UNTIL_STARTED, only=() if judged else {owner_of(name)} & config.plugins.keys()
    )


async def _converse(
    bridge: Bridge, kind: Kind, name: str, arguments: dict[str, Any], caller: Caller
) -> tuple[Target, Outcome]:
    client = _TerminalClient()
    try:
        return await bridge.dispatcher.dispatch(Request(kind, name, jsontext.Json(arguments), caller), client)
    except UnknownName:
        catalog = bridge.catalog
        known = catalog.tools if kind == "tool" else catalog.resources | catalog.templates
        raise _unknown(kind, name, known) from None
    finally:
        client.end_line()


def _caller() -> Caller:
    return Caller(correlation_id=os.urandom(16).hex(), capabilities=CAPABILITIES, unrestricted=True)


async def _call_tool(config: Config, name: str, arguments: dict[str, Any], as_json: bool) -> int:
    caller = _caller()
    async with _bridge_for(config, name) as bridge:
        try:
            target, outcome = await _converse(bridge, "tool", name, arguments, caller)
            result = results.tool_result(target.plugin, outcome)
        except CallError as error:
            result = results.error_result(error, caller.correlation_id)
    return _print_tool_result(result, as_json)


async def _call_remote_tool(remote: Remote, name: str, arguments: dict[str, Any], as_json: bool) -> int:
    from plugbridge.mcp_edge.client import Unknown

    client = _TerminalClient()
    async with remote.connect(client) as bridge:
        try:
            result = await bridge.call_tool(name, arguments)
        except Unknown:
            raise _unknown("tool", name, [each["name"] for each in await bridge.list_all("tools")]) from None
        finally:
            client.end_line()
    return _print_tool_result(result, as_json)


def _print_tool_result(result: Json, as_json: bool) -> int:
    if as_json:
        _print_json(result)
    elif result["isError"]:
        _print_error(result["_meta"][results.ERROR_KEY])
    else:
        for block in result["content"]:
            print(_describe(block))
    return int(result["isError"])


async def _read_resource(config: Config, uri: str, as_json: bool) -> int:
    caller = _caller()
    async with _bridge_for(config, uri) as bridge:
        try:
            target, outcome = await _converse(bridge, "resource", uri, {}, caller)
            result = results.resource_result(target, uri, outcome)
        except CallError as error:
            (_print_json if as_json else _print_error)(results.error_object(error, caller.correlation_id))
            return 1
    return _print_resource(result, as_json)


async def _read_remote_resource(remote: Remote, uri: str, as_json: bool) -> int:
    from plugbridge.mcp_edge.client import Failed, Unknown

    client = _TerminalClient()
    try:
        async with remote.connect(client) as bridge:
            try:
                result = await bridge.read_resource(uri)
            except Unknown:
                known = [each["uri"] for each in await bridge.list_all("resources")]
                known += [each["uriTemplate"] for each in await bridge.list_all("resourceTemplates")]
                raise _unknown("resource", uri, known) from None
            finally:
                client.end_line()
    except Failed as error:
        (_print_json if as_json else _print_error)(error.body)
        return 1
    return _print_resource(result, as_json)


def _print_resource(result: Json, as_json: bool) -> int:
    if as_json:
        _print_json(result)
        return 0
    for part in result["contents"]:
        if "text" in part:
            print(part["text"].removesuffix("\n"))
        elif sys.stdout.isatty():
            print(f"[{_file(part['mimeType'], part['blob'])}; redirect stdout to save it]")
        else:
            click.echo(base64.b64decode(part["blob"]), nl=False)
    return 0


class _TerminalClient(Client):
    """Shows a stream on stderr as it comes, and puts questions to the person at the terminal."""

    def __init__(self) -> None:
        self._mid_line = False
        self._terminal = Terminal()

    async def ask(self, questions: Questions) -> Resume:
        self.end_line()
        return await self._terminal.ask(questions)

    async def emit(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.end_line()
            total = "" if event.total is None else f"/{event.total:.10g}"
            click.secho(
                f"[{event.completed:.10g}{total}] {one_line(event.message)}".rstrip(), err=True, dim=True
            )
        elif isinstance(event, JsonChunk):
            self.end_line()
            click.secho(one_line(event.text), err=True, dim=True)
        elif isinstance(event, Log):
            self.end_line()
            click.secho(one_line(f"{event.level}: {event.message}"), err=True, dim=True)
        elif event.text:
            click.secho("\n".join(map(one_line, event.text.split("\n"))), err=True, dim=True, nl=False)
            self._mid_line = not event.text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            click.echo(err=True)
            self._mid_line = False


def _unknown(kind: str, name: str, known: Iterable[str]) -> BadUsage:
    names = list(known)
    nearest = [each for each in names if each.endswith(name)] or difflib.get_close_matches(
        name, names, 1, 0.8
    )
    hint = f"Did you mean {nearest[0]}?" if nearest else "`plugbridge list` shows what is published."
    return BadUsage(f"Unknown {kind}: {name}. {hint}")


def _describe(block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return text.removesuffix("\n")
        case {"type": "resource_link", "uri": uri}:
            return f"[link: {uri}]"
        case {"resource": resource}:
            return (
                f"[{resource['uri']}: {_file(resource['mimeType'], resource['blob'])}; --json has the data]"
            )
    return f"[{_file(block['mimeType'], block['data'])}; --json has the data]"


def _file(mime_type: str, encoded: str) -> str:
    return f"{one_line(mime_type)}, {len(base64.b64decode(encoded)):,} bytes"


def _print_json(result: Json) -> None:
    print(jsontext.indented(result))


def _print_error(error: Json) -> None:
    click.secho(one_line(f"{error['code']}: {error['error']}"), err=True, fg="red")
    if "suggestion" in error:
        click.echo(one_line(error["suggestion"]), err=True)
