"""`plugbridge call`."""

import sys
from collections.abc import Sequence

import click

from plugbridge.catalog import owner_of
from plugbridge.cli import BadUsage
from plugbridge.cli.clients import BridgeClient, Json, client_for
from plugbridge.cli.lifecycle import load_for_calls, run
from plugbridge.cli.output import describe_file, print_error, print_json
from plugbridge.config import Config, debugging
from plugbridge.core import jsontext
from plugbridge.mcp_edge.protocol.results import ERROR_KEY


def main(
    sources: Sequence[str], url: str | None, tool: str, arguments: str, debug: bool, as_json: bool
) -> None:
    if debug and url is not None:
        raise click.UsageError("--debug starts the plugin at this terminal, so use --from in place of --url.")

    def load() -> Config:
        config = load_for_calls(sources)
        return debugging(config, owner_of(tool)) if debug else config

    run(_call(client_for(url, load), tool, _parse_arguments(arguments), as_json))


def _parse_arguments(text: str) -> Json:
    try:
        arguments = jsontext.decode(sys.stdin.buffer.read().decode("utf-8-sig") if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise BadUsage(
            f"""The arguments are not JSON: {error}. Quote them like '{{"name": "value"}}'."""
        ) from None
    if not isinstance(arguments, dict):
        raise BadUsage("""The arguments must be a JSON object, like '{"name": "value"}'.""")
    return arguments


async def _call(bridge: BridgeClient, name: str, arguments: Json, as_json: bool) -> int:
    result = await bridge.call_tool(name, arguments)
    if as_json:
        print_json(result)
    elif result["isError"]:
        print_error(result["_meta"][ERROR_KEY])
    else:
        for block in result["content"]:
            print(_describe(block))
    return int(result["isError"])


def _describe(block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return text.removesuffix("\n")
        case {"type": "resource_link", "uri": uri}:
            return f"[link: {uri}]"
        case {"resource": resource}:
            file = describe_file(resource["mimeType"], resource["blob"])
            return f"[{resource['uri']}: {file}; --json has the data]"
    return f"[{describe_file(block['mimeType'], block['data'])}; --json has the data]"
