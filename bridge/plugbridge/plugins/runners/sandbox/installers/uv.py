"""Makes a Python environment, and runs uv in a sandbox to fill it. Scripts and `uvx` both use this."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import tomli_w
from uv import find_uv_bin

from plugbridge.config.sandbox import Destination
from plugbridge.plugins.runners import NOT_INSTALLED, StartFailed
from plugbridge.plugins.runners.install_steps import finish
from plugbridge.plugins.runners.process import Process
from plugbridge.plugins.runners.sandbox.installers import authors_files, copying
from plugbridge.plugins.runners.sandbox.installers.request import Request, unsupported
from plugbridge.plugins.runners.sandbox.installers.step import HOME, Step, hosts_of, routes_to
from plugbridge.plugins.runners.sandbox.installers.store import Place
from plugbridge.plugins.runners.sandbox.installers.uv_settings import Index, UvSettings
from plugbridge.plugins.runners.sandbox.mounts import Files
from plugbridge.plugins.runners.sandbox.routes import Refused, Routes

ARCHIVES = ".whl", ".tar.gz", ".zip"
# One of the kit's requirements. It is small, and has a wheel for every Python.
TRIAL_PACKAGE = "typing-extensions"
# An index, the host of its files, and two redirections.
MAX_TRIAL_ROUNDS = 4

# What uv needs in order to find an interpreter, or to download one.
_FOR_INTERPRETERS = re.compile(
    r"(?i:(https?|all|no)_proxy)|HOME|XDG_\w+|SSL_CERT_\w+|PYENV_\w+|"
    r"UV_(PYTHON_\w+|(NO_)?MANAGED_PYTHON|OFFLINE|NATIVE_TLS|SYSTEM_CERTS|CACHE_DIR)"
)
_INDEX_VARIABLES = re.compile(r"UV_(INDEX|DEFAULT_INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|NO_CONFIG|CONFIG_FILE)")


class Uv:
    def __init__(self, request: Request, settings: UvSettings, place: Place) -> None:
        self._request = request
        self._settings = settings
        self._place = place
        self._copies: list[Path] = []
        self.interpreter = ""

    def search_environment(self) -> dict[str, str]:
        """The variables with which uv may look for an interpreter, outside any sandbox."""
        request = self._request
        environment = {name: value for name, value in os.environ.items() if _FOR_INTERPRETERS.fullmatch(name)}
        # uv runs each interpreter that it comes upon.
        path = map(Path, request.environment.get("PATH", os.defpath).split(os.pathsep))
        safe = [str(each) for each in path if each.is_absolute() and not request.is_writable(each)]
        return environment | {"PATH": os.pathsep.join(safe)}

    async def make_environment(self, python: str) -> Path:
        """Returns its site-packages. No stranger's code runs yet, so uv may look over the whole machine."""
        request, packages = self._request, self._place.packages
        if "/" in python and python != sys.executable:
            request.check_trusted(Path(python))
        environment = self.search_environment()
        await asyncio.to_thread(shutil.rmtree, packages)
        command = [find_uv_bin(), "venv", "--quiet", "--no-project", f"--python={python}", str(packages)]
        await finish(Process(request.plugin, command, environment, Path("/")), "uv", NOT_INSTALLED)
        self.interpreter = str((packages / "bin/python").readlink())
        return next(packages.glob("lib/*/site-packages"))

    async def prepare(self, readable: Collection[Path], local_packages: Collection[Path], cwd: Path) -> None:
        """Comes after `make_environment`, and before `run`."""
        request, settings, place = self._request, self._settings, self._place
        indexes = hosts_of(each.url for each in settings.indexes)
        authors = hosts_of(each.url for each in settings.authors_indexes)
        # Or a script could have any of the user's logins, by calling its host an index.
        granted = [each for each in authors if authors_files.is_listed(routes_to(request, indexes), each)]
        logins = place.notes / "netrc"
        logins.write_text(settings.logins(each.name for each in (*indexes, *granted)))
        tools = [
            Path(find_uv_bin()),
            Path(copying.__file__),
            *await request.files_of(self.interpreter),
        ]
        variables = settings.variables | {
            "NETRC": str(logins),
            "UV_PYTHON_DOWNLOADS": "never",
            "NO_COLOR": "1",
        }
        step = Step(request, Routes(), Files(read=tools, own_read=[place.notes, *settings.files]), variables)

        routes = routes_to(request, indexes, await self._learn_hosts(step, indexes))
        # An explicit one may never be asked. If it is, the proxy refuses it.
        asked = (each.url for each in settings.authors_indexes if not each.is_explicit)
        authors_files.check_indexes(request, routes, hosts_of(asked))

        folders = [each for each in map(checked_package, local_packages) if each.is_dir()]
        await self._copy_out(step, folders)
        local = [
            each for index in (*settings.indexes, *settings.authors_indexes) for each in files_of_index(index)
        ]
        local += (each for each in local_packages if each not in folders)
        self._step = step._replace(
            routes=routes,
            # They are two mounts, so no hard link can join the packages to the cache.
            files=step.files._replace(
                read=[*tools, *readable, *local], own_write=[place.packages, place.cache], scratch=folders
            ),
            variables=variables
            | {"VIRTUAL_ENV": str(place.packages), "UV_CACHE_DIR": str(place.cache), "UV_LINK_MODE": "copy"},
            cwd=cwd,
        )

    async def run(self, failure: str, *arguments: object) -> None:
        first = _copy_command(self._copies) if self._copies else []
        await self._step.run("uv", [*first, find_uv_bin(), *arguments], failure)

    async def _copy_out(self, step: Step, folders: Sequence[Path]) -> None:
        if not folders:
            return
        sandbox = self._request.sandbox
        grants = [each.resolve() for each in (*sandbox.read, *sandbox.write)]
        inside = [each for each in grants if any(folder.resolve() in each.parents for folder in folders)]
        pairs = [(folder, self._place.notes / f"source-{number}") for number, folder in enumerate(folders)]
        files = Files(read=[*step.files.read, *folders], own_write=[self._place.notes], hidden=inside)
        await step._replace(files=files).run(
            "copying", _copy_command([each for pair in pairs for each in pair])
        )
        self._copies = [each for pair in pairs for each in reversed(pair)]

    async def _learn_hosts(self, step: Step, indexes: list[Destination]) -> list[Destination]:
        """uv's own index is in no setting, and an index may keep its files on another host.

        So uv is asked to unpack one wheel, which runs no code, and each host that it wants is added in turn.
        A dry run would not do, since it need not fetch a file. An author's index is not asked, since it could
        name any host.
        """
        settings = self._settings
        remote = [each for each in settings.indexes if hosts_of([each.url]) and not each.is_flat]
        choices = [{"index": [{"url": each.url, "default": True} | _name_of(each)]} for each in remote]
        variables = {
            name: value for name, value in step.variables.items() if not _INDEX_VARIABLES.fullmatch(name)
        }
        file = self._place.notes / "trial.toml"
        command = [
            find_uv_bin(),
            "pip",
            "install",
            TRIAL_PACKAGE,
            "--no-deps",
            "--no-build",
            "-qq",
        ]
        command += (
            "--no-cache",
            f"--config-file={file}",
            f"--python={self.interpreter}",
            f"--target={HOME}/trial",
        )
        learnt: list[Destination] = []
        for choice in choices if settings.has_default else [*choices, {}]:
            file.write_text(tomli_w.dumps(settings.connection | choice), encoding="utf-8")
            for _ in range(MAX_TRIAL_ROUNDS):
                refused: list[Refused] = []
                routes = routes_to(self._request, indexes, learnt)._replace(on_refused=refused.append)
                trial = step._replace(routes=routes, variables=variables | {"UV_HTTP_RETRIES": "0"})
                with suppress(StartFailed):  # The index need not have that package.
                    await trial.run("uv", command)
                if not (wanted := {each.destination for each in refused} - set(learnt)):
                    break
                learnt += wanted
        return learnt


def _name_of(index: Index) -> dict[str, str]:
    """Its credentials go by its name."""
    return {"name": index.name} if index.name else {}


def _copy_command(pairs: Sequence[Path]) -> list[object]:
    return [os.path.realpath(sys.executable), "-I", "-S", copying.__file__, *pairs, "--"]


def checked_package(package: Path) -> Path:
    """A path that is named as a package must not bring just any file into the installer's sight."""
    is_project = any((package / name).is_file() for name in ("pyproject.toml", "setup.py"))
    if is_project or (package.resolve().name.endswith(ARCHIVES) and package.is_file()):
        return package
    raise unsupported(
        f"{package} is not a wheel, an archive, or a folder with a pyproject.toml or a setup.py"
    )


def files_of_index(index: Index) -> list[Path]:
    """Those of an index in a folder, if it looks like one."""
    folder = Path(index.url)
    if not folder.is_absolute():
        return []
    if index.is_flat:
        return [each for ending in ARCHIVES for each in folder.glob(f"*{ending}")] or _pages(folder)
    return [folder] if any(folder.glob("*/index.html")) else []


def _pages(path: Path) -> list[Path]:
    return [path] if path.suffix == ".html" else []
