"""`uvx` and `uv tool run`: uv installs the packages, and the plugin is then the program that they bring."""

import re
import sys
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from plugbridge.config.files import stamps_of
from plugbridge.config.server_folder import is_private
from plugbridge.plugins.runners import NOT_INSTALLED, StartFailed
from plugbridge.plugins.runners.dependencies import user_settings
from plugbridge.plugins.runners.install_steps import without_credentials
from plugbridge.plugins.runners.sandbox.installers.options import Syntax, parse
from plugbridge.plugins.runners.sandbox.installers.request import Installed, Request, unsupported
from plugbridge.plugins.runners.sandbox.installers.step import HOME
from plugbridge.plugins.runners.sandbox.installers.store import Made, Place, installation
from plugbridge.plugins.runners.sandbox.installers.uv import ARCHIVES, Uv
from plugbridge.plugins.runners.sandbox.installers.uv_settings import SOURCES, UvSettings, local_path

# `uv pip install` takes these as they are.
_SWITCHES = "--no-index", "--no-build", "--offline", "--native-tls", "--system-certs", "--no-config"
_VALUES = (
    *("--index", "--default-index", "--index-url", "--extra-index-url", "--find-links", "--index-strategy"),
    *("--prerelease", "--resolution", "--exclude-newer", "--exclude-newer-package", "--config-file"),
)
# Each names a file, and has this name there.
_FILES = {
    "--with-requirements": "--requirements",
    "--constraints": "--constraints",
    "--overrides": "--overrides",
}
# These change nothing that is installed.
_IGNORED = "--quiet", "--verbose", "--isolated", "--no-progress", "--compile-bytecode", "--no-env-file"
_SYNTAX = Syntax(
    "uvx",
    switches=(*_SWITCHES, *_IGNORED),
    # uvx takes no settings from a project.
    with_value=("--from", "--with", "--python", "--project", *_VALUES, *_FILES),
    short={
        "-q": "--quiet",
        "-v": "--verbose",
        "-w": "--with",
        "-p": "--python",
        "-i": "--index-url",
        "-f": "--find-links",
        "-c": "--constraints",
    },
)

_TOOL = re.compile(
    r"(?P<name>[A-Za-z0-9][\w.-]*)(?P<extras>\[[\w, .-]*\])?(@(?P<version>[\w.+!-]+)|[=<>~!].*)?"
)
_PINNED = re.compile(r"[^=<>~!]+==[\w.+!-]+")
# A comma that parts two requirements, and not two extras or two bounds.
_BETWEEN = re.compile(r",(?![^\[]*\])(?!\s*[=<>~!])")
_NEEDS_PYTHON = re.compile(r"(?:requires|depends on|does not satisfy) Python ?(>=3\.\d+)")


async def install(request: Request, arguments: Sequence[str]) -> Installed:
    parsed, cwd = parse(_SYNTAX, arguments), request.config.cwd
    program, *arguments = parsed.command
    if not (sources := parsed.values("--from")):
        if not (tool := _TOOL.fullmatch(program)) or program.endswith((*ARCHIVES, ".py")):
            raise unsupported('uvx is not given a package\'s name; write "--from", "PACKAGE", "PROGRAM"')
        if re.fullmatch(r"python[\d.]*", tool["name"]) and program != "python":
            raise unsupported('write "--python", "VERSION", "python" to choose an interpreter')
        sources, program = [] if program == "python" else [program], tool["name"]
    more = [each for value in parsed.values("--with") for each in _BETWEEN.split(value)]
    requirements = [_requirement(each.strip(), cwd) for each in (*sources[-1:], *more)]
    local = [path for each in requirements if (path := _path_of(each))]
    files = [(_FILES[name], cwd / value) for name, value in parsed.options if name in _FILES]
    passed = [(name, value) for name, value in parsed.options if name in (*_SWITCHES, *_VALUES)]
    settings = UvSettings(request, None, passed)
    options = [f"{name}={value}" if value else name for name, value in (*passed, *files)]
    python = (parsed.values("--python") or [request.variables(re.compile("UV_PYTHON")).get("UV_PYTHON", "")])[
        -1
    ]

    async def make_with(place: Place, python: str) -> Made:
        uv = Uv(request, settings, place)
        await uv.make_environment(str(cwd / python) if "/" in python else python)
        await uv.prepare([file for _, file in files], local, HOME if is_private(cwd) else cwd)
        if requirements or files:
            target = f"--python={place.packages}/bin/python"
            await uv.run(
                NOT_INSTALLED, "pip", "install", target, "--compile-bytecode", *options, "--", *requirements
            )
        return Made(interpreter=uv.interpreter)

    async def make(place: Place) -> Made:
        if sources and not parsed.values("--isolated"):
            _check_not_a_private_tool(settings, requirements[0])
        try:
            return await make_with(place, python or sys.executable)
        except StartFailed as error:
            # As uvx does, if the package needs a newer one.
            if python or not (match := _NEEDS_PYTHON.search(error.quoted)):
                raise
            return await make_with(place, match[1])

    named = list(map(without_credentials, requirements))
    projects = [each / "pyproject.toml" if each.is_dir() else each for each in local]
    stamps = list(stamps_of([*projects, *(file for _, file in files)]).values())
    chosen = [without_credentials(each) for each in options if each != "--offline"]
    facts: list[object] = [
        named,
        chosen,
        python or sys.version,
        stamps,
        user_settings(settings.places | settings.variables),
    ]
    is_pinned = all(_PINNED.fullmatch(each) or each.endswith(ARCHIVES) for each in requirements)
    packages, made = await installation(request, " ".join(named) or program, facts, make, is_pinned=is_pinned)
    return Installed(
        (str(packages / "bin" / program), *arguments),
        request.environment_with(packages / "bin", without=SOURCES),
        made.interpreter,
        own_files=[packages],
    )


def _requirement(text: str, cwd: Path) -> str:
    """uvx writes a version as name@1.2 or name@latest."""
    if "://" not in text and (text.startswith((".", "/")) or text.endswith(ARCHIVES)):
        return str(cwd / text)
    if (tool := _TOOL.fullmatch(text)) and tool["version"]:
        return f"{tool['name']}{tool['extras'] or ''}" + (
            ">=0" if tool["version"] == "latest" else f"=={tool['version']}"
        )
    return text


def _path_of(requirement: str) -> Path | None:
    place = re.sub(r"^[\w.\[\], -]+@\s*|\[[\w, .-]*\]$", "", requirement)
    return local_path(place, Path("/")) if place.startswith(("/", "file:")) else None


def _check_not_a_private_tool(settings: UvSettings, requirement: str) -> None:
    """uvx would run that one, and the index's package of the same name may be a stranger's."""
    tools = settings.data_folder("UV_TOOL_DIR", "tools")
    receipt = tools / canonicalize_name(requirement) / "uv-receipt.toml"
    with suppress(OSError, ValueError, LookupError):
        source = tomllib.loads(receipt.read_text(encoding="utf-8"))["tool"]["requirements"][0]
        if source.keys() & {"git", "url", "path", "directory", "editable"}:
            raise unsupported(
                f"{requirement} is installed in {tools}, and not from an index; name its program in place of "
                'uvx, or add "--from" and its source'
            )
