"""Gives a script that declares dependencies an environment of its own. uv makes it, and it is reused."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

import plugbridge_kit
import plugbridge_proto
from plugbridge.config.package_caches import own_cache
from plugbridge.plugins.runners import NOT_INSTALLED, StartFailed
from plugbridge.plugins.runners.install_steps import acquire, finish, no_cache, without_credentials
from plugbridge.plugins.runners.process import Process
from plugbridge.plugins.runners.script_metadata import (
    NO_NEEDS,
    OWN_NAMES,
    Needs,
    read_needs,
    with_their_requirements,
)
from plugbridge.telemetry.log import relay
from plugbridge_kit._common.requirements import EXTRAS, REQUIRED

# The oldest that the kit runs on.
KIT_PYTHON = ">=3.11"

# The kit's packages are linked into each environment, so it always has the bridge's version of them.
SUPPLIED = [Path(package.__path__[0]) for package in (plugbridge_kit, plugbridge_proto)]
# Besides a plugin's own variables, uv gets those that configure it, except two that demand a lock.
_UV_VARIABLES = re.compile(r"UV_(?!LOCKED$|FROZEN$).*|XDG_.*|NETRC|SSH_AUTH_SOCK")
_TURNS_EXPORT_ON = re.compile(r"OTEL_EXPORTER_OTLP_(\w+_)?ENDPOINT|OTEL_(TRACES|METRICS)_EXPORTER")
# The settings outside a script that tell uv where its packages come from.
_SOURCE_KEYS = re.compile(r".*index.*|find-links|exclude-newer.*")
_SOURCE_VARIABLES = re.compile(
    r"UV_(INDEX|DEFAULT_INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|FIND_LINKS|EXCLUDE_NEWER|NO_CONFIG)"
)
_INSTALLED = re.compile(r"(\w[\w.]*)-(\d[\w.!+]*)\.dist-info")


# Runs uv on the environment, with these arguments. The first says what has failed if uv does.
RunUv = Callable[..., Awaitable[None]]


class Plan(NamedTuple):
    """What a script's own environment is made from."""

    script: Path
    needs: Needs
    kit_requirements: list[str]
    has_cutoff: bool
    facts: list[object]
    """A change to any of them calls for another environment."""

    @property
    def python(self) -> str:
        """What to ask uv for."""
        return sys.executable if self.needs.suit_this_python() else str(self.needs.python & KIT_PYTHON)


def plan_for(script: Path, environment: dict[str, str], extra: Sequence[str] = ()) -> Plan | None:
    """None if the bridge's own environment will do. `extra` packages are added as the kit's are."""
    try:
        needs = read_needs(script)
    except ValueError as error:
        raise StartFailed("has a `# /// script` block that cannot be read", f": {error}") from None
    if needs is None and not extra:
        return None
    needs = needs or NO_NEEDS
    settings = _read_settings(folder_settings_files(script.parent))
    locked = lock_of(script).read_bytes() if lock_of(script).exists() else None
    # A package of the bridge's may share its name with another one in the project's own index.
    has_own_index = bool(settings and (needs.requirements or extra))
    if locked is None and not has_own_index and needs.are_met_here(extra):
        return None

    settings |= source_settings(environment)
    kit_requirements = [*kit_requirements_of(needs, environment), *extra]
    facts: list[object] = [needs.as_script(kit_requirements), needs.python, settings]
    if locked is not None:
        # A lock's paths are relative to its folder.
        facts += [locked, script.parent]
    facts += SUPPLIED, os.path.realpath(sys.executable), sys.version
    has_cutoff = "exclude-newer" in str([needs.uv_settings, settings]).lower().replace("_", "-")
    return Plan(script, needs, kit_requirements, has_cutoff, facts)


async def interpreter_for(
    plugin: str, script: Path, environment: dict[str, str], extra: Sequence[str] = ()
) -> str:
    """The Python that is to run the script. It awaits nothing unless there is something to install."""
    if not (plan := plan_for(script, environment, extra)):
        return sys.executable
    digest = hashlib.sha256(json.dumps(plan.facts, default=str).encode()).hexdigest()[:16]
    make = partial(_install, plugin, plan, for_uv(environment))
    folder = await kept_environment(
        plugin, f"{script.stem}-{digest}", f"the dependencies of {script.name}", make
    )
    return str(folder / "bin/python")


async def kept_environment(
    plugin: str, name: str, what: str, make: Callable[[Path], Awaitable[None]]
) -> Path:
    """The folder of the environment with this name. If there is none yet, `make` makes it there."""
    try:
        folder = own_cache() / "environments" / name
        python, finished = folder / "bin/python", folder / "finished"
        # This needs no lock, so a prepared cache may be read-only.
        if finished.exists() and python.exists():
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_name(f"{folder.name}.lock").open("a")
    except OSError as error:
        raise no_cache(error) from None
    with lock:
        await acquire(lock)
        if not (finished.exists() and python.exists()):
            relay(plugin, [f"Installing {what} into {folder}"])
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            await make(folder)
            finished.touch()
    return folder


