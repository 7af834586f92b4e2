"""How the commands print JSON, errors and files."""

import base64
from typing import Any

import click

from plugbridge.core import jsontext
from plugbridge_kit._common.logfmt import one_line


def print_json(value: dict[str, Any]) -> None:
    print(jsontext.indented(value))


def print_error(error: dict[str, Any]) -> None:
    click.secho(one_line(f"{error['code']}: {error['error']}"), err=True, fg="red")
    if "suggestion" in error:
        click.echo(one_line(error["suggestion"]), err=True)


def describe_file(mime_type: str, encoded: str) -> str:
    return f"{one_line(mime_type)}, {len(base64.b64decode(encoded)):,} bytes"
