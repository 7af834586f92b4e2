"""`plugbridge client-config`."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from plugbridge.cli.running import load

_FILES = {
    "claude": "claude_desktop_config.json (Claude Desktop) or a project's .mcp.json (Claude Code)",
    "cursor": "~/.cursor/mcp.json or a project's .cursor/mcp.json",
    "vscode": "a project's .vscode/mcp.json",
}


def print_entry(client: str, sources: Sequence[str]) -> None:
    config = load(sources)
    # -P keeps the app's working directory off the import path.
    entry: dict[str, Any] = {
        "command": sys.executable,
        "args": ["-P", "-m", "plugbridge", "serve", *map(str, config.sources)],
    }
    if any(plugin.command for plugin in config.plugins.values()):
        # A command such as `node` is found on this shell's PATH, which the app does not have.
        entry["env"] = {"PATH": os.environ.get("PATH", os.defpath)}
    if client == "vscode":
        document = {"servers": {"plugbridge": {"type": "stdio", **entry}}}
    else:
        document = {"mcpServers": {"plugbridge": entry}}
    click.echo(f"Merge this into {_FILES[client]}.", err=True)
    click.echo(
        'The app does not see this shell\'s variables: add any that the plugins need under "env".', err=True
    )
    print(json.dumps(document, indent=2, ensure_ascii=False))
