"""What is locked in a Python package, and what is installed for one. uv is real, and the index on loopback.

The packages' programs print and exit, so the tests use a plugin's runner with no bridge around it.
"""

import asyncio
import json
import os
import platform
import subprocess
import zipfile

import pytest
from uv import find_uv_bin

from harness import WAIT
from harness.package_index import python_project, serving_index
from harness.packages import package_entry, sha256_of, write_package
from harness.programs import missing, needs
from plugbridge.config import load
from plugbridge.config.server_folder import private_folder
from plugbridge.packages import store
from plugbridge.packages.format import BadPackage
from plugbridge.packages.opening import opened
from plugbridge.packages.versions import find_python
from plugbridge.plugins.runners import StartFailed, dependencies
from plugbridge.plugins.runners.local import LocalRunner
from plugbridge.plugins.runners.packaged.lock import locked_requirements
from plugbridge.plugins.runners.packaged.requirements import FILE_NAME
from plugbridge.plugins.runners.process import NO_USERS_PART
from plugbridge.plugins.runners.sandbox.runner import SandboxRunner
from plugbridge.plugins.runners.surroundings import Surroundings

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(120)]

# The bridge's own environment has another version of click.
SCRIPT = """# /// script
# requires-python = ">=3.11"
# dependencies = ["click"]
# ///
import click
"""
PROJECT = '[project]\nname = "own"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["click"]\n'
UV_RUN = ["uv", "run", "--directory", "${package}"]
in_and_out_of_a_sandbox = pytest.mark.parametrize("sandbox", ["true", "false"])


