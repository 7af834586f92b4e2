"""Rewrites one server's strings: the client's variables become ours, and so do credentials."""

import json
import os
import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from plugbridge.cli.import_.credentials import REFERENCE, find_credentials
from plugbridge.cli.import_.server import Server, Unconvertible
from plugbridge.config.entry import literal

_FROM_ENVIRONMENT = re.compile(r"env:([A-Za-z_][A-Za-z0-9_]*)")
# Claude Code's form. In lower case it is far more often a template's placeholder.
_SHELL_FORM = re.compile(r"([A-Z_][A-Z0-9_]*)(:-.*)?")
# One that supplies a value from outside the file. A default is inside it.
_OUTSIDE_VALUE = re.compile(r"\$\{((env|input|file):[^{}]+|[A-Z_][A-Z0-9_]*(:-)?)\}|^\$[A-Z]+(_[A-Z]+)+$")


@dataclass
class Reference:
    """A value that the client takes from a variable, which its file names under a key of its own."""

    variable: object
    prefix: str = ""
    optional: bool = False

    def __repr__(self) -> str:
        """As `Variables` looks for it."""
        return f"${{{self.variable}}}"


def quoted(name: str) -> str:
    """A name from the file as one harmless line, for a message."""
    return json.dumps(name, ensure_ascii=not name.isprintable())


class Variables:
    """Names the variables of one import, so that no two values share one."""

    def __init__(self, mentioned: str) -> None:
        """No name that `mentioned` refers to is given out."""
        self._taken = set(re.findall(r"\$\{(?:env:)?(\w+)", mentioned)) | {"HOME", "PATH", "USER"}
        self._names: dict[Hashable, str] = {}

    def name_for(self, meaning: Hashable, wish: str) -> str:
        if meaning not in self._names:
            stem = "_".join(re.findall(r"[A-Z0-9]+", wish.upper())) or "VALUE"
            if stem[0].isdigit():
                stem = f"MCP_{stem}"
            name, number = stem, 1
            while name in self._taken:
                number += 1
                name = f"{stem}_{number}"
            self._taken.add(name)
            self._names[meaning] = name
        return self._names[meaning]


class Values:
    def __init__(self, plugin: str, server: Server, variables: Variables) -> None:
        self.notes = server.notes
        self._plugin = plugin
        self._workspace = server.workspace
        self._variables = variables
        self._expands = re.compile(server.expands)

    def refer(self, reference: Reference, place: str) -> str:
        if not _FROM_ENVIRONMENT.fullmatch(f"env:{reference.variable}"):
            raise Unconvertible(f"{place} does not name a variable")
        self.notes.append(f"{place} needs {reference.variable} from the bridge's environment")
        return f"{reference.prefix}${{{reference.variable}{':-' if reference.optional else ''}}}"

    def convert(self, text: str, place: str, name: str = "", own: Collection[str] = ()) -> str:
        """`name` is what the value goes by, and `own` are variables that the server expands itself."""
        parts, position = [], 0
        for start, end in find_credentials(text, name):
            secret = text[start:end]
            if _is_reference(secret):
                continue
            parts += self._translate(text[position:start], place, own)
            parts.append(self._hide(secret, place, name))
            position = end
        parts += self._translate(text[position:], place, own)
        result = ""
        for part in parts:
            if result.endswith("$") and part.startswith("${"):
                raise Unconvertible(f'{place} has a "$" just before a variable; put both in one variable')
            result += part
        return result

    def _hide(self, secret: str, place: str, name: str) -> str:
        wish = name.lstrip("-") or "secret"
        if not wish.lower().replace("_", "-").startswith(f"{self._plugin}-"):
            wish = f"{self._plugin}_{wish}"
        variable = self._variables.name_for((self._plugin, secret), wish)
        self.notes.append(f"set {variable} to the credential that was in {place}")
        return f"${{{variable}}}"

    def _translate(self, text: str, place: str, own: Collection[str]) -> list[str]:
        parts, position = [], 0
        for match in REFERENCE.finditer(text):
            if match[1] in own:
                continue
            replacement = self._resolve(match[1], place) if self._expands.fullmatch(match[1]) else None
            if replacement is None:
                self.notes.append(f'a "${{...}}" in {place} is kept as text')
                continue
            parts += [literal(text[position : match.start()]), replacement]
            position = match.end()
        return [*parts, literal(text[position:])]

    def _resolve(self, reference: str, place: str) -> str | None:
        if reference in ("/", "pathSeparator"):
            return "/"
        if reference == "userHome":
            return "${HOME}"
        if reference in ("workspaceFolder", "workspaceRoot", "workspaceFolderBasename"):
            return self._workspace_text(reference)
        # A Claude Code plugin has its .mcp.json at its root.
        is_plugin_root = reference == "CLAUDE_PLUGIN_ROOT" and self._workspace
        if is_plugin_root and os.path.isdir(f"{self._workspace}/.claude-plugin"):  # noqa: PTH112
            return self._workspace_text(reference)
        if reference.startswith(("input:", "command:", "config:", "file:", "workspaceFolder:")):
            variable = self._variables.name_for(reference, reference.partition(":")[2])
            self.notes.append(f"set {variable} to what the client gave for {quoted(reference)}")
            return f"${{{variable}}}"
        match = _FROM_ENVIRONMENT.fullmatch(reference) or _SHELL_FORM.fullmatch(reference)
        if match is None:
            return None
        if ":-" not in reference:
            self.notes.append(f"{place} needs {match[1]} from the bridge's environment")
        return f"${{{reference.removeprefix('env:')}}}"

    def _workspace_text(self, reference: str) -> str:
        wants_name = reference == "workspaceFolderBasename"
        if self._workspace:
            return literal(self._workspace.name if wants_name else str(self._workspace))
        wish = "WORKSPACE_NAME" if wants_name else "WORKSPACE_FOLDER"
        variable = self._variables.name_for(wish, wish)
        self.notes.append(f"set {variable} to what the client gave for {quoted(reference)}")
        return f"${{{variable}}}"


def _is_reference(text: str) -> bool:
    """Whether it only says where a credential is, as "${env:USER}:${env:KEY}" does."""
    rest, count = _OUTSIDE_VALUE.subn("", text)
    return count > 0 and not any(character.isalnum() for character in rest)
