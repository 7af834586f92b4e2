"""Installs what a sandboxed plugin depends on, in a sandbox of its own, and says what to run from there.

A launcher such as npx installs and runs in one process, so a package's install script would have all that the
plugin has. The bridge takes the two apart. The installers are imported on use, since most starts need none.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from plugbridge.config.package_caches import bridge_in_cache
from plugbridge.plugins.runners.sandbox.installers.request import Installed, Request, unsupported
from plugbridge.plugins.runners.sandbox.machine import check_machine
from plugbridge.plugins.runners.sandbox.runtime import code_files, programs_of

# With those that only run something, so that `npm --silent run x` is not taken for `npm x`.
_SUBCOMMANDS = {
    "npm": ("exec", "x", "run", "run-script", "start", "test"),
    "uv": ("tool", "run"),
    "uv tool": ("run",),
    "pipx": ("run",),
    "pnpm": ("dlx",),
    "yarn": ("dlx",),
    "bun": ("x", "run"),
    "env": ("npx", "uvx"),
}
_NPX = "npx", "npm exec", "npm x"
_UVX = "uvx", "uv tool run"
# Launchers that install as they run, each with what to write in its place.
_UNSPLIT = {
    "uv run": 'run `uv sync` and name the program in .venv/bin, or write ["uvx", "--from", ".", "PROGRAM"]',
    "pipx run": 'write ["uvx", "PACKAGE"]',
    **dict.fromkeys(("pnpm dlx", "pnpx", "yarn dlx", "bun x", "bunx"), 'write ["npx", "-y", "PACKAGE"]'),
    "env npx": "put its variables in `env`, and begin with npx",
    "env uvx": "put its variables in `env`, and begin with uvx",
}


async def install(request: Request) -> Installed:
    """Raises StartFailed or OSError."""
    await check_machine()
    config, command = request.config, request.config.launch_command
    if installed := await _install(request, command):
        programs = [installed.runs_on]
    else:
        installed = Installed(command, request.environment, command[0])
        programs = await asyncio.to_thread(programs_of, config)
    code = await asyncio.to_thread(code_files, config, command)
    return installed._replace(
        files=[*await request.files_of(*programs), *installed.files, *code],
        own_files=[*installed.own_files, *bridge_in_cache()],
    )


async def install_ahead(request: Request) -> None:
    """Unless there is something to install, this works where no sandbox can be made."""
    await _install(request, request.config.launch_command)


async def _install(request: Request, command: Sequence[str]) -> Installed | None:
    """None if there is nothing to install."""
    if (unpacked := request.config.unpacked) and unpacked.python:
        if not unpacked.python.are_stated():
            return None
        from plugbridge.plugins.runners.sandbox.installers import package

        return await package.install(request, unpacked.python)
    if (file := request.config.script) and b"# /// script" in file.read_bytes():
        from plugbridge.plugins.runners.sandbox.installers import script

        return await script.install(request, file)
    launcher, arguments = _launcher(command)
    if request.config.unpacked and launcher in (*_NPX, *_UVX):
        # Its arguments would choose the hosts and the folders that the installer gets.
        raise unsupported(
            f"its package runs `{launcher}`, which installs what its hash does not cover; "
            "its author must put that in the package"
        )
    if launcher in _NPX:
        from plugbridge.plugins.runners.sandbox.installers import npx

        return await npx.install(request, npx.NPX if launcher == "npx" else npx.NPM_EXEC, arguments)
    if launcher in _UVX:
        from plugbridge.plugins.runners.sandbox.installers import uvx

        return await uvx.install(request, arguments)
    if launcher in _UNSPLIT:
        raise unsupported(
            f"`{launcher}` installs as it runs, where packages' install scripts would have the plugin's "
            f"secrets; {_UNSPLIT[launcher]}"
        )
    return None


def _launcher(command: Sequence[str]) -> tuple[str, list[str]]:
    """Its name with its subcommand, and its other arguments. Options may come before a subcommand."""
    words, arguments = [Path(command[0]).name], list(command[1:])
    while choices := _SUBCOMMANDS.get(" ".join(words)):
        found = next((each for each in arguments if each in choices), None)
        if not found or not (arguments[0] == found or arguments[0].startswith("-") or "=" in arguments[0]):
            break
        words.append(found)
        arguments.remove(found)
    return " ".join(words), arguments