class Machine:
    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        self.write("home/.config/uv/uv.toml", f'[[index]]\nurl = "{index.url}/simple"\ndefault = true\n')
        index.add_wheel("base", "1")
        index.add_wheel("click", "1", "print('one')")

    def write(self, name, text):
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def locked(self):
        lock = locked_requirements(self.write("author/plugin.py", SCRIPT))
        return {"plugin.py": SCRIPT, FILE_NAME: lock.decode()}

    def runner(self, files, sandbox, command=None, **fields):
        if command:
            fields |= {"protocol": "mcp", "builds": {"any": {"command": command}}}
        file = write_package(self.folder / "own.zip", files, **fields)
        if command and command[0] == "uv":  # Only a bundle may.
            server = {"type": "uv", "mcp_config": {"command": "uv", "args": command[1:]}}
            bundle = {"manifest_version": "0.4", "name": "own", "version": "1", "server": server}
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("manifest.json", json.dumps(bundle).replace("${package}", "${__dirname}"))
                for name, text in files.items():
                    archive.writestr(name, text)
        store.fetch(str(file), sha256_of(file))
        entry = package_entry("own", file, f"sandbox = {sandbox}")
        config = opened(load([str(self.write("plugbridge.toml", entry))]))
        launch = config.plugins["own"].launch.for_instance(
            (), private_folder("own", config.sources), False, {}
        )
        if not launch.confinement:
            return LocalRunner("own", launch)
        return SandboxRunner("own", "own", launch, NO_USERS_PART, Surroundings(config))

    async def output(self, *arguments, **options):
        runner = self.runner(*arguments, **options)
        await runner.start()
        try:
            process = runner.process
            await asyncio.wait_for(asyncio.shield(process.exited), WAIT)
            printed = process.stdout.read().decode() if process.stdout else ""
            return (printed or "\n".join(process.output.tail())).strip()
        finally:
            await runner.stop()

    async def failure(self, *arguments, **options):
        with pytest.raises(StartFailed) as caught:
            await self.runner(*arguments, **options).install()
        return f"{caught.value}{caught.value.quoted}"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    needs("bwrap")
    for name in [name for name in os.environ if name.startswith(("UV_", "XDG_C", "XDG_DATA"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home/.cache"))
    monkeypatch.setattr(dependencies, "REQUIRED", ("base",))
    with serving_index() as index:
        yield Machine(tmp_path, index)


def test_a_lock_has_hashes_and_no_index_and_is_refused_once_stale(machine):
    first = machine.locked()
    assert first[FILE_NAME].startswith("click==1 \\\n    --hash=sha256:")
    assert machine.index.host not in first[FILE_NAME]
    machine.index.add_wheel("click", "2")
    assert machine.locked() == first
    with pytest.raises(BadPackage, match="out of date"):
        locked_requirements(machine.write("author/plugin.py", SCRIPT.replace('"click"', '"base"')))


@in_and_out_of_a_sandbox
async def test_the_locked_version_is_installed_once_whatever_the_packages_files_say(machine, sandbox):
    files = machine.locked() | {"uv.toml": "no-index = true"}
    machine.index.add_wheel("click", "2", "print('two')")
    await machine.runner(files, sandbox).install()
    machine.index.pages.clear()
    assert await machine.output(files, sandbox, version="2.0.0") == "one"


@in_and_out_of_a_sandbox
async def test_a_file_that_changed_on_the_index_is_refused(machine, sandbox):
    files = machine.locked()
    del machine.index.pages["/simple/click/"]
    machine.index.add_wheel("click", "1", "print('changed')")
    assert "Hash mismatch" in await machine.failure(files, sandbox, protocol="mcp")


@in_and_out_of_a_sandbox
async def test_a_packages_file_never_passes_for_the_operators_settings(machine, sandbox, monkeypatch):
    files = machine.locked() | {"uv.toml": "no-index = true"}
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    assert "UV_CONFIG_FILE must be an absolute path" in await machine.failure(files, sandbox)


async def test_a_lock_that_the_kit_cannot_live_with_is_refused(machine, monkeypatch):
    files = machine.locked()
    machine.index.add_wheel("click", "2")
    monkeypatch.setattr(dependencies, "REQUIRED", ("click>=2",))
    assert "the kit's requirements beside" in await machine.failure(files, "false")


@pytest.mark.parametrize("line", ["--no-index", "-r other.txt", "click @ file:///click.whl", "./click"])
async def test_a_lock_cannot_say_where_packages_come_from(machine, line):
    assert "only by name" in await machine.failure({"plugin.py": SCRIPT, FILE_NAME: line}, "false")


async def test_a_uv_project_gets_the_versions_in_its_lock(machine):
    project = machine.write("author/pyproject.toml", PROJECT).parent
    subprocess.run([find_uv_bin(), "lock", "--quiet"], cwd=project, check=True, timeout=WAIT)
    machine.index.add_wheel("click", "2", "print('two')")
    files = {"pyproject.toml": PROJECT, "src/server.py": "import click"}
    command = [*UV_RUN, "src/server.py"]
    assert await machine.output(files, "true", command) == "two"
    assert (
        await machine.output(files | {"uv.lock": (project / "uv.lock").read_text()}, "true", command) == "one"
    )


async def test_a_uv_project_is_built_for_its_own_program(machine):
    files = python_project("own", "1", {"own.py": "def main(): print('built')"})
    assert await machine.output(files, "true", [*UV_RUN, "own"]) == "built"


async def test_with_no_python_or_bubblewrap_on_path_only_an_installation_fails(machine, monkeypatch):
    files, command = machine.locked(), ["python", "${package}/a.py"]
    assert await machine.output({"a.py": "print('plain')"}, "true", command) == "plain"
    monkeypatch.setenv("PATH", str(machine.folder / "nothing"))
    await machine.runner({"a.py": ""}, "true", command).install()
    assert "installed only in a sandbox" in await machine.failure(files, "true")


async def test_a_command_gets_a_python_in_the_range_that_it_asks_for(machine):
    ours = platform.python_version()
    if not find_python(lambda version: version != ours, os.environ):
        missing("no second Python")
    command = ["python", "-c", "import platform; print(platform.python_version())"]
    builds = {"any": {"command": command, "runtimes": {"python": f"!={ours}"}}}
    printed = await machine.output({"a.py": ""}, "true", protocol="mcp", builds=builds)
    assert printed.startswith("3.")
    assert printed != ours
