"""Gives a script that declares dependencies an environment of its own. uv makes it, and it is reused."""

import asyncio
import fcntl
import hashlib
import json
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import TextIO

from uv import find_uv_bin

import plugbridge_kit
import plugbridge_proto
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.runners.process import Process
from plugbridge.plugins.runners.script_metadata import OWN_NAMES, Needs, read_needs, with_their_requirements
from plugbridge.telemetry.log import relay
from plugbridge_kit._common.requirements import EXTRAS, REQUIRED

# The oldest that the kit runs on.
KIT_PYTHON = ">=3.11"
# How often to look whether another replica or bridge has finished making the same environment.
LOCK_POLL = 0.1
# How much of uv's output an error repeats. All of it is in the log.
MAX_QUOTED_LINES = 40

# The kit's packages are linked into each environment, so it always has the bridge's version of them.
_SUPPLIED = [Path(package.__path__[0]) for package in (plugbridge_kit, plugbridge_proto)]
# Besides a plugin's own variables, uv gets those that configure it, except two that demand a lock.
_UV_VARIABLES = re.compile(r"UV_(?!LOCKED$|FROZEN$).*|XDG_.*|NETRC|SSH_AUTH_SOCK")
_TURNS_EXPORT_ON = re.compile(r"OTEL_EXPORTER_OTLP_(\w+_)?ENDPOINT|OTEL_(TRACES|METRICS)_EXPORTER")
# The settings outside a script that tell uv where its packages come from.
_SOURCE_KEYS = re.compile(r".*index.*|find-links|exclude-newer.*")
_SOURCE_VARIABLES = re.compile(
    r"UV_(INDEX|DEFAULT_INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|FIND_LINKS|EXCLUDE_NEWER|NO_CONFIG)"
)
# A new password for an index is no reason to install again.
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*@")

_NOT_INSTALLED = "could not install its dependencies"
_NO_CACHE = "has nowhere to install its dependencies"
_CACHE_FIX = "set XDG_CACHE_HOME to a writable folder"


async def interpreter_for(plugin: str, script: Path, environment: dict[str, str]) -> str:
    """The Python that is to run the script. It awaits nothing unless there is something to install."""
    try:
        needs = read_needs(script)
    except ValueError as error:
        raise StartFailed("has a `# /// script` block that cannot be read", f": {error}") from None
    if needs is None:
        return sys.executable
    settings = _folder_settings(script.parent)
    locked = _lock_of(script).read_bytes() if _lock_of(script).exists() else None
    # A package of the bridge's may share its name with another one in the project's own index.
    has_own_index = bool(settings and needs.requirements)
    if locked is None and not has_own_index and needs.are_met_here():
        return sys.executable

    for_uv = {
        name: value for name, value in os.environ.items() if _UV_VARIABLES.fullmatch(name)
    } | environment
    settings |= _user_settings(for_uv)
    kit_requirements = _kit_requirements(needs, environment)
    facts = [needs.as_script(kit_requirements), needs.python, settings]
    if locked is not None:
        # A lock's paths are relative to its folder.
        facts += [locked, script.parent]
    folder = _folder_for(script, facts)
    python, finished = folder / "bin/python", folder / "finished"
    try:
        # This needs no lock, so a prepared cache may be read-only.
        if finished.exists() and python.exists():
            return str(python)
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_name(f"{folder.name}.lock").open("a")
    except OSError as error:
        raise StartFailed(_NO_CACHE, f": {error.filename}: {error.strerror}; {_CACHE_FIX}") from None
    with lock:
        await _acquire(lock)
        if not (finished.exists() and python.exists()):
            relay(plugin, [f"Installing the dependencies of {script.name} into {folder}"])
            has_cutoff = "exclude-newer" in str([needs.uv_settings, settings]).lower().replace("_", "-")
            await _Installer(plugin, script, for_uv, needs, folder).install(kit_requirements, has_cutoff)
            finished.touch()
    return str(python)


def _lock_of(script: Path) -> Path:
    """Where `uv lock --script` writes."""
    return script.with_name(f"{script.name}.lock")


def _kit_requirements(needs: Needs, environment: dict[str, str]) -> list[str]:
    extras = set(needs.kit_extras)
    settings = [
        value.strip().lower() for name, value in environment.items() if _TURNS_EXPORT_ON.fullmatch(name)
    ]
    if any(value not in ("", "none") for value in settings):
        extras.add("otel")
    return [*REQUIRED, *(each for extra in sorted(extras) for each in EXTRAS.get(extra, ()))]


def _folder_settings(folder: Path) -> dict[str, str]:
    """Where a folder and its parents say that packages come from, by file."""
    folders = (folder, *folder.parents)
    return _read_settings(each / name for each in folders for name in ("uv.toml", "pyproject.toml"))


