"""Whether this machine has what a package runs on. None of the package's code runs here."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from plugbridge.packages.format import BadPackage, Build, Package
from plugbridge.packages.python_launch import runs_on_python

_TITLES = {"node": "Node.js", "java": "Java", "python": "Python"}
_VERSION_OPTIONS = {"node": "--version", "java": "-version"}
# Java's follows a line about JAVA_TOOL_OPTIONS if that is set, and up to Java 8 begins with "1.".
_VERSIONS = {
    "node": re.compile(r"^v(\d+(?:\.\d+){0,2})", re.MULTILINE),
    "java": re.compile(r'version "(?:1\.)?(\d+(?:\.\d+){0,2})'),
}
_PROGRAM_NAME = re.compile(r"[\w.+-]+", re.ASCII)
# The bridge puts its own on each plugin's PATH.
_SUPPLIED = "uv", "uvx"


def check_runtime(package: Package, path: str | None = None) -> None:
    """Checks the platform, the programs and their versions, for `add` and `fetch`. Raises BadPackage.

    It runs `node` or `java`, which takes too long for a start. `path` is the entry's PATH, if it sets one.
    """
    check_programs(package, path)
    build = package.build_for_here()
    for runtime, versions in build.runtimes.items():
        if runtime == "python":
            _check_python(versions, _searched(path))
        elif runtime in _VERSIONS:
            _check_version(runtime, versions, _searched(path))


def check_programs(package: Package, path: str | None = None) -> None:
    """The quick part of `check_runtime`, for a start. It runs nothing. Raises BadPackage."""
    build = package.build_for_here()
    for program in _programs_of(build):
        if not shutil.which(program, path=_searched(path)):
            wanted = _named(program, build.runtimes.get(program, ""))
            where = "PATH" if path is None else "the PATH in its entry's env"
            raise BadPackage(f"needs {wanted}, and there is no `{program}` on {where}; install {wanted}")


def _programs_of(build: Build) -> list[str]:
    """Those that must be on PATH. Python need not be."""
    programs = [each for each in build.runtimes if each in _VERSIONS]
    if build.command and not runs_on_python(build) and _PROGRAM_NAME.fullmatch(build.command[0]):
        programs.append(build.command[0])
    return [each for each in programs if each not in _SUPPLIED]


def _searched(path: str | None) -> str:
    """A relative folder could be the one that a package was downloaded to."""
    folders = (path or os.environ.get("PATH") or os.defpath).split(os.pathsep)
    return os.pathsep.join(each for each in folders if Path(each).is_absolute())


def _named(runtime: str, versions: str) -> str:
    shown = ascii(" ".join(versions.split()))[1:-1]
    return f"{_TITLES.get(runtime, runtime)} {shown}".strip()


def _check_python(versions: str, path: str) -> None:
    from plugbridge.packages.versions import find_python, range_of  # A start should not wait for these.

    if not find_python(range_of("python", versions), os.environ | {"PATH": path}):
        raise BadPackage(no_python(_named("python", versions)))


def no_python(wanted: str) -> str:
    return (
        f"needs {wanted}, but the bridge runs on {platform.python_version()} and finds no other that will "
        "do; install one, as with `uv python install VERSION`"
    )


def _check_version(runtime: str, versions: str, path: str) -> None:
    from plugbridge.packages.versions import ASKING_SECONDS, range_of

    accepts, wanted = range_of(runtime, versions), _named(runtime, versions)
    command = [shutil.which(runtime, path=path) or runtime, _VERSION_OPTIONS[runtime]]
    try:
        printed = subprocess.run(
            command,
            env=os.environ | {"PATH": path},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=ASKING_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        printed = ""  # As from the stand-in for Java that macOS has.
    if not (found := _VERSIONS[runtime].search(printed)):
        raise BadPackage(f"needs {wanted}, and `{' '.join(command)}` gave no version; install {wanted}")
    if not accepts(found[1]):
        raise BadPackage(
            f"needs {wanted}, and {command[0]} is version {found[1]}; put {wanted} first on PATH"
        )
