"""`npx` and `npm exec`: npm installs the packages, and the plugin is then the program that they bring."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plugbridge.config.server_folder import is_private
from plugbridge.plugins.runners import NOT_INSTALLED, StartFailed
from plugbridge.plugins.runners.install_steps import without_credentials
from plugbridge.plugins.runners.sandbox.installers import authors_files, npm_settings
from plugbridge.plugins.runners.sandbox.installers.npm_settings import NpmSettings, Settings
from plugbridge.plugins.runners.sandbox.installers.options import Syntax, parse
from plugbridge.plugins.runners.sandbox.installers.request import Installed, Request, unsupported
from plugbridge.plugins.runners.sandbox.installers.step import Step, hosts_of, routes_to
from plugbridge.plugins.runners.sandbox.installers.store import Made, Place, installation
from plugbridge.plugins.runners.sandbox.mounts import Files
from plugbridge.plugins.runners.sandbox.routes import Routes
from plugbridge.plugins.runners.sandbox.runtime.looking import read, real

_SETTING_SWITCHES = (
    "--offline",
    "--prefer-offline",
    "--prefer-online",
    "--ignore-scripts",
    "--legacy-peer-deps",
)
_SETTINGS = "--registry", "--userconfig", "--before", "--allow-scripts"
_NO_INSTALL = "--no", "--no-install"
NPX = Syntax(
    "npx",
    switches=("--yes", "--quiet", "--silent", "--no-audit", "--no-fund", *_NO_INSTALL, *_SETTING_SWITCHES),
    with_value=("--package", "--prefix", "--loglevel", *_SETTINGS),
    short={"-y": "--yes", "-q": "--quiet", "-s": "--silent", "-p": "--package"},
)
NPM_EXEC = NPX._replace(
    name="npm exec", short={"-y": "--yes", "-q": "--quiet", "-s": "--silent"}, is_interspersed=True
)

_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")
_NAMED = re.compile(rf"(?P<name>{_NAME.pattern})(@(?P<version>.*))?")
_EXACT = re.compile(r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?")
_ARCHIVES = ".tgz", ".tar.gz", ".tar"
# npm's own waits add up to over a minute, for which a start with no network would hang.
_USUAL: Settings = {"fetch-retry-mintimeout": ["500"], "fetch-retry-maxtimeout": ["2000"]}
_QUIET = "--no-audit", "--no-fund", "--no-update-notifier", "--no-progress", "--logs-max=0"


async def install(request: Request, syntax: Syntax, arguments: Sequence[str]) -> Installed:
    return await _Npx(request, syntax, arguments).install()


class _Npx:
    def __init__(self, request: Request, syntax: Syntax, arguments: Sequence[str]) -> None:
        self._request = request
        self._parsed = parsed = parse(syntax, arguments)
        self._program = parsed.command[0] if parsed.values("--package") else ""
        self._specs = [self._checked(each) for each in parsed.values("--package") or parsed.command[:1]]
        self._project = self._find_project()
        given = {name[2:]: [value] for name, value in parsed.options if name in _SETTINGS}
        given |= {name[2:]: ["true"] for name in _SETTING_SWITCHES if parsed.values(name)}
        self._settings = NpmSettings(request, self._project, given)
        self._node = self._find("node")

    async def install(self) -> Installed:
        for folder in (self._project, *self._project.parents) if self._project else ():
            if program := self._program_among(folder / "node_modules"):
                return self._installed(folder / "node_modules/.bin", program, [folder / "node_modules"], [])
        if self._parsed.values(*_NO_INSTALL):
            raise unsupported(f"{self._specs[0]} is not in its project, and --no forbids installing it")
        specs = list(map(without_credentials, self._specs))
        # A compiled addon suits one version of Node.js.
        stamps = [(each, each.stat().st_mtime) for each in (self._node.resolve(), *self._archives())]
        packages, made = await installation(
            self._request,
            " ".join(specs),
            [specs, bool(self._program), self._settings.facts, stamps],
            self._make,
            is_pinned=all(_EXACT.fullmatch(_split(each)[1]) or each.startswith("/") for each in specs),
        )
        return self._installed(packages / "node_modules/.bin", self._program or made.program, [], [packages])

    def _installed(self, programs: Path, program: str, files: list[Path], own: list[Path]) -> Installed:
        environment = self._request.environment_with(programs, without=npm_settings.VARIABLES)
        # With --package, the command may be any on PATH, such as node.
        command = program if self._program else str(programs / program)
        return Installed((command, *self._parsed.command[1:]), environment, str(self._node), files, own)

    async def _make(self, place: Place) -> Made:
        request, settings, npm = self._request, self._settings, self._find("npm")
        settings.check_authors_file()
        tools = await request.files_of(self._node, npm)
        asking = Step(request, Routes(), Files(read=tools))
        settings.add_defaults(
            json.loads(await asking.output("npm", [npm, "config", "list", "--json", *_QUIET]))
        )
        self._check_not_global()
        routes = routes_to(request, hosts_of(settings.operators_registries))
        authors_files.check_indexes(request, routes, hosts_of(settings.registries))

        async def run(chosen: Settings, writable: list[Path], *arguments: object) -> None:
            (file := place.notes / "npmrc").write_text(
                npm_settings.as_text(_USUAL | chosen), encoding="utf-8"
            )
            readable = [file, *npm_settings.files_named_in(chosen)]
            files = Files(read=[*tools, *self._archives()], own_read=readable, own_write=writable)
            options = (
                f"--prefix={place.packages}",
                f"--userconfig={file}",
                "--globalconfig=/dev/null",
                *_QUIET,
            )
            await Step(request, routes, files, cwd=place.packages).run("npm", [npm, *options, *arguments])

        # Install scripts run in a step of their own, which has neither the credentials nor the cache.
        (place.packages / "package.json").write_text("{}")
        download = (
            "install",
            "--ignore-scripts",
            "--omit-lockfile-registry-resolved",
            f"--cache={place.cache}",
        )
        await run(settings.for_downloads(), [place.packages, place.cache], *download, "--", *self._specs)
        program = "" if self._program else self._only_program(place.packages)
        await run(settings.for_scripts(), [place.packages], "rebuild", "--foreground-scripts")
        return Made(program)

    def _only_program(self, packages: Path) -> str:
        named = _manifest(packages, "package.json").get("dependencies")
        name = next(filter(_NAME.fullmatch, named), "") if isinstance(named, dict) else ""
        if program := _program_of(_manifest(packages, f"node_modules/{name}/package.json")):
            return program
        spec = without_credentials(self._specs[0])
        raise StartFailed(NOT_INSTALLED, f': {spec} has no one program; write "--package", "{spec}", "NAME"')

    def _program_among(self, modules: Path) -> str:
        """The one to run, if a project has the packages. A registry may have others of those names."""
        manifests = []
        for name, version in map(_split, self._specs):
            if not name:
                return ""
            if not (version or self._program) and (modules / ".bin" / name).exists():
                return name
            manifest = _manifest(real(modules / name), "package.json")
            is_other = _EXACT.fullmatch(version) and version.removeprefix("v") != manifest.get("version")
            if not manifest or is_other or (version[:1].isalpha() and not _EXACT.fullmatch(version)):
                return ""
            if version and not _EXACT.fullmatch(version):
                raise unsupported(f"{modules} has {name}; name it with no version, or with an exact one")
            manifests.append(manifest)
        return self._program or _program_of(manifests[0])

    def _check_not_global(self) -> None:
        """npx would run that one, and the registry's package of the same name may be a stranger's."""
        name, version = _split(self._specs[0])
        folder = self._settings.prefix / "lib/node_modules"
        if name and not (version or self._program) and (folder / name).exists():
            raise unsupported(
                f"{name} is installed in {folder}; name its program in place of npx, or write {name}@latest "
                "for the registry's"
            )

    def _find_project(self) -> Path | None:
        """Never in the plugin's own folder, to which it can write."""
        cwd = self._request.config.cwd
        if prefixes := self._parsed.values("--prefix"):
            return cwd / prefixes[-1]
        if is_private(cwd):
            return None
        signs = "package.json", "node_modules"
        return next(
            (each for each in (cwd, *cwd.parents) if any((each / sign).exists() for sign in signs)), cwd
        )

    def _find(self, program: str) -> Path:
        """npm is the one beside a launcher that was named by its path."""
        launcher, path = self._request.config.launch_command[0], self._request.environment.get("PATH")
        beside = (
            shutil.which(program, path=Path(launcher).parent)
            if "/" in launcher and program == "npm"
            else None
        )
        if found := beside or shutil.which(program, path=path):
            return Path(found).absolute()
        raise StartFailed(f"could not be launched: {program} is not on its PATH; install Node.js")

    def _checked(self, spec: str) -> str:
        path = spec.removeprefix("file:")
        if "://" in path or not (path.startswith((".", "/", "~")) or path.endswith(_ARCHIVES)):
            return spec
        if not (file := self._request.config.cwd / path).is_file():
            raise unsupported(
                f"{path} is not an archive of a package; for a folder, run `npm install` there, and write "
                "node and its script in place of npx"
            )
        return str(file)

    def _archives(self) -> list[Path]:
        return [Path(each) for each in self._specs if each.startswith("/")]


def _split(spec: str) -> tuple[str, str]:
    """Its name and its version. Both are empty for a URL or a file."""
    match = _NAMED.fullmatch(spec)
    return (match["name"], match["version"] or "") if match else ("", "")


def _manifest(folder: Path, name: str) -> dict[str, Any]:
    """Empty unless it is a plain file, with no link on the way from the folder."""
    file = folder / name
    try:
        found = json.loads(read(file)) if real(file) == file else {}
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _program_of(manifest: dict[str, Any]) -> str:
    """As npx chooses: the only one, or the one with the package's name. It is empty if there is none."""
    name, programs = str(manifest.get("name")).rpartition("/")[2], manifest.get("bin")
    if isinstance(programs, dict) and len(set(map(str, programs.values()))) == 1:
        name = next(iter(programs)).rpartition("/")[2]
    elif not (isinstance(programs, str) or (isinstance(programs, dict) and name in programs)):
        return ""
    return name if _NAME.fullmatch(name) else ""
