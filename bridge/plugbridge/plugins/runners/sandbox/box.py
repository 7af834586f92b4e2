"""Starts one command under bubblewrap. A plugin runs in such a box, and so does whatever installs it."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import NamedTuple

from plugbridge.plugins.runners.process import STOP_GRACE, Process, Wrapper
from plugbridge.plugins.runners.sandbox import listen
from plugbridge.plugins.runners.sandbox.channels import Channel, Channels
from plugbridge.plugins.runners.sandbox.machine import ISOLATION, check_machine, system_files
from plugbridge.plugins.runners.sandbox.mounts import Files, Mounts, no_sandbox
from plugbridge.plugins.runners.sandbox.network import NOISE, Network
from plugbridge.plugins.runners.sandbox.routes import Routes
from plugbridge.plugins.runners.sandbox.runtime import own_python

# Making a sandbox takes milliseconds, unless a granted folder is on a network that hangs.
SETUP_SECONDS = 30.0


class Box(NamedTuple):
    files: Files
    """Besides the system's programs and libraries."""
    routes: Routes | None
    """None gives it the machine's own network."""
    home: Path
    cwd: Path
    on_planned: Callable[[Mounts], None] = lambda mounts: None
    """Is told what it will see, before it starts."""
    defaults: Mapping[str, str] = {}
    """Variables that the process gets unless it has them already. Nothing else reads them."""


# Makes the Process for a command, with its environment and its wrapper.
Launch = Callable[[Sequence[str], Mapping[str, str], Wrapper], Process]


async def start_in(
    box: Box, command: Sequence[str], environment: Mapping[str, str], launch: Launch, cleanup: AsyncExitStack
) -> Process:
    """Closing `cleanup` stops the process and its proxy. Raises StartFailed, OSError or ValueError."""
    bwrap = await check_machine()
    mounts = await _plan_mounts(box)
    network = None if box.routes is None else Network(box.routes, environment)
    environment = _environment(box, network.environment if network else environment)
    # The proxy outlasts the process, which may need it to clean up.
    proxies = await cleanup.enter_async_context(AsyncExitStack())
    with closing(Channels()) as channels:
        info, sockets = channels.open(), channels.open()
        options = ["--info-fd", info.number, *_options(box, network, mounts, environment, channels)]
        wrapper = [
            bwrap,
            "--args",
            channels.carrying(_joined(options)),
            "--",
            *_first_program(network, sockets),
        ]
        process = launch(command, environment, Wrapper(wrapper, channels.descriptors))
        cleanup.push_async_callback(process.stop)
        listeners = await _until_set_up(process, channels, info, sockets)
        if network:
            process.output.noise = NOISE
            network.serve(listeners, proxies)  # The first program may be waiting for its channel to close.
    return process


async def _plan_mounts(box: Box) -> Mounts:
    needed = [*system_files(has_network=box.routes is None), *own_python(), Path(listen.__file__)]
    mounts = await asyncio.to_thread(Mounts, box.files._replace(read=[*needed, *box.files.read]))
    box.on_planned(mounts)
    return mounts


def _options(
    box: Box, network: Network | None, mounts: Mounts, environment: Mapping[str, str], channels: Channels
) -> list[str]:
    made_files: list[str] = []
    for name, text in _made_files(box, network).items():
        made_files += "--ro-bind-data", channels.carrying(text), name
    options = [*ISOLATION, *mounts.arguments(box.cwd, made_files)]
    # As its own environment, a variable such as LD_PRELOAD would act on bubblewrap, outside.
    for name, value in environment.items():
        options += "--setenv", name, value
    # Nor may a stranger's act on the first program, whose sockets the bridge takes on trust.
    for name, value in box.defaults.items():
        options += "--setenv", listen.FOR_THE_COMMAND + name, value
    if network is None:
        options.append("--share-net")
    return options


def _joined(options: Sequence[str]) -> str:
    """As --args takes them. Raises ValueError for a NUL, with which a value could add options."""
    if any("\0" in each for each in options):
        raise ValueError("embedded null byte")
    return "".join(f"{each}\0" for each in options)


def _first_program(network: Network | None, sockets: Channel) -> list[str]:
    """It runs even with nothing to listen on, since its message tells a failed setup from a failed plugin."""
    addresses = map(str, network.addresses if network else [])
    return [os.path.realpath(sys.executable), "-I", "-S", listen.__file__, sockets.number, *addresses, "--"]


async def _until_set_up(
    process: Process, channels: Channels, info: Channel, sockets: Channel
) -> list[socket.socket]:
    """Returns the sockets that listen inside. Raises StartFailed."""
    try:
        async with asyncio.timeout(SETUP_SECONDS):
            await channels.hand_over()
            group = json.loads(await info.read_all())["child-pid"]
            listeners = await sockets.receive_sockets()
    except TimeoutError:
        raise no_sandbox(
            f"it was not made within {SETUP_SECONDS:g} s; see if a granted folder hangs"
        ) from None
    except (OSError, ValueError):
        await asyncio.wait([process.exited], timeout=STOP_GRACE)
        said = " | ".join(process.output.tail()) or "bubblewrap ended"
        raise no_sandbox(f"{said}; check that the bridge's user can reach its files and grants") from None
    # Only now is it sure to lead a group.
    process.inner_group = group
    return listeners


def _environment(box: Box, given: Mapping[str, str]) -> dict[str, str]:
    environment = {**given, "HOME": str(box.home), "TMPDIR": "/tmp"}
    for name in ("TEMP", "TMP"):
        environment.pop(name, None)
    return environment


def _made_files(box: Box, network: Network | None) -> dict[str, str]:
    """Some programs look up their user, and take its home from there."""
    files = {
        "/etc/passwd": f"plugin:x:{os.getuid()}:{os.getgid()}::{box.home}:/bin/sh\n",
        "/etc/group": f"plugin:x:{os.getgid()}:\n",
    }
    if network:
        files["/etc/hosts"] = network.hosts_file
    return files
