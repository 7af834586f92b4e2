"""Fills a package's environment. The steps are the same in a sandbox and outside one."""

import asyncio
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.config.unpacked import PythonNeeds
from plugbridge.packages.format import BadPackage
from plugbridge.packages.runtimes import no_python
from plugbridge.packages.versions import find_python
from plugbridge.plugins.runners import NOT_INSTALLED, StartFailed
from plugbridge.plugins.runners.dependencies import SUPPLIED, RunUv, for_uv, kept_environment
from plugbridge.plugins.runners.install_steps import finish
from plugbridge.plugins.runners.packaged.plan import Plan, plan_for, unusable
from plugbridge.plugins.runners.process import Process

WHAT = "its package's dependencies"

_NOT_AS_LOCKED = "could not install the files that its package has locked"
_CONFLICT = "could not install the kit's requirements beside the versions that its package has locked"


async def programs_for(
    plugin: str, config: LaunchedPlugin, needs: PythonNeeds, environment: dict[str, str]
) -> Path | None:
    """For a package with no sandbox: its environment's bin folder, or None if the bridge's will do."""
    if not (plan := plan_for(config, needs, environment)):
        return None

    async def make(folder: Path) -> None:
        check_settings_file(environment)
        variables = for_uv(environment) | {"VIRTUAL_ENV": str(folder)}

        async def uv(failure: str, *arguments: object) -> None:
            # From the package's folder, uv would read the package's settings.
            command = [find_uv_bin(), *map(str, arguments)]
            await finish(Process(plugin, command, variables, Path("/")), "uv", failure)

        python = await python_for(plan, variables)
        await uv(NOT_INSTALLED, "venv", "--quiet", "--no-project", f"--python={python}", folder)
        await fill(plan, folder, folder, uv)

    return (await kept_environment(plugin, f"package-{plan.key(environment)}", WHAT, make)) / "bin"


def check_settings_file(environment: dict[str, str]) -> None:
    """A package works in a folder whose files are its own, and those must not pass for the operator's."""
    if (named := for_uv(environment).get("UV_CONFIG_FILE")) and not Path(named).is_absolute():
        raise StartFailed(NOT_INSTALLED, ": for a package, UV_CONFIG_FILE must be an absolute path")


def command_in(programs: Path, command: Sequence[str]) -> tuple[str, ...]:
    """Its program is the bridge's Python, or the name of one that is installed with it."""
    return str(programs / ("python" if command[0] == sys.executable else command[0])), *command[1:]


async def python_for(plan: Plan, environment: Mapping[str, str]) -> str:
    if python := await asyncio.to_thread(find_python, plan.accepts, environment):
        return python
    wanted = " and ".join(filter(None, [" ".join(plan.versions.split()), plan.requires_python]))
    raise unusable(BadPackage(no_python(f"Python {wanted}")))


async def fill(plan: Plan, environment: Path, notes: Path, uv: RunUv) -> None:
    """Installs into a new environment. All that the bridge writes there, it writes before uv runs."""
    try:
        locked = await asyncio.to_thread(plan.project_lock.exported) if plan.project_lock else plan.locked
    except BadPackage as problem:
        raise unusable(problem) from None
    lock, others, source = notes / "locked.txt", notes / "others.txt", environment / "project"
    lock.write_text(locked, encoding="utf-8")
    others.write_text("\n".join([*plan.unlocked, *plan.kit_requirements]), encoding="utf-8")
    if plan.kit_requirements:
        site_packages = next(environment.glob("lib/*/site-packages"))
        for package in SUPPLIED:
            (site_packages / package.name).symlink_to(package)
    if plan.project:  # A build writes beside its source.
        await asyncio.to_thread(_copy, plan.project, source)

    async def install(failure: str, *arguments: object) -> None:
        # Without bytecode, a first start that imports something large could run out of start_timeout.
        options = f"--python={environment}/bin/python", "--compile-bytecode", "--no-sources"
        await uv(failure, "pip", "install", *options, *arguments)

    if locked:
        await install(_NOT_AS_LOCKED, "--require-hashes", "--no-deps", "--requirements", lock)
    if plan.unlocked or plan.kit_requirements:
        failure = _CONFLICT if locked and plan.kit_requirements else NOT_INSTALLED
        await install(failure, "--requirements", others, "--constraints", lock)
    if plan.project:
        await install("could not build its package's project", "--no-deps", source)


def _copy(project: Path, target: Path) -> None:
    """The store's files may be read-only."""
    shutil.copytree(project, target, symlinks=True)
    for folder, _, names in os.walk(target):
        for path in (Path(folder), *(Path(folder, name) for name in names)):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode | 0o200)