async def _install(plugin: str, plan: Plan, environment: dict[str, str], folder: Path) -> None:
    async def uv(failure: str, *arguments: object) -> None:
        """Runs from the script's folder, so that it finds the settings that `uv run` would find."""
        beside = plan.script.parent
        command = [find_uv_bin(), *map(str, arguments), "--python", plan.python, "--project", str(beside)]
        await finish(
            Process(plugin, command, environment | {"VIRTUAL_ENV": str(folder)}, beside), "uv", failure
        )

    await uv(NOT_INSTALLED, "venv", "--quiet", "--no-project", folder)
    await fill(plugin, plan, next(folder.glob("lib/*/site-packages")), folder, uv)


async def fill(plugin: str, plan: Plan, site_packages: Path, notes: Path, uv: RunUv) -> None:
    """Installs into a new environment. Once uv has run, this writes only in the folder `notes`."""

    async def sync(failure: str, script: Path, *options: str) -> None:
        # Without bytecode, a first start that imports something large could run out of start_timeout.
        await uv(failure, "sync", "--script", script, "--active", "--inexact", "--compile-bytecode", *options)

    site_packages = site_packages.resolve()
    for package in SUPPLIED:
        (site_packages / package.name).symlink_to(package)

    failure, locked = NOT_INSTALLED, None
    if (lock := lock_of(plan.script)).exists():
        skipped = [f"--no-install-package={name}" for name in OWN_NAMES]
        await sync(f"could not install what {lock.name} lists", plan.script, "--frozen", *skipped)
        # Online, a stale lock would have uv ask an index for our own names. Offline, the check needs the
        # downloads that the installation has just made.
        stale = f"has a lock that is out of date; run `uv lock --script {plan.script.name}`"
        await uv(stale, "lock", "--script", plan.script, "--check", "--offline")
        locked = _versions_in(site_packages)
        failure = f"could not install the kit's requirements beside the versions in {lock.name}"

    script = notes / "requirements.py"
    script.write_text(plan.needs.as_script(plan.kit_requirements, locked), encoding="utf-8")
    try:
        await sync(failure, script)
    except StartFailed:
        if not plan.has_cutoff:
            raise
        # A recent cutoff guards against a poisoned release, so it is lifted only if it cannot be met.
        relay(plugin, ["Trying again, with the kit's requirements exempt from exclude-newer"])
        names = with_their_requirements(plan.kit_requirements)
        await sync(failure, script, *(f"--exclude-newer-package={name}=false" for name in names))


def _versions_in(site_packages: Path) -> dict[str, str]:
    """From the names of its entries alone, since a package's build may have left links there."""
    if site_packages.resolve() != site_packages:
        raise StartFailed(NOT_INSTALLED, f": a package's build has put a link in place of {site_packages}")
    found = (_INSTALLED.fullmatch(each.name) for each in site_packages.iterdir())
    return {match[1]: match[2] for match in found if match}


def for_uv(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _UV_VARIABLES.fullmatch(name)} | environment


def source_settings(environment: dict[str, str]) -> dict[str, str]:
    """Where the operator says that the packages of a plugin with these variables come from."""
    return user_settings(for_uv(environment))


def lock_of(script: Path) -> Path:
    """Where `uv lock --script` writes."""
    return script.with_name(f"{script.name}.lock")


def kit_requirements_of(needs: Needs, environment: dict[str, str]) -> list[str]:
    extras = set(needs.kit_extras)
    settings = [
        value.strip().lower() for name, value in environment.items() if _TURNS_EXPORT_ON.fullmatch(name)
    ]
    if any(value not in ("", "none") for value in settings):
        extras.add("otel")
    return [*REQUIRED, *(each for extra in sorted(extras) for each in EXTRAS.get(extra, ()))]


def folder_settings_files(folder: Path) -> list[Path]:
    """Those of a folder and its parents."""
    return [each / name for each in (folder, *folder.parents) for name in ("uv.toml", "pyproject.toml")]


def user_settings_files(environment: Mapping[str, str]) -> list[Path]:
    """The user's and the system's."""
    user = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME', '')}/.config"
    system = (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder, "uv/uv.toml") for folder in (user, *system, "/etc")]


def user_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Where the user and the system say that packages come from, by file or variable."""
    files = user_settings_files(environment)
    if "UV_CONFIG_FILE" in environment:
        files.append(Path(environment["UV_CONFIG_FILE"]))
    names = sorted(filter(_SOURCE_VARIABLES.fullmatch, environment))
    return _read_settings(files) | {name: without_credentials(environment[name]) for name in names}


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
            found[str(file)] = without_credentials(str(chosen))
    return found
