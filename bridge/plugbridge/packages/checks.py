"""What a manifest of either format must satisfy, beyond its types."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import takewhile
from pathlib import Path, PurePosixPath

import msgspec

from plugbridge.config.sandbox import destinations_of
from plugbridge.packages import templates
from plugbridge.packages.format import BadPackage, Build, Package
from plugbridge.schemas import SchemaError
from plugbridge.schemas.settings import SettingsSchema, Shape, settings_schema

# With the version, it is part of a file's name.
MAX_NAME = 64

_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_NAME - 1}}}")
_VERSION = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._+-]{{0,{MAX_NAME - 1}}}")
_PLATFORM = re.compile(r"[a-z0-9]{1,32}(-[a-z0-9_]{1,32})?")
_BARE_PROGRAM = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._+-]*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_CREDENTIAL = re.compile(r"[a-z0-9]+([_-][a-z0-9]+)*")
# `add` writes it into the operator's `env`, on which the bridge acts. No such name changes what it does.
_CREDENTIALS_VARIABLE = re.compile(r"([A-Z][A-Z0-9_]*)?(TOKEN|KEY|SECRET|PASSWORD)")
_RESERVED = "PLUGBRIDGE_"
_NO_SETTINGS = {"type": "object", "additionalProperties": False}

_FETCHERS = frozenset(
    (
        *("npx", "npm", "pnpx", "pnpm", "yarn", "bunx", "corepack"),
        *("uvx", "uv", "pipx", "pip", "pip3", "poetry", "pdm"),
        *("docker", "podman", "jbang", "mvn", "gradle", "go", "cargo", "dnx"),
    )
)
# These run what their arguments name. Only the sandbox stops a package that hides a fetch in its own code.
_WRAPPERS = frozenset(("env", "sh", "bash", "dash", "zsh"))


def check_package(package: Package, folder: Path, is_bundle: bool = False) -> None:
    """`folder` has its files. Raises BadPackage, which may quote the manifest as it is."""
    for key, text, pattern, marks in (
        ("name", package.name, _NAME, '".", "_" and "-"'),
        ("version", package.version, _VERSION, '".", "_", "+" and "-"'),
    ):
        if not pattern.fullmatch(text):
            raise BadPackage(
                f"has the {key} {text!r}; a {key} is 1 to {MAX_NAME} letters, digits, {marks}, "
                "and begins with a letter or a digit"
            )
    settings = schema_of(package).root
    if not package.builds:
        raise BadPackage("has no build, so nothing says how to run it")
    known = {*templates.OWN_NAMES, *(templates.SETTING + name for name in settings.keys)}
    for platform, build in package.builds.items():
        if not _PLATFORM.fullmatch(platform):
            raise BadPackage(f'has a build for {platform!r}, which is not like "any" or "linux-x86_64"')
        _check_program(build, folder, is_bundle)
        _check_variables(build)
        for text in (*build.command, *build.arguments, *build.env.values()):
            _check_placeholders(text, known)
    _check_credentials(package)
    _check_asks(package, settings)


def programs_of(package: Package, folder: Path) -> Iterator[Path]:
    """Those of a checked package that are its own files."""
    for build in package.builds.values():
        if build.command and build.command[0].startswith(templates.PACKAGE):
            yield folder / build.command[0].removeprefix(f"{templates.PACKAGE}/")


def schema_of(package: Package) -> SettingsSchema:
    """That of its settings. Raises BadPackage."""
    try:
        return settings_schema(msgspec.json.encode(package.settings or _NO_SETTINGS).decode())
    except SchemaError as error:
        raise BadPackage(f"describes its settings with a schema that cannot be used: {error}") from None


def _check_program(build: Build, folder: Path, is_bundle: bool) -> None:
    if bool(build.command) == bool(build.python):
        raise BadPackage("has a build that must have either command or python, and not both")
    if build.python:
        _check_file(build.python, folder)
        return
    if build.arguments:
        raise BadPackage("has a build with arguments, which go with python; put them in its command")
    program = build.command[0]
    inside = program.removeprefix(f"{templates.PACKAGE}/")
    if "${" in inside:
        raise BadPackage(
            f"has a placeholder in its program, {program!r}; a setting or a folder of this machine "
            "cannot choose what runs"
        )
    if inside != program:
        _check_file(inside, folder)
    elif not _BARE_PROGRAM.fullmatch(program):
        raise BadPackage(
            f"runs {program!r}; a program is a name on PATH, such as node, "
            f"or a file of the package, such as {templates.PACKAGE}/bin/server"
        )
    elif fetcher := fetcher_in(build.command, is_bundle):
        raise BadPackage(
            f"runs {fetcher}, which fetches code that the package's hash does not cover, so what runs could "
            "change at any time; its author must put that code in the package. If you trust the server, "
            "run it with an `mcp = [...]` entry instead"
        )


def _check_file(path: str, folder: Path) -> None:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise BadPackage(f"runs {path!r}, which is outside the package")
    # Path's methods raise for a name that is too long.
    if not os.path.isfile(folder / path):  # noqa: PTH113
        raise BadPackage(f"runs {path!r}, and has no such file")
    if not (folder / path).resolve().is_relative_to(folder.resolve()):
        raise BadPackage(f"runs {path!r}, which is outside the package")


def fetcher_in(command: tuple[str, ...], is_bundle: bool = False) -> str:
    program, *arguments = command
    names = [program]
    if is_bundle and program == "uv" and "run" in arguments and arguments[0] != "tool":
        # MCPB defines this one, and the bridge does its installing. It may still go on to run another.
        names = list(takewhile(lambda word: not word.endswith(".py"), arguments))
    elif program in _WRAPPERS:
        # The first word of each command, after any options and assignments.
        for part in re.split(r"[;&|\n]", " ".join(arguments)):
            words = (word for word in part.split() if not (word[0] == "-" or "=" in word or word == "exec"))
            names.append(next(words, "").rpartition("/")[2])
    elif program.startswith("python") and arguments[:1] == ["-m"]:
        names += arguments[1:2]
    return next((name for name in names if name.lower() in _FETCHERS), "")


def _check_variables(build: Build) -> None:
    for name in build.env:
        if not _VARIABLE.fullmatch(name):
            raise BadPackage(f'sets the variable {name!r}; a name is letters, digits and "_"')
        if name.upper().startswith(_RESERVED):
            raise BadPackage(f"sets {name}, but only the bridge sets the variables named {_RESERVED}*")


def _check_placeholders(text: str, known: Collection[str]) -> None:
    for name in templates.names_in(text):
        if name in known:
            continue
        if name.startswith(templates.SETTING):
            raise BadPackage(f"uses ${{{name}}}, and declares no such setting")
        raise BadPackage(f"uses ${{{name}}}, which means nothing there; write $${{ for a plain ${{")


def _check_credentials(package: Package) -> None:
    names, variables = set(), set()
    for each in package.credentials:
        if not _CREDENTIAL.fullmatch(each.name):
            raise BadPackage(
                f"needs the credential {each.name!r}; a name is lower-case letters and digits, "
                'with "-" or "_" between them'
            )
        if each.name in names or each.variable in variables:
            raise BadPackage(f"names the credential {each.name}, or its variable, twice")
        names.add(each.name)
        if package.protocol != "mcp":
            if each.variable:
                raise BadPackage(f"gives the credential {each.name} a variable, which only an MCP server has")
            continue
        if not _CREDENTIALS_VARIABLE.fullmatch(each.variable) or each.variable.startswith(_RESERVED):
            raise BadPackage(
                f"wants the credential {each.name} in the variable {each.variable!r}; that must be in "
                f"capitals, end in TOKEN, KEY, SECRET or PASSWORD, and not begin with {_RESERVED}"
            )
        variables.add(each.variable)


def _check_asks(package: Package, settings: Shape) -> None:
    asked = package.sandbox
    paths = asked.read + asked.write
    hosts = () if isinstance(asked.network, bool) else asked.network
    for text in paths + hosts:
        if not text.isprintable():
            raise BadPackage(f"asks its sandbox for {text!r}, which has a character that does not print")
        _check_placeholders(text, [templates.SETTING + name for name in settings.keys])
        for name in templates.names_in(text):
            if settings.member(name.removeprefix(templates.SETTING)).is_secret:
                raise BadPackage(f"asks its sandbox for ${{{name}}}, a secret, which the grant would show")
    for path in paths:
        # A relative one would lead into the configuration's folder, and ".." would hide where one leads.
        if not f"{path}/".startswith(("/", "~/", f"${{{templates.SETTING}")) or ".." in path.split("/"):
            raise BadPackage(
                f'asks its sandbox for the path {path!r}; that must begin with "/", "~/" or '
                '${settings.NAME}, and have no ".."'
            )
    for host in hosts:
        try:
            if not templates.names_in(host):
                destinations_of(host)
        except ValueError as error:
            raise BadPackage(f"asks its sandbox for {host!r}, which is {error}") from None
