"""`plugbridge run`."""

import os
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

import click
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from plugbridge.cli import BadUsage
from plugbridge.cli.lifecycle import run
from plugbridge.config.kinds.python import ScriptPlugin
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.runners.dependencies import interpreter_for
from plugbridge.plugins.runners.environment import first_on_path, plugin_environment
from plugbridge.plugins.runners.script_metadata import OWN_NAMES


def run_command(script: Path, command: Sequence[str], packages: Sequence[str]) -> None:
    if script.suffix != ".py":
        raise BadUsage(f"{script} is no Python script. Write: plugbridge run plugin.py -- COMMAND")
    run(_run(script.absolute(), command, sorted(set(map(_requirement, packages)))))


def _requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise BadUsage(
            f"--with {text!r}: give one package, as in --with pytest --with 'httpx>=0.28'"
        ) from None
    if canonicalize_name(requirement.name) in OWN_NAMES:
        raise BadUsage(f"--with {text!r}: the kit is always there. Ask for its extras in the script's block.")
    return str(requirement)


async def _run(script: Path, command: Sequence[str], packages: Sequence[str]) -> int:
    """Becomes the command, which so has the terminal and the signals, and gives the exit code."""
    try:
        # With the variables that a bridge would give uv, so that both use one environment.
        for_uv = plugin_environment(ScriptPlugin(python=script))
        python = await interpreter_for(script.stem, script, for_uv, packages)
    except StartFailed as failure:
        raise click.ClickException(f"{script.name} {failure}{failure.quoted}") from None
    environment = first_on_path(Path(python).parent, os.environ)
    # Outside a virtual environment, that folder may have no `python`, or another one.
    is_python = command[0] in ("python", "python3")
    program = python if is_python else shutil.which(command[0], path=environment["PATH"])
    if program is None:
        raise BadUsage(f"{command[0]}: no such program. If a package has it, add --with PACKAGE.")
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, [program, *command[1:]], environment)
    except OSError as error:
        raise BadUsage(f"{command[0]}: {error.strerror}.") from None
