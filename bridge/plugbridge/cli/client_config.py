"""`plugbridge client-config`."""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import click
import tomli_w

from plugbridge.cli.lifecycle import load

_FILES = {
    "claude": "claude_desktop_config.json (Claude Desktop) or a project's .mcp.json (Claude Code)",
    "codex": "~/.codex/config.toml or a trusted project's .codex/config.toml",
    "cursor": "~/.cursor/mcp.json or a project's .cursor/mcp.json",
    "gemini": "~/.gemini/settings.json or a project's .gemini/settings.json",
    "vscode": "a project's .vscode/mcp.json",
}


def print_entry(client: str, sources: Sequence[str]) -> None:
    config = load(sources)
    # -P keeps the app's working directory off the import path.
    entry: dict[str, Any] = {
        "command": sys.executable,
        "args": ["-P", "-m", "plugbridge", "serve", *map(str, config.sources)],
    }
    if any(plugin.searches_path for plugin in config.plugins.values()):
        # A command such as `node` is found on this shell's PATH, which the app does not have.
        entry["env"] = {"PATH": os.environ.get("PATH", os.defpath)}
    click.echo(f"Merge this into {_FILES[client]}.", err=True)
    click.echo(
        'The app does not see this shell\'s variables: add any that the plugins need under "env".', err=True
    )
    for text in (entry["command"], *entry["args"], *entry.get("env", {}).values()):
        if _has_variable(client, text):
            click.echo(
                f'Warning: the app may read the "$" in {text!r} as the start of a variable. '
                'Use a path without "$".',
                err=True,
            )
    print(_client_document(client, entry))


def _has_variable(client: str, text: str) -> bool:
    """Whether the client may expand a part of this text, which quoting cannot prevent."""
    if client == "codex":
        return False
    if client == "gemini":
        return re.search(r"\$[\w{]", text) is not None
    return "${" in text


def _client_document(client: str, entry: dict[str, Any]) -> str:
    if client == "codex":
        return tomli_w.dumps({"mcp_servers": {"plugbridge": entry}}).rstrip("\n")
    if client == "vscode":
        document = {"servers": {"plugbridge": {"type": "stdio", **entry}}}
    else:
        document = {"mcpServers": {"plugbridge": entry}}
    return json.dumps(document, indent=2, ensure_ascii=False)
