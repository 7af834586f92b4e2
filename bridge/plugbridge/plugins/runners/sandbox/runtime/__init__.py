"""Finds the files that a command needs in order to run: its own code, and its interpreter's.

It only reads files, and runs nothing. A plugin's author may have written those files, so what one names is
shown only if that is plainly code. These functions block, so call them in a thread.

Nothing of a package's is followed at all. It can only name an interpreter on the operator's PATH.
"""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from plugbridge.config.plugins import LaunchedPlugin

from . import code, programs, shims
from .libraries import libraries_of
from .looking import home_in, parts, read, real, text_of, within

_OWN_PACKAGES = "plugbridge", "plugbridge_kit", "plugbridge_proto"
_BROWSERS = "PLAYWRIGHT_BROWSERS_PATH"


@functools.cache
def own_python() -> list[Path]:
    """The bridge's interpreter, with only its standard library. Every sandbox starts with it."""
    python = real(sys.executable)
    library = f"lib*/python{sys.version_info.major}.{sys.version_info.minor}*"
    return [python, *libraries_of(python, {}), *parts(Path(sys.base_prefix), library)]


def runtime_environment(config: LaunchedPlugin, given: Mapping[str, str]) -> dict[str, str]:
    """The variables with which a program finds what it would outside, though HOME moves."""
    environment, home = dict(given), home_in(given)
    path = [Path(each) for each in given.get("PATH", "").split(os.pathsep)]
    if not config.unpacked and shims.is_shims(named := Path(config.launch_command[0]).parent):
        path.insert(0, named)
    cwd = home if config.unpacked else config.cwd  # Files there choose among the operator's environments.
    if any(map(shims.is_shims, path)):
        folders = (
            shims.chosen_folders(each, cwd, given) if shims.is_shims(each) else [each] for each in path
        )
        environment["PATH"] = os.pathsep.join(dict.fromkeys(str(each) for some in folders for each in some))
    if parts(home / ".local", "lib/python*/site-packages"):
        environment.setdefault("PYTHONUSERBASE", str(home / ".local"))
    if _browsers_in(cache := Path(given.get("XDG_CACHE_HOME") or home / ".cache", "ms-playwright")):
        environment.setdefault(_BROWSERS, str(cache))
    return environment


def runtime_command(command: Sequence[str]) -> tuple[str, ...]:
    """A shim gives way to the program of its name, which `runtime_environment` has put on PATH."""
    return programs.unshimmed(command[0]), *command[1:]


def operators_words(config: LaunchedPlugin, command: Sequence[str]) -> Sequence[str]:
    """Those that may be searched for other programs."""
    return () if config.unpacked else command


def programs_of(config: LaunchedPlugin) -> list[str]:
    """Those whose installations its command needs."""
    program = config.launch_command[0]
    if not config.unpacked or program == sys.executable:
        return [program]
    own = within(config.unpacked.folder, [Path(program)])
    scripts = [text_of(each) for each in own if read(each, 2) == b"#!"]
    return programs.interpreter_names_in(" ".join([*config.launch_command, *scripts]))


def program_files(program: str, environment: Mapping[str, str]) -> list[Path]:
    """A program that the operator named, or one on PATH, with its interpreter and their installations."""
    found = programs.find(programs.unshimmed(program), environment)
    if found is None:
        return []
    files = programs.files_of(found, environment)
    if program == sys.executable:
        files += (Path(spec.origin).parent for spec in map(find_spec, _OWN_PACKAGES) if spec and spec.origin)
    return files


def helper_files(command: Sequence[str], environment: Mapping[str, str]) -> list[Path]:
    """Other programs that it may run: an interpreter after `env` or `sh -c`, and Playwright's browsers."""
    interpreters = programs.interpreters_in(" ".join(command[1:]), environment)
    files = [file for each in interpreters for file in programs.files_of(each, environment)]
    if os.path.isabs(browsers := environment.get(_BROWSERS, "")):  # noqa: PTH117
        files += _browsers_in(Path(browsers))
    return files


def code_files(config: LaunchedPlugin, command: Sequence[str]) -> list[Path]:
    """The plugin's own code. It is never the whole folder, which may be a home folder."""
    if config.unpacked:  # A stranger wrote its command, which may name any file. It gets its own folder.
        return []
    environment = {name: os.environ.get(name, "") for name in config.pass_env} | config.env
    named = [each for each in config.code_files() if each != Path(config.launch_command[0])]
    if config.script and config.script not in named:
        named.append(config.script)
    files = code.command_files(command, named, config.cwd, environment)
    return code.gathered([*files, *code.watched_files(config.watch_patterns, config.cwd)])


def _browsers_in(cache: Path) -> list[Path]:
    """Not the whole cache, in which some versions keep profiles, with their cookies."""
    return [each.parent for each in parts(cache, "*-[0-9]*/INSTALLATION_COMPLETE")]
