"""Makes a command for the bridge to run, and a note of what to install, of a build that runs on Python."""

import re
import sys
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from plugbridge.config.unpacked import PythonNeeds
from plugbridge.packages.format import BadPackage, Build
from plugbridge.packages.templates import PACKAGE

_PYTHON = re.compile(r"python(?:3|(3\.\d+))?")
# The options of `uv run` that take a value. The version of Python comes from the package's other files.
_VALUED = "--directory", "--project", "--extra", "--with", "--python", "-p"
_MODULE = "-m", "--module"
# These change nothing once the bridge does the installing.
_IGNORED = (
    *("--frozen", "--locked", "--no-sync", "--no-dev", "--isolated", "--no-progress", "--quiet", "-q"),
    *("--script", "-s", "--"),
)


class Launch(NamedTuple):
    command: tuple[str, ...]
    env: dict[str, str]
    python: PythonNeeds | None


def runs_on_python(build: Build) -> bool:
    program = build.command[0] if build.command else ""
    return bool(build.python or _PYTHON.fullmatch(program) or _is_uv_run(build.command))


def launch_of(build: Build, folder: Path) -> Launch:
    """The runner puts another Python in the place of the bridge's if that will not do. Raises BadPackage."""
    if not runs_on_python(build):
        return Launch(build.command, build.env, None)
    versions = build.runtimes.get("python", "")
    if build.python:
        script = _inside(build.python)
        command = sys.executable, _word(script), *build.arguments
        return Launch(command, build.env, PythonNeeds(versions=versions, locked_script=folder / script))
    if named := _PYTHON.fullmatch(build.command[0]):
        needs = PythonNeeds(versions=named[1] or versions)
        return Launch((sys.executable, *build.command[1:]), build.env, needs)
    return _uv_run(build, folder, versions)


def _is_uv_run(command: tuple[str, ...]) -> bool:
    """Options may come before `run`."""
    return command[:1] == ("uv",) and "run" in command and command[1] != "tool"


def _uv_run(build: Build, folder: Path, versions: str) -> Launch:
    """`uv run` would install with the plugin's secrets, and from wherever the package's files say."""
    words = list(build.command[1:])
    words.remove("run")
    options = _take_options(words)
    if not words:
        raise BadPackage("has a `uv run` command that names nothing to run")
    directory = _inside(options.get("--directory", ["."])[-1])
    project = _inside(options.get("--project", ["."])[-1], directory)
    env, script = build.env, None
    if _PYTHON.fullmatch(words[0]):
        words[0] = sys.executable
        if words[1:] and words[1].endswith(".py"):
            words[1] = _word(_inside(words[1], directory))
    elif options.keys() & _MODULE:
        words[:0] = sys.executable, "-m"
    elif words[0].endswith(".py"):
        script = _inside(words[0], directory)
        words[:1] = sys.executable, _word(script)
        if "--project" not in options:
            project = script.parent
    elif "/" in words[0] or "$" in words[0]:
        raise BadPackage(f"has `uv run` start {words[0]!a}, which is neither a script nor a program's name")
    if words[:2] == [sys.executable, "-m"]:  # The server works in a private folder, not in this one.
        env = {"PYTHONPATH": _word(directory)} | env
    nearest = (each for each in (project, *project.parents) if (folder / each / "pyproject.toml").is_file())
    found = None if "--no-project" in options else next(nearest, None)
    needs = PythonNeeds(
        versions=versions,
        script=folder / script if script else None,
        project=None if found is None else folder / found,
        extras=tuple(options.get("--extra", ())),
        additions=tuple(options.get("--with", ())),
    )
    return Launch(tuple(words), env, needs)


def _take_options(words: list[str]) -> dict[str, list[str]]:
    options: dict[str, list[str]] = {}
    while words and words[0].startswith("-"):
        name, equals, value = words.pop(0).partition("=")
        if name not in (*_VALUED, *_MODULE, *_IGNORED, "--no-project"):
            raise BadPackage(
                f"gives `uv run` the option {name!a}, which a package may not use; "
                "its author can list its dependencies in pyproject.toml"
            )
        if name in _VALUED and not equals and words:
            value = words.pop(0)
        options.setdefault(name, []).append(value)
    return options


def _inside(word: str, start: PurePosixPath = PurePosixPath()) -> PurePosixPath:  # noqa: B008
    """The path from the package's root. A relative one begins at `start`."""
    if word == PACKAGE or word.startswith(f"{PACKAGE}/"):
        path = PurePosixPath(word.removeprefix(PACKAGE).lstrip("/"))
    else:
        path = start / word
    if path.is_absolute() or ".." in path.parts or "${" in str(path):
        raise BadPackage(f"runs Python from {word!a}, which is not a path within it")
    return path


def _word(path: PurePosixPath) -> str:
    return str(PACKAGE / path)
