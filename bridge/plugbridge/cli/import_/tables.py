"""Turns one server of a client's configuration into a plugin's table."""

import json
import os
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from plugbridge.cli.import_.files import HALF_CHARACTER
from plugbridge.cli.import_.server import Server, Unconvertible
from plugbridge.cli.import_.values import Reference, Values, quoted
from plugbridge.config.entry import literal
from plugbridge.config.plugins import OTHER_TOOLS
from plugbridge.config.server_folder import anchored_command, anchored_env

_LAUNCH_TYPES = ("stdio", "local")
# The bridge finds out for itself which transport a URL speaks.
_URL_TYPES = ("http", "streamable-http", "streamableHttp", "streamable_http", "sse", "remote")
_COMMON_KEYS = {"type", "disabled", "enabled"}
_LAUNCH_KEYS = {"command", "args", "env", "envFile", "cwd"}
_URL_KEYS = {"url", "headers"}
_MCP_REMOTE = re.compile(r"(.*/)?mcp-remote(@.*)?")
_LOOPBACK_URL = re.compile(r"://(localhost|127\.0\.0\.1|\[::1\])[:/]")
_CONTAINER_PROGRAMS = ("docker", "podman", "nerdctl")
# With no value, the option copies a variable from the program's own environment.
_COPIED_VARIABLE = re.compile(r"(?:-[it]*e[ =]?|--env[ =])([A-Za-z_][A-Za-z0-9_]*)")
_WINDOWS_PROGRAM = re.compile(r"(?i).*\.(exe|cmd|bat|ps1)|wsl|powershell")
_WINDOWS_PATH = re.compile(
    r"""(^|[\s=,;"'])[A-Za-z]:(\\|/(?!/))"""  # On a drive
    r"|^\\\\[\w.$-]+\\\w"  # On a share
    r"|%[A-Za-z_]{4,}%[\\/]"  # Under a variable
    r"|^[\w.-]+(\\[\w-]+)+\.\w+$"  # A relative one, to a file
)


def is_bridge(server: Server) -> bool:
    """Whether it is the entry for plugbridge, which behind itself would start or call itself for ever."""
    if not isinstance(server.settings, dict):
        return False
    if server.name == "plugbridge" and _LOOPBACK_URL.search(str(server.settings)):
        return True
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
    if server.problem:
        raise Unconvertible(server.problem)
    settings = server.settings
    kind = settings.get("type")
    if kind is None:
        kind = _implied_type(settings)
    if kind in _LAUNCH_TYPES:
        table, known = _launched(server, values), _LAUNCH_KEYS
    elif kind in _URL_TYPES:
        table, known = _remote(settings, values), _URL_KEYS
    else:
        raise Unconvertible('its "type" is not "stdio", "http" or "sse"')
    table["on_demand"] = True
    for key, seconds in server.timeouts.items():
        table[key] = f"{seconds:.3f}".rstrip("0").removesuffix(".") + "s"
    if tools := _tools(server):
        table["tools"] = tools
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


def windows_problem(server: Server) -> str:
    """Why a converted server could run only on Windows; empty if nothing says so."""
    settings = server.settings
    if not settings.get("command") or settings.get("type") in _URL_TYPES:
        return ""
    program, *arguments = _words(settings)
    if _WINDOWS_PROGRAM.fullmatch(program):
        # WSL runs a Windows program, which then takes Windows paths.
        return "" if shutil.which(program) else "its command is a Windows program"
    places = {
        "its command": [settings["command"]],
        "an argument": arguments,
        "cwd": [settings.get("cwd")],
        "env": (settings.get("env") or {}).values(),
    }
    for place, texts in places.items():
        if any(_WINDOWS_PATH.search(str(text)) for text in texts):
            return f"{place} has a Windows path"
    return ""


def _tools(server: Server) -> dict[str, dict[str, bool]]:
    """It always says what holds for the other tools. Otherwise a name that is gone would disable them."""
    if all(server.tools.values()):
        return {}
    switches = {OTHER_TOOLS: True} | server.tools
    if not switches[OTHER_TOOLS]:
        switches = {name: on for name, on in switches.items() if on or name == OTHER_TOOLS}
    return {_text(name, "a tool's name"): {"enabled": on} for name, on in switches.items()}


def _implied_type(settings: dict[str, Any]) -> str:
    if settings.get("command"):
        return "stdio"
    if not settings.get("url"):
        raise Unconvertible('it has neither "command" nor "url"')
    return "http"


def _remote(settings: dict[str, Any], values: Values) -> dict[str, Any]:
    table: dict[str, Any] = {"mcp": values.convert(_text(settings.get("url"), "url").strip(), "url")}
    if settings.get("headers"):
        table["headers"] = _named_values(settings, "headers", values)
    return table


def _launched(server: Server, values: Values) -> dict[str, Any]:
    settings, workspace = server.settings, server.workspace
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
            'mcp-remote is kept, since it may sign in; if it need not, write mcp = "URL" and headers instead'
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
    passed = [
        name for name in dict.fromkeys(server.pass_env + _container_variables(words)) if name not in env
    ]
    if passed:
        table["pass_env"] = [literal(_text(name, "a variable's name")) for name in passed]
        values.notes.append(f"it takes {', '.join(map(quoted, passed))} from the bridge's environment")
    return table


def _container_variables(words: list[str]) -> list[str]:
    if PurePosixPath(words[0]).name not in _CONTAINER_PROGRAMS:
        return []
    options = [*words, *map(" ".join, pairwise(words))]
    return [match[1] for match in map(_COPIED_VARIABLE.fullmatch, options) if match]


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
        elif isinstance(value, Reference):
            converted[name] = values.refer(value, place)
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
