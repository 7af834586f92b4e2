"""`plugbridge fetch`."""

import asyncio
import sys
from collections.abc import Sequence
from functools import partial

from plugbridge.cli.lifecycle import run
from plugbridge.config import Config, load
from plugbridge.config.server_folder import private_folder
from plugbridge.core.secrets import redact
from plugbridge.packages.fetching import fetched
from plugbridge.packages.format import BadPackage
from plugbridge.packages.opening import opened
from plugbridge.packages.reading import read_package
from plugbridge.packages.runtimes import check_runtime
from plugbridge.plugins.replica import Blueprint
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.runners.surroundings import Surroundings
from plugbridge_kit._common.logfmt import one_line


def fetch(sources: Sequence[str]) -> None:
    run(_fetch(load(sources, with_lock=False, for_fetching=True)))


async def _fetch(config: Config) -> int:
    """One plugin's failure does not stop the others, so that one run shows all that is wrong."""
    config, failures = opened(await fetched(config)), 0
    surroundings = Surroundings(config)
    for id, plugin in config.plugins.items():
        if problem := await _prepare(id, config, surroundings):
            failures += 1
            print(one_line(redact(f"Error: plugin {id} {problem}")), file=sys.stderr)
        elif package := plugin.unpacked:
            print(f"{id}: {package.name} {package.version} is in {package.folder}")
    return 1 if failures else 0


async def _prepare(id: str, config: Config, surroundings: Surroundings) -> str:
    """Installs what its start would. Returns why it could not start, or nothing."""
    plugin = config.plugins[id]
    if plugin.obstacle:
        return f"cannot start: {plugin.obstacle}"
    folder = partial(private_folder, id, config.sources)
    try:
        if plugin.unpacked and plugin.launch:
            package = read_package(plugin.unpacked.folder)
            await asyncio.to_thread(check_runtime, package, plugin.launch.env.get("PATH"))
        if runner := Blueprint(id, plugin, config.limits, folder=folder, surroundings=surroundings).runner():
            await runner.install()
    except BadPackage as problem:
        return f"cannot start: its package {problem}"
    except StartFailed as failure:
        return f"{failure}{failure.quoted}"
    return ""
