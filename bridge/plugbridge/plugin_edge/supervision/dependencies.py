"""Gives a script that declares dependencies an environment of its own. uv makes it, and it is reused."""

import asyncio
import fcntl
import hashlib
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import plugbridge_kit
import plugbridge_proto
from plugbridge.config.plugins import ScriptPlugin
from plugbridge.plugin_edge.supervision.environment import plugin_environment
from plugbridge.plugin_edge.supervision.process import Process
from plugbridge.telemetry.log import relay
from plugbridge_kit._common.requirements import EXTRAS, REQUIRED

if TYPE_CHECKING:
    from plugbridge.plugin_edge.supervision.script_metadata import Needs

# The oldest that the kit runs on.
KIT_PYTHON = ">=3.11"
# How often to look whether another replica or bridge has finished making the same environment.
LOCK_POLL = 0.1
# How much of uv's output an error repeats. All of it is in the log.
MAX_QUOTED_LINES = 40

# The kit's packages are linked into each environment, so it always has the bridge's version of them.
_SUPPLIED = [Path(package.__path__[0]) for package in (plugbridge_kit, plugbridge_proto)]
# Besides a plugin's own variables, uv gets those that configure it.
_UV_VARIABLES = re.compile(r"UV_.*|XDG_.*|NETRC|SSH_AUTH_SOCK")
_TURNS_EXPORT_ON = re.compile(r"OTEL_EXPORTER_OTLP_(\w+_)?ENDPOINT|OTEL_(TRACES|METRICS)_EXPORTER")

_NO_CACHE = "has nowhere to install its dependencies"
_CACHE_FIX = "set XDG_CACHE_HOME to a writable folder"


class InstallFailed(Exception):
    def __init__(self, reason: str, quoted: str = "") -> None:
        self.reason = reason
        """To follow the plugin's name in a sentence."""
        self.quoted = quoted
        """The resolver's own words, to follow the reason. They are for the operator alone."""


async def interpreter_for(plugin: str, config: ScriptPlugin) -> str:
    """The Python that is to run the script. It awaits nothing unless there is something to install."""
    if b"# /// script" not in config.python.read_bytes():
        return sys.executable
    from plugbridge.plugin_edge.supervision.script_metadata import read_needs

    try:
        needs = read_needs(config.python)
    except ValueError as error:
        raise InstallFailed("has a `# /// script` block that cannot be read", f": {error}") from None
    if needs is None or needs.are_met_here():
        return sys.executable

    kit_requirements = _kit_requirements(needs, plugin_environment(config))
    folder = _folder_for(config.python, needs, kit_requirements)
    python, finished = folder / "bin/python", folder / "finished"
    try:
        # This needs no lock, so a prepared cache may be read-only.
        if finished.exists() and python.exists():
            return str(python)
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_name(f"{folder.name}.lock").open("a")
    except OSError as error:
        raise InstallFailed(_NO_CACHE, f": {error.filename}: {error.strerror}; {_CACHE_FIX}") from None
    with lock:
        await _acquire(lock)
        if not (finished.exists() and python.exists()):
            relay(plugin, [f"Installing the dependencies of {config.python.name} into {folder}"])
            await _install(plugin, config, needs, kit_requirements, folder)
            finished.touch()
    return str(python)


def _kit_requirements(needs: "Needs", environment: dict[str, str]) -> list[str]:
    extras = set(needs.kit_extras)
    settings = [
        value.strip().lower() for name, value in environment.items() if _TURNS_EXPORT_ON.fullmatch(name)
    ]
    if any(value not in ("", "none") for value in settings):
        extras.add("otel")
    return [*REQUIRED, *(each for extra in sorted(extras) for each in EXTRAS.get(extra, ()))]


def _folder_for(script: Path, needs: "Needs", kit_requirements: list[str]) -> Path:
    """A change to anything that the environment was made from gives another folder."""
    facts = [
        needs.as_project(kit_requirements),
        needs.python,
        _SUPPLIED,
        os.path.realpath(sys.executable),
        sys.version,
    ]
    digest = hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    except RuntimeError:
        raise InstallFailed(_NO_CACHE, f": the user has no home folder; {_CACHE_FIX}") from None
    return cache / "plugbridge/environments" / f"{script.stem}-{digest}"


async def _acquire(lock: TextIO) -> None:
    """Closing the file releases it."""
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(LOCK_POLL)


async def _install(
    plugin: str, config: ScriptPlugin, needs: "Needs", kit_requirements: list[str], folder: Path
) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    python = sys.executable if needs.suit_this_python() else str(needs.python & KIT_PYTHON)
    await _run_uv(plugin, config, "venv", "--quiet", "--no-project", "--python", python, folder)

    (project := folder / "pyproject.toml").write_text(needs.as_project(kit_requirements), encoding="utf-8")
    # Without bytecode, a first start that imports something large could run out of start_timeout.
    options = ["--python", folder, "--project", folder, "--compile-bytecode"]
    await _run_uv(plugin, config, "pip", "install", *options, "--requirements", project)

    site_packages = next(folder.glob("lib/*/site-packages"))
    for package in _SUPPLIED:
        (site_packages / package.name).symlink_to(package)


async def _run_uv(plugin: str, config: ScriptPlugin, *arguments: object) -> None:
    from uv import find_uv_bin

    environment = {name: value for name, value in os.environ.items() if _UV_VARIABLES.fullmatch(name)}
    environment |= plugin_environment(config)
    process = Process(plugin, [find_uv_bin(), *map(str, arguments)], environment, config.python.parent)
    lines: list[str] = []
    process.output.watchers.append(lines.extend)
    try:
        await asyncio.wait([process.exited])
    finally:
        await process.stop()
    if not process.succeeded:
        words = " ".join(" ".join(lines[-MAX_QUOTED_LINES:]).split())
        raise InstallFailed("could not install its dependencies", f"; uv {process.ending}: {words}")
