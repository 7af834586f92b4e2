"""What no sandbox may see or change, whatever it is granted."""

import os
import shutil
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from plugbridge.config import Config
from plugbridge.config.files import plugin_files
from plugbridge.config.package_caches import installed_by_uv, package_paths
from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.plugins.runners.environment import plugin_environment
from plugbridge.plugins.runners.implied import certificates
from plugbridge.plugins.runners.sandbox.machine import system_files, system_secrets
from plugbridge.plugins.runners.sandbox.mounts import Files
from plugbridge.plugins.runners.sandbox.runtime import (
    code_files,
    helper_files,
    operators_words,
    own_python,
    program_files,
    programs_of,
    runtime_environment,
)
from plugbridge.plugins.runners.surroundings import Surroundings

# Root may write to it with no capability.
_KERNEL = Path("/sys")


def guarded_files(surroundings: Surroundings) -> Files:
    """It shows nothing yet. It reads files, so it blocks."""
    config = surroundings.config
    files = Files(hidden=[*surroundings.hidden, *system_secrets()], untrusted=surroundings.writable)
    if not surroundings.write_grants:
        return files
    pinned = [launch.cwd for plugin in config.plugins.values() if (launch := plugin.launch)]
    for plugin in config.plugins.values():
        if sandbox := plugin.confinement:
            pinned += *sandbox.read, *sandbox.write
    return files._replace(trusted=list(filter(Path.is_absolute, _trusted(config))), pinned=pinned)


def _trusted(config: Config) -> Iterator[Path]:
    yield from _of_bridge(config)
    for plugin in config.plugins.values():
        yield from plugin_files(plugin)
        if launch := plugin.launch:
            yield from _of_process(launch)


def _of_bridge(config: Config) -> Iterator[Path]:
    yield from filter(os.path.exists, (*system_files(has_network=True), _KERNEL))
    yield from (*own_python(), *program_files(sys.executable, os.environ))
    yield from map(Path, (sys.prefix, sys.argv[0], *sys.path, shutil.which("bwrap") or ""))
    if site.ENABLE_USER_SITE:
        yield Path(site.getusersitepackages())
    yield from (*_named_by(os.environ), *installed_by_uv())
    if config.llm and config.llm.tls:
        yield from filter(None, config.llm.tls.files)
    options = parse_qs(urlsplit(config.state.url or "").query)
    yield from map(Path, (*options.get("ssl_ca_certs", ()), *options.get("ssl_certfile", ())))


def _of_process(launch: LaunchedPlugin) -> Iterator[Path]:
    given, command = plugin_environment(launch), launch.launch_command
    environment = runtime_environment(launch, given)  # Its PATH has what the shims on the other choose.
    code = code_files(launch, command)
    for program in programs_of(launch):
        yield from program_files(program, environment)
    yield from (*helper_files(operators_words(launch, command), environment), *code)
    yield from (*_named_by(given), *_named_by(environment))
    # Python prefers a module beside the script to an installed one, and a compiled file to its source.
    for folder in {file.parent for file in code if file.suffix == ".py"}:
        yield folder / "__pycache__"
        with suppress(OSError):
            yield from folder.glob("*.py")
    if not launch.confinement:
        for variables in (os.environ, environment):
            yield from (*package_paths(variables), *installed_by_uv(variables))


def _named_by(environment: Mapping[str, str]) -> Iterator[Path]:
    yield from certificates(environment)
    for name in ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH"):
        yield from map(Path, environment.get(name, "").split(os.pathsep))