def _user_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """The same for the user and the system, by file or variable."""
    user = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME', '')}/.config"
    system = (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    files = [Path(folder, "uv/uv.toml") for folder in (user, *system, "/etc")]
    if "UV_CONFIG_FILE" in environment:
        files.append(Path(environment["UV_CONFIG_FILE"]))
    names = sorted(filter(_SOURCE_VARIABLES.fullmatch, environment))
    return _read_settings(files) | {name: _CREDENTIALS.sub("", environment[name]) for name in names}


def _read_settings(files: Iterable[Path]) -> dict[str, str]:
    """uv merges them itself. They are read only to notice a change, so more may be read than uv uses."""
    found = {}
    for file in files:
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8"))
            if file.name == "pyproject.toml":
                table = table["tool"]["uv"]
            chosen = {key: value for key, value in table.items() if _SOURCE_KEYS.fullmatch(key)}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            continue  # uv reports a file that is wrong.
        if chosen:
            found[str(file)] = _CREDENTIALS.sub("", str(chosen))
    return found


def _folder_for(script: Path, facts: list[object]) -> Path:
    """A change to anything that the environment was made from gives another folder."""
    facts = [*facts, _SUPPLIED, os.path.realpath(sys.executable), sys.version]
    digest = hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    except RuntimeError:
        raise StartFailed(_NO_CACHE, f": the user has no home folder; {_CACHE_FIX}") from None
    return cache / "plugbridge/environments" / f"{script.stem}-{digest}"


async def _acquire(lock: TextIO) -> None:
    """Closing the file releases it."""
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(LOCK_POLL)


class _Installer:
    """Runs uv from the script's folder, so that it finds the settings that `uv run` would find."""

    def __init__(
        self, plugin: str, script: Path, environment: dict[str, str], needs: Needs, folder: Path
    ) -> None:
        self._plugin = plugin
        self._script = script
        self._environment = environment | {"VIRTUAL_ENV": str(folder)}
        self._needs = needs
        self._folder = folder
        self._python = sys.executable if needs.suit_this_python() else str(needs.python & KIT_PYTHON)

    async def install(self, kit_requirements: list[str], has_cutoff: bool) -> None:
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)
        await self._uv(_NOT_INSTALLED, "venv", "--quiet", "--no-project", self._folder)
        site_packages = next(self._folder.glob("lib/*/site-packages"))

        failure, locked = _NOT_INSTALLED, None
        if (lock := _lock_of(self._script)).exists():
            await self._install_lock(lock)
            locked = {each.name: each.version for each in metadata.distributions(path=[str(site_packages)])}
            failure = f"could not install the kit's requirements beside the versions in {lock.name}"

        script = self._folder / "requirements.py"
        script.write_text(self._needs.as_script(kit_requirements, locked), encoding="utf-8")
        try:
            await self._sync(failure, script)
        except StartFailed:
            if not has_cutoff:
                raise
            # A recent cutoff guards against a poisoned release, so it is lifted only if it cannot be met.
            relay(self._plugin, ["Trying again, with the kit's requirements exempt from exclude-newer"])
            names = with_their_requirements(kit_requirements)
            await self._sync(failure, script, *(f"--exclude-newer-package={name}=false" for name in names))

        for package in _SUPPLIED:
            (site_packages / package.name).symlink_to(package)

    async def _install_lock(self, lock: Path) -> None:
        script = self._script
        skipped = [f"--no-install-package={name}" for name in OWN_NAMES]
        await self._sync(f"could not install what {lock.name} lists", script, "--frozen", *skipped)
        # Online, a stale lock would have uv ask an index for our own names. Offline, the check needs the
        # downloads that the installation has just made.
        stale = f"has a lock that is out of date; run `uv lock --script {script.name}`"
        await self._uv(stale, "lock", "--script", script, "--check", "--offline")

    async def _sync(self, failure: str, script: Path, *options: str) -> None:
        # Without bytecode, a first start that imports something large could run out of start_timeout.
        usual = ["--active", "--inexact", "--compile-bytecode"]
        await self._uv(failure, "sync", "--script", script, *usual, *options)

    async def _uv(self, failure: str, *arguments: object) -> None:
        beside = self._script.parent
        command = [find_uv_bin(), *map(str, arguments), "--python", self._python, "--project", str(beside)]
        process = Process(self._plugin, command, self._environment, beside)
        lines: list[str] = []
        process.output.watchers.append(lines.extend)
        try:
            await asyncio.wait([process.exited])
        finally:
            await process.stop()
        if process.exit_code:
            words = " ".join(" ".join(lines[-MAX_QUOTED_LINES:]).split())
            raise StartFailed(failure, f"; uv {process.ending}: {words}")
