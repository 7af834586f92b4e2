"""Runs a recipe's builds, and gathers the files of each platform."""

import os
import re
import subprocess
import sys
from pathlib import Path, PurePosixPath

import click

from plugbridge.packages import templates
from plugbridge.packages.format import ANY_PLATFORM, BadPackage, Build, this_platform
from plugbridge.plugins.runners.packaged import requirements
from plugbridge.plugins.runners.packaged.lock import locked_requirements
from plugbridge.plugins.runners.sandbox.runtime.python_code import script_files
from plugbridge.plugins.runners.script_metadata import read_needs

from . import native
from .contents import Contents
from .errors import CannotPack
from .recipe import Platform, Recipe

_OWN = f"{templates.PACKAGE}/"


def build_all(recipe: Recipe, contents: Contents) -> dict[str, Build]:
    _run(recipe.build, contents.project)
    builds = {}
    for platform, target in recipe.targets().items():
        _run(target.build, contents.project)
        build, names = _gather(target, contents)
        for pattern in target.files:
            names |= contents.add_matching(pattern)
        builds[_label(platform, build, names, contents.folder)] = build
    return dict(sorted(builds.items()))


def _run(line: str, project: Path) -> None:
    if not line:
        return
    click.echo(f"Building: {line.strip()}", err=True)
    # Stdout is kept for the result.
    done = subprocess.run(["/bin/sh", "-ec", line], cwd=project, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    if done.returncode:
        raise CannotPack(f"The build failed with exit code {done.returncode}; its output is above.")


def _gather(target: Platform, contents: Contents) -> tuple[Build, set[str]]:
    """How to run it from the package, and the files that its command names."""
    program, *arguments = target.command or target.mcp or ("python", target.python)
    script, names = "", set[str]()
    if target.python or (program in ("python", "python3") and arguments and arguments[0].endswith(".py")):
        script = _in_project(arguments.pop(0), contents.project)
        names |= _add_script(script, contents)
    elif "/" in program:
        program = _in_project(program, contents.project)
        names |= contents.add(program)
        program = _OWN + program
    for number, word in enumerate(arguments):
        path = contents.project / word.removeprefix(_OWN)
        # A bare word, such as `serve`, is not a path. Nor is a folder packed for being an argument.
        if ("/" in word or "." in word) and not word.startswith("/") and os.path.isfile(path):  # noqa: PTH113
            name = _in_project(word, contents.project)
            names |= contents.add(name)
            arguments[number] = _OWN + name
        elif word.startswith(f"{contents.project}/"):
            raise CannotPack(f"{word} is a path of this machine; make it relative to the project")
    if script:
        runtimes = _runtimes_of(contents.project / script) | target.runtimes
        return Build(python=script, arguments=tuple(arguments), env=target.env, runtimes=runtimes), names
    return Build(command=(program, *arguments), env=target.env, runtimes=target.runtimes), names


def _in_project(word: str, project: Path) -> str:
    """A link, such as one in node_modules/.bin, gives way to its target, which finds files beside itself."""
    path = Path(os.path.realpath(project / word.removeprefix(_OWN)))
    if not path.is_relative_to(project):
        raise CannotPack(
            f"{word} leads out of the project; name a file in it, or a program on PATH by its name alone"
        )
    return path.relative_to(project).as_posix()


def _add_script(name: str, contents: Contents) -> set[str]:
    names = contents.add(name)
    script = contents.project / name
    for module in script_files(script):
        names |= contents.add(os.path.relpath(module, contents.project))
    try:
        locked = locked_requirements(script)
    except BadPackage as problem:
        raise CannotPack(f"{name} {problem}") from None
    if locked:
        contents.write(str(PurePosixPath(name).with_name(requirements.FILE_NAME)), locked)
    return names


def _runtimes_of(script: Path) -> dict[str, str]:
    """Its `requires-python`, which `add` can then check before it writes anything."""
    needs = read_needs(script)
    if not (needs and needs.python):
        return {}
    # A range is first read in npm's notation, in which >3.11 would leave out 3.11.1.
    return {"python": re.sub(r"^(>|<=)\d+\.\d+$", r"\g<0>.0", str(needs.python))}


def _label(stated: str, build: Build, names: set[str], folder: Path) -> str:
    """Its platform. Libraries may come with code for several, so only the program must match exactly."""
    found = {name: each for name in sorted(names) if (each := native.platform_of(folder / name))}
    if not found:
        return stated or ANY_PLATFORM
    program = build.command[0].removeprefix(_OWN) if build.command else ""
    label = stated or this_platform()
    if program in found and not f"{label}-".startswith(f"{found[program]}-"):
        raise CannotPack(
            f"{program} is a program for {found[program]}, and not for {label}; "
            f"correct its build, or put it under [platforms.{found[program]}]"
        )
    if label == ANY_PLATFORM:
        name = next(iter(found))
        raise CannotPack(f"{name} is machine code, so it cannot be for any platform; write {found[name]}")
    return label
