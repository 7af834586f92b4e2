"""`plugbridge read`."""

import base64
import sys
from collections.abc import Sequence

import click

from plugbridge.cli.clients import BridgeClient, Failed, client_for
from plugbridge.cli.lifecycle import load_for_calls, run
from plugbridge.cli.output import describe_file, print_error, print_json


def main(sources: Sequence[str], url: str | None, uri: str, as_json: bool) -> None:
    run(_read(client_for(url, lambda: load_for_calls(sources)), uri, as_json))


async def _read(bridge: BridgeClient, uri: str, as_json: bool) -> int:
    try:
        result = await bridge.read_resource(uri)
    except Failed as error:
        (print_json if as_json else print_error)(error.body)
        return 1
    if as_json:
        print_json(result)
        return 0
    for part in result["contents"]:
        if "text" in part:
            print(part["text"].removesuffix("\n"))
        elif sys.stdout.isatty():
            print(f"[{describe_file(part['mimeType'], part['blob'])}; redirect stdout to save it]")
        else:
            click.echo(base64.b64decode(part["blob"]), nl=False)
    return 0
