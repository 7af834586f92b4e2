"""Turns one server of a client's configuration into a plugin's table."""

import json
import os
import re
import shlex
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

from plugbridge.cli.import_.files import HALF_CHARACTER, Server
from plugbridge.cli.import_.values import Unconvertible, Values, literal, quoted
from plugbridge.config.server_folder import anchored_command, anchored_env

_HTTP_TYPES = ("http", "streamable-http", "streamableHttp", "streamable_http")
_COMMON_KEYS = {"type", "disabled", "enabled"}
_LAUNCH_KEYS = {"command", "args", "env", "envFile", "cwd"}
_URL_KEYS = {"url", "headers"}
_SSE_URL = re.compile(r"[^?#]*/sse/?([?#].*)?")
_MCP_REMOTE = re.compile(r"(.*/)?mcp-remote(@.*)?")


def is_bridge(server: Server) -> bool:
    """Whether it is the entry that starts plugbridge, which behind itself would start itself for ever."""
    if not isinstance(server.settings, dict):
        return False
    try:
        words = _words(server.settings)
    except Unconvertible:
        return False
    return any(
        re.fullmatch(r"plugbridge([@=].*)?", PurePosixPath(word).name) and following == "serve"
        for word, following in pairwise(words)
    )


def convert(server: Server, values: Values) -> dict[str, Any]:
    """Raises Unconvertible. What it changes or leaves out goes to `values.notes`."""
    settings = server.settings
    if not isinstance(settings, dict):
        raise Unconvertible("it is not an object")
    kind = settings.get("type")
    if kind is None:
        kind = _implied_type(settings)
    if kind == "sse":
        raise Unconvertible(
            'it uses the old SSE transport; write mcp = "URL" with its Streamable HTTP endpoint, often /mcp, '
            'or mcp = ["npx", "mcp-remote", "URL"]'
        )
    if kind == "stdio":
        table, known = _launched(settings, server.workspace, values), _LAUNCH_KEYS
    elif kind in _HTTP_TYPES:
        table, known = _remote(settings, values), _URL_KEYS
    else:
        raise Unconvertible('its "type" is neither "stdio" nor "http"')
    for key, value in settings.items():
        if key not in known | _COMMON_KEYS and value not in (None, "", [], {}):
            values.notes.append(f"its key {quoted(key)} has no counterpart, and is left out")
    if (
        server.disabled
        or settings.get("disabled") in (True, "true")
        or settings.get("enabled") in (False, "false")
    ):
        values.notes.append("it is disabled in the client, so it has enabled = false")
        table["enabled"] = False
    return table


def _implied_type(settings: dict[str, Any]) -> str:
    if settings.get("command"):
        return "stdio"
    if not settings.get("url"):
        raise Unconvertible('it has neither "command" nor "url"')
    return "sse" if _SSE_URL.fullmatch(_text(settings["url"], "url")) else "http"


def _remote(settings: dict[str, Any], values: Values) -> dict[str, Any]:
    table: dict[str, Any] = {"mcp": values.convert(_text(settings.get("url"), "url").strip(), "url")}
    if settings.get("headers"):
        table["headers"] = _named_values(settings, "headers", values)
    return table


def _launched(settings: dict[str, Any], workspace: Path | None, values: Values) -> dict[str, Any]:
    words = _words(settings)
    env = _named_values(settings, "env", values)
    # As mcp-remote and shells do, a server may expand a variable that its own `env` sets.
    own = [name for name in env if settings["env"][name] != f"${{{name}}}"]
    command = [values.convert(words[0], "command")]
    for number in range(1, len(words)):
        before, word = words[number - 1 : number + 1]
        is_flag_value = re.fullmatch(r"--?[\w-]+", before) and not word.startswith("--")
        command.append(values.convert(word, f"argument {number}", before if is_flag_value else "", own))
    if any(map(_MCP_REMOTE.fullmatch, words)):
        values.notes.append(
            "mcp-remote is kept, since it may sign in or speak SSE; "
            'if the server needs neither, write mcp = "URL" and headers instead'
        )

    # A client starts a project's servers in that project, and our paths start at the TOML file's folder.
    project = literal(_text(str(workspace or ""), "its project's folder"))
    table: dict[str, Any] = {"mcp": command}
    cwd = project
    if settings.get("cwd"):
        cwd = _under(project, values.convert(_text(settings["cwd"], "cwd"), "cwd"))
        table["cwd"] = cwd
    elif workspace:
        # The project is not made its cwd, since the bridge's configuration is often there too.
        env = {
            name: value.replace(str(workspace), project)
            for name, value in anchored_env(env, command, workspace).items()
        }
        command[1:] = [
            word.replace(str(workspace), project) for word in anchored_command(command, workspace)[1:]
        ]
        values.notes.append("it works in a private folder; if it must work in the project, set cwd")
    if "/" in command[0]:
        command[0] = _under(cwd, command[0])
    if settings.get("envFile"):
        table["env_file"] = _under(project, values.convert(_text(settings["envFile"], "envFile"), "envFile"))
    if env:
        table["env"] = env
    return table


def _under(folder: str, path: str) -> str:
    if not folder or path.startswith(("${", "~")):
        return path
    return str(PurePosixPath(folder, path))


def _words(settings: dict[str, Any]) -> list[str]:
    command, arguments = _text(settings.get("command"), "command").strip(), settings.get("args") or []
    if not command:
        raise Unconvertible("its command is empty")
    if not isinstance(arguments, list):
        raise Unconvertible("args is not a list")
    words = [command]
    # Cursor takes a whole line for a command. A path may have spaces of its own.
    first = command.split()[0]
    is_path = "/" in first or "\\" in first
    if first != command and (not is_path or os.path.isfile(first)):  # noqa: PTH113 (Path's may raise)
        try:
            words = shlex.split(command)
        except ValueError:
            raise Unconvertible("its command has a quote that is not closed") from None
    words += [_text(each, "an item of args") for each in arguments]
    # Windows needs this to start npx, and the bridge does not run there.
    if len(words) > 2 and words[0].lower() in ("cmd", "cmd.exe") and words[1].lower() == "/c":
        return _words({"command": words[2], "args": words[3:]})
    return words


def _named_values(settings: dict[str, Any], key: str, values: Values) -> dict[str, str]:
    given = settings.get(key) or {}
    if not isinstance(given, dict):
        raise Unconvertible(f"{key} is not an object")
    converted = {}
    for name, value in given.items():
        place = f"{key} {quoted(name)}"
        if value is None:
            values.notes.append(f"{place} is null, and is left out")
        else:
            converted[_text(name, place)] = values.convert(_text(value, place), place, name)
    return converted


def _text(value: object, place: str) -> str:
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        raise Unconvertible(f"{place} is not a string")
    if HALF_CHARACTER in value:
        raise Unconvertible(f"{place} holds half of a character")
    return value
