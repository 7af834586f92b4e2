"""Reads, from a package's files, which Python it needs and what to install for it.

uv is never shown those files. It gets only the names, versions and hashes that are picked out here.
"""

import hashlib
import os
import platform
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomli_w
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.config.unpacked import PythonNeeds
from plugbridge.packages.format import BadPackage
from plugbridge.packages.versions import range_of
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.runners.dependencies import KIT_PYTHON, SUPPLIED, kit_requirements_of, source_settings
from plugbridge.plugins.runners.packaged.lock import check_sources
from plugbridge.plugins.runners.packaged.requirements import EXPORT, FILE_NAME, ask_uv, by_name, pinned
from plugbridge.plugins.runners.script_metadata import NO_NEEDS, Needs, read_needs


class _Project(msgspec.Struct, rename="kebab"):
    name: str = "project"
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _BuildSystem(msgspec.Struct):
    requires: list[str] = []


class _Tools(msgspec.Struct):
    uv: dict[str, Any] = {}


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Project = msgspec.field(default_factory=_Project)
    build_system: _BuildSystem | None = None
    tool: _Tools = msgspec.field(default_factory=_Tools)


class ProjectLock(NamedTuple):
    """A project's uv.lock."""

    name: str
    text: str
    extras: tuple[str, ...]

    def exported(self) -> str:
        """uv reads it beside a project that has only a name, with no network. Raises BadPackage."""
        with tempfile.TemporaryDirectory(prefix="plugbridge-lock-") as made:
            project = {
                "name": self.name,
                "version": "0",
                "optional-dependencies": {e: [] for e in self.extras},
            }
            # It is its own workspace, so that uv looks at no folder above.
            table = {"project": project, "tool": {"uv": {"workspace": {"members": []}}}}
            Path(made, "pyproject.toml").write_text(tomli_w.dumps(table), encoding="utf-8")
            Path(made, "uv.lock").write_text(self.text, encoding="utf-8")
            options = ["--offline", "--no-config", "--no-cache", "--no-default-groups", "--no-emit-project"]
            options += f"--python={sys.executable}", *(f"--extra={each}" for each in self.extras)
            return pinned(ask_uv("has a uv.lock that cannot be read", Path(made), {}, *EXPORT, *options))


class Plan(NamedTuple):
    versions: str = ""
    """The range that the manifest gives."""
    requires_python: str = ""
    locked: str = ""
    project_lock: ProjectLock | None = None
    unlocked: tuple[str, ...] = ()
    kit_requirements: tuple[str, ...] = ()
    """Empty for an MCP server, which gets no kit."""
    project: Path | None = None
    """One that is itself built and installed."""

    def accepts(self, version: str) -> bool:
        if self.versions and not range_of("python", self.versions)(version):
            return False
        return SpecifierSet(self.requires_python).contains(version, prereleases=True)

    def key(self, environment: dict[str, str]) -> str:
        """Two versions of a package share an environment if theirs is the same."""
        # Hashes make it the same whichever index it came from, so one that was fetched outlasts that index.
        sources = source_settings(environment) if self.unlocked else {}
        facts = self, sources, SUPPLIED, os.path.realpath(sys.executable), sys.version
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def plan_for(config: LaunchedPlugin, needs: PythonNeeds, environment: dict[str, str]) -> Plan | None:
    """None if there is nothing to install, and the bridge's Python will do. Raises StartFailed."""
    plan, block = _without_kit(needs)
    if plan is None or config.on_stdio:
        return plan
    return plan._replace(
        requires_python=str(SpecifierSet(plan.requires_python) & KIT_PYTHON),
        kit_requirements=tuple(kit_requirements_of(block or NO_NEEDS, environment)),
    )


def needs_installing(needs: PythonNeeds) -> bool:
    try:
        plan, _ = _without_kit(needs)
    except StartFailed:
        return True  # The attempt to install says what is wrong.
    return plan is not None


def _without_kit(needs: PythonNeeds) -> tuple[Plan | None, Needs | None]:
    """The plan, if one is needed, and the script's block. Raises StartFailed."""
    try:
        script = needs.locked_script or needs.script
        block = read_needs(script) if script else None
        plan = _read(needs, block)
        plan = plan._replace(versions=needs.versions, unlocked=(*plan.unlocked, *by_name(needs.additions)))
        has_packages = plan.locked or plan.project_lock or plan.unlocked or plan.project
        if plan.accepts(platform.python_version()) and not has_packages:
            return None, block
    except BadPackage as problem:
        raise unusable(problem) from None
    except (ValueError, RecursionError) as error:
        said = ascii(" ".join(str(error).split()))[1:-1]
        raise unusable(BadPackage(f"has a list of dependencies that cannot be read: {said}")) from None
    return plan, block


def unusable(problem: BadPackage) -> StartFailed:
    return StartFailed("cannot be installed", f": its package {problem}")


def _read(needs: PythonNeeds, block: Needs | None) -> Plan:
    if needs.locked_script:
        return _of_locked_script(needs.locked_script, block or NO_NEEDS)
    if block:  # As for `uv run`, it takes the project's place.
        check_sources(block.uv_settings, [each.name for each in block.requirements])
        return Plan(requires_python=str(block.python), unlocked=tuple(by_name(map(str, block.requirements))))
    return _of_project(needs.project, needs.extras) if needs.project else Plan()


def _of_locked_script(script: Path, block: Needs) -> Plan:
    if (lock := script.with_name(FILE_NAME)).exists():
        return Plan(requires_python=str(block.python), locked=pinned(lock.read_text(encoding="utf-8")))
    if block.requirements:
        raise BadPackage(f"lists dependencies, but has no {FILE_NAME}; make it with `plugbridge pack`")
    return Plan(requires_python=str(block.python))


def _of_project(folder: Path, extras: tuple[str, ...]) -> Plan:
    text = (folder / "pyproject.toml").read_text(encoding="utf-8")
    file = msgspec.convert(tomllib.loads(text), _Pyproject)
    project = file.project
    is_built = file.tool.uv.get("package", file.build_system is not None)
    by_name(file.build_system.requires if file.build_system else ())
    plan = Plan(
        requires_python=str(SpecifierSet(project.requires_python)), project=folder if is_built else None
    )
    if (lock := folder / "uv.lock").exists():
        name = canonicalize_name(project.name, validate=True)
        return plan._replace(project_lock=ProjectLock(name, lock.read_text(encoding="utf-8"), extras))
    if "dependencies" in project.dynamic:
        raise BadPackage("leaves its dependencies to its build; its author can list them, or add a uv.lock")
    optional = (each for extra in extras for each in project.optional_dependencies.get(extra, ()))
    wanted = by_name([*project.dependencies, *optional])
    check_sources(file.tool.uv, [Requirement(each).name for each in wanted])
    return plan._replace(unlocked=tuple(wanted))
