"""What a Python script says that it needs, in its PEP 723 block."""

import itertools
import platform
import re
import tokenize
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from plugbridge.telemetry.log import log

# The bridge supplies these itself. No index is asked for them, since a stranger could own the names there.
OWN_NAMES = ("plugbridge", "plugbridge-kit")

_OPENING, _CLOSING = "# /// script", "# ///"
_INSIDE = re.compile(r"#( .*)?")


class _Block(msgspec.Struct, rename="kebab"):
    dependencies: list[str] = []
    requires_python: str = ""
    tool: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Needs:
    requirements: list[Requirement]
    kit_extras: frozenset[str]
    python: SpecifierSet
    uv_settings: dict[str, Any]
    """Its `[tool.uv]`, which may say where packages must come from."""
    own_requirements: Sequence[Requirement] = ()
    """Those that name the bridge or the kit."""

    def as_script(self, kit_requirements: list[str], locked: dict[str, str] | None = None) -> str:
        """A script for uv that needs the kit's requirements too.

        `locked` has the versions that a lock has installed. They take the place of the script's requirements.
        """
        dependencies = [*map(str, self.requirements), *kit_requirements]
        additions = {"exclude-dependencies": list(OWN_NAMES)}
        if locked is not None:
            dependencies = kit_requirements
            additions["constraint-dependencies"] = [f"{name}=={version}" for name, version in locked.items()]
        settings = self.uv_settings | {
            key: [*self.uv_settings.get(key, ()), *more] for key, more in additions.items()
        }
        block = tomli_w.dumps({"dependencies": dependencies, "tool": {"uv": settings}})
        return "\n".join([_OPENING, *(f"# {line}" for line in block.split("\n")), _CLOSING, ""])

    def are_met_here(self, extra: Sequence[str] = ()) -> bool:
        """Whether the bridge's own environment will do."""
        wanted = [*self.requirements, *map(Requirement, extra)]
        return self.suit_this_python() and not self.uv_settings and all(map(_is_met, wanted))

    def suit_this_python(self) -> bool:
        return self.python.contains(platform.python_version(), prereleases=True)


NO_NEEDS = Needs([], frozenset(), SpecifierSet(), {})


def read_needs(script: Path) -> Needs | None:
    """None if it has no closed block. Raises ValueError if its block is wrong."""
    try:
        with tokenize.open(script) as file:
            lines = [line.rstrip() for line in file]
    except (SyntaxError, UnicodeDecodeError):
        return None  # Python explains that better, when it runs the script.
    text = _block(lines, script)
    if text is None:
        return None
    block = msgspec.convert(tomllib.loads(text), _Block)
    requirements = list(map(Requirement, block.dependencies))
    own = [each for each in requirements if canonicalize_name(each.name) in OWN_NAMES]
    return Needs(
        requirements=[each for each in requirements if each not in own],
        kit_extras=frozenset(extra for each in own for extra in each.extras),
        python=SpecifierSet(block.requires_python),
        uv_settings=_with_absolute_paths(block.tool.get("uv", {}), script.parent),
        own_requirements=own,
    )


def _block(lines: list[str], script: Path) -> str | None:
    """It ends at the last closing line among the comment lines that follow its opening."""
    for number, opening in enumerate(lines, 1):
        if opening != _OPENING:
            continue
        comments = list(itertools.takewhile(_INSIDE.fullmatch, lines[number:]))
        if _CLOSING in comments:
            end = len(comments) - 1 - comments[::-1].index(_CLOSING)
            return "".join(f"{line[2:]}\n" for line in comments[:end])
        # PEP 723 says to ignore it.
        problem = f'it has no closing "{_CLOSING}"; each line up to that must begin with "# "'
        log.warning("%s:%d: the `%s` block is ignored, since %s", script, number, _OPENING, problem)
    return None


def _with_absolute_paths(settings: Any, folder: Path, key: str = "") -> Any:
    """A path in the settings is relative to the script's folder."""
    if isinstance(settings, dict):
        return {name: _with_absolute_paths(value, folder, name) for name, value in settings.items()}
    if isinstance(settings, list):
        return [_with_absolute_paths(value, folder, key) for value in settings]
    if key in ("path", "url", "find-links") and isinstance(settings, str) and "://" not in settings:
        return str(folder / settings)
    return settings


def with_their_requirements(requirements: list[str]) -> list[str]:
    """The names of these packages, and of all that the bridge's own copies of them need."""
    seen: set[Requirement] = set()
    waiting = list(map(Requirement, requirements))
    while waiting:
        requirement = waiting.pop()
        if requirement in seen:
            continue
        seen.add(requirement)
        with suppress(metadata.PackageNotFoundError):
            for each in map(Requirement, metadata.requires(requirement.name) or ()):
                extras = requirement.extras or {""}
                if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras):
                    waiting.append(each)
    return sorted({canonicalize_name(each.name) for each in seen})


def _is_met(requirement: Requirement, extra: str = "") -> bool:
    """`extra` is the one that was asked of the package whose requirement this is."""
    if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
        return True
    try:
        installed = metadata.distribution(requirement.name)
    except metadata.PackageNotFoundError:
        return False
    if requirement.url or not requirement.specifier.contains(installed.version, prereleases=True):
        return False
    # A package's plain requirements came with it. Those of its extras may not have.
    optional = [each for each in map(Requirement, installed.requires or ()) if "extra" in str(each.marker)]
    return all(_is_met(each, extra) for extra in requirement.extras for each in optional)
