"""Follows a program through PATH, links and `#!` lines to the installations that it runs from."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from .code import gathered, source_files
from .installations import (
    installation,
    known_installation,
    outlying_packages,
    virtual_environment,
)
from .libraries import ELF, libraries_of
from .looking import is_link, read, real, text_of
from .shims import is_shims

# As many as Linux follows for one path.
MAX_LINKS = 40
# A launcher names a few interpreters, which may be launchers themselves.
MAX_PROGRAMS = 20
# Linux reads no more of a `#!` line.
_SHEBANG_BYTES = 256

_NAMES = r"(?:python|pypy|ruby|php|perl)[\d.]*|node|nodejs|deno|bun|java"
_INTERPRETER = re.compile(_NAMES)
_MENTION = re.compile(rf"(?<![\w.@+/-])((?:/[\w.@+-]+)*/)?({_NAMES})(?![\w./-])")
_SHELLS = "sh", "bash", "dash", "zsh", "ksh"
# Every sandbox has this whole.
_SYSTEM = Path("/usr")


def find(program: str, environment: Mapping[str, str]) -> Path | None:
    """Only a binary or a script counts, since a link or a `#!` line could name a key."""
    found = shutil.which(program, path=environment.get("PATH", os.defpath))
    if found and read(Path(found), len(ELF)).startswith((ELF, b"#!")):
        return Path(found).absolute()
    return None


def unshimmed(program: str) -> str:
    return Path(program).name if is_shims(Path(program).parent) else program


def files_of(program: Path, environment: Mapping[str, str]) -> list[Path]:
    programs, files = [program], list[Path]()
    for each in programs:
        files += each, *_installed_with(each, environment)
        for interpreter in _interpreters_of(each, environment):
            if interpreter not in programs and len(programs) < MAX_PROGRAMS:
                programs.append(interpreter)
    if java := environment.get("JAVA_HOME"):
        files += known_installation(Path(java))
    return list(dict.fromkeys(files))


def _interpreter_named_by(script: Path) -> str:
    """The program in its `#!` line, or the one that `env` is to find there. Empty if it has none."""
    line = os.fsdecode(read(script, _SHEBANG_BYTES)).replace("\0", "\n").partition("\n")[0]
    words = line.removeprefix("#!").split() if line.startswith("#!") else []
    if words and Path(words[0]).name == "env":
        words = [word for word in words[1:] if word != "-S" and "=" not in word]
    return words[0] if words else ""


def interpreters_in(text: str, environment: Mapping[str, str]) -> Iterator[Path]:
    """Those that a shell's commands mention."""
    for folder, name in list(dict.fromkeys(_MENTION.findall(text)))[:MAX_PROGRAMS]:
        if (found := find(folder + name, environment)) and _INTERPRETER.fullmatch(real(found).name):
            yield found


def interpreter_names_in(text: str) -> list[str]:
    """Those that it mentions with no folder, so that only PATH says where they are."""
    return list(dict.fromkeys(name for folder, name in _MENTION.findall(text) if not folder))[:MAX_PROGRAMS]


def _interpreters_of(script: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    name = _interpreter_named_by(script)
    if name and (found := find(name, environment)) and _may_interpret(real(found)):
        yield found
    if Path(name).name in _SHELLS:
        yield from interpreters_in(text_of(script), environment)
        # pip and uv write such a launcher where a `#!` line cannot name the Python beside it.
        yield from interpreters_in("python", {"PATH": str(real(script).parent)})


def _may_interpret(file: Path) -> bool:
    """The user's other scripts may hold passwords."""
    is_binary = read(file, len(ELF)) == ELF
    return is_binary or "node_modules" in file.parts or bool(_INTERPRETER.fullmatch(file.name))


def _installed_with(program: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    file = real(program)
    if file.name.startswith(("python", "pypy")):
        yield from outlying_packages(program, environment)
    folders = [step.parent for step in _steps(program) if step.parent.name in ("bin", "sbin")]
    for prefix in dict.fromkeys(real(folder.parent) for folder in folders):
        if program == Path(sys.executable) and prefix == real(sys.prefix) != real(sys.base_prefix):
            # Each of the other programs there would be a mount, for every Python plugin.
            yield from virtual_environment(prefix)
        elif not prefix.is_relative_to(_SYSTEM):
            yield from installation(prefix)
    if not file.is_relative_to(_SYSTEM):
        yield from libraries_of(file, environment)
        yield from [each for each in file.parents if each.name == "node_modules"][-1:]
        if interpreter := _interpreter_named_by(file):
            yield from gathered(source_files(file, interpreter))


def _steps(program: Path) -> list[Path]:
    """The program, and each file on the way if it is a link. A virtual environment's Python is one."""
    steps = [program]
    while is_link(steps[-1]) and len(steps) < MAX_LINKS:
        steps.append(Path(os.path.normpath(real(steps[-1].parent) / steps[-1].readlink())))
    return list(dict.fromkeys([*steps, real(program)]))
