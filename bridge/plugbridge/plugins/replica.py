"""One running copy of a plugin: its connection and, if the bridge launched it, its process."""

import asyncio
import os
import sys
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

from grpc import StatusCode
from msgspec import structs

from plugbridge.config import Limits, PluginConfig
from plugbridge.config.kinds.address import RemotePlugin
from plugbridge.config.kinds.command import CommandPlugin
from plugbridge.config.kinds.mcp import McpPlugin
from plugbridge.config.kinds.python import ScriptPlugin
from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.config.server_folder import is_private, make_private
from plugbridge.core import pauses
from plugbridge.core.call import Call
from plugbridge.core.concurrency import InFlight
from plugbridge.core.fair_table import User
from plugbridge.core.manifest import Manifest
from plugbridge.plugins.connections.grpc.cancellation import Cancelled
from plugbridge.plugins.connections.grpc.channel import open_channel
from plugbridge.plugins.connections.grpc.connection import Connection, DescribeFailed, Sign
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.runners.dependencies import InstallFailed, interpreter_for
from plugbridge.plugins.runners.environment import plugin_environment
from plugbridge.plugins.runners.launch import PluginProcess

# How often a starting plugin is tried. It adds half of this to the start, on average.
START_POLL = 0.01

_HINTS = {
    StatusCode.UNIMPLEMENTED: (
        "it is a gRPC server, but does not serve plugbridge.v1.PluginService; to serve its own methods as "
        'tools, write grpc = "host:port" and include = ["package.Service/*"] in place of address'
    ),
    StatusCode.UNAUTHENTICATED: "it wants a secret that the bridge does not have, or a token from [identity]",
}


class Incident:
    """One loss of a replica, shared by all the calls that it takes with it."""

    def __init__(self) -> None:
        self.users: set[User] = set()
        """Those who had work on the replica."""


def most_of(places: int) -> int:
    """Three quarters, which leaves at least one of two places for others."""
    return max(places * 3 // 4, 1)


class Replica:
    manifest: Manifest
    """What it last described; set by `start`."""

    @classmethod
    async def create(
        cls,
        plugin: str,
        config: PluginConfig,
        limits: Limits,
        address: str | None,
        authority: str = "",
        sign: Sign | None = None,
    ) -> Self:
        """Unless it has dependencies to install, its process is launched before anything is awaited."""
        process = await _launch(plugin, config) if isinstance(config, LaunchedPlugin) else None
        return cls(plugin, config, limits, process, address, authority, sign)

    def __init__(
        self,
        plugin: str,
        config: PluginConfig,
        limits: Limits,
        process: PluginProcess | None,
        address: str | None,
        authority: str,
        sign: Sign | None,
    ) -> None:
        self._config = config
        self.process = process
        self.address = self.process.address if self.process else str(address)
        tls = config.tls if isinstance(config, RemotePlugin) else None
        largest = max(limits.result_size, limits.stored_result if config.previews else 0)
        try:
            channel = open_channel(self.address, largest, authority, tls)
        except OSError as error:
            raise StartFailed(f"cannot use TLS: {error.filename}: {error.strerror}") from None
        self.connection = Connection(
            plugin, channel, self.process.secret if self.process else "", sign if address else None, limits
        )
        self.in_flight = InFlight()
        self._calls = {in_background: Counter[User]() for in_background in (True, False)}
        """Those in flight, by whether they are background calls and then by user."""
        self._probes_answered = 0
        self.last_turn = 0
        self.published: Manifest | None = None
        self.responsive = True
        """Whether it gets new calls. A failed probe or call clears this; a good probe sets it."""
        self.incident = Incident()
        self._probe_wanted = asyncio.Event()
        self._cut_off = asyncio.Future[None]()

    @property
    def capacity(self) -> int:
        return min(
            self._config.max_concurrency, self.manifest.max_concurrency or self._config.max_concurrency
        )

    @property
    def cancelled(self) -> Collection[Cancelled]:
        """The cancelled calls that it still runs. Each keeps its place, and counts in all that follows."""
        return self.connection.cancellations.running.values()

    @property
    def load(self) -> int:
        return self.in_flight.count + len(self.connection.cancellations.running)

    @property
    def in_background(self) -> int:
        return self._calls[True].total() + sum(each.in_background for each in self.cancelled)

    @property
    def users(self) -> set[User]:
        return {*self._calls[True], *self._calls[False], *(each.user for each in self.cancelled)}

    @property
    def has_room_for_background(self) -> bool:
        """The other places are kept for quick calls."""
        return self.in_background < most_of(self.capacity)

    @property
    def is_busy(self) -> bool:
        """Whether it has work that excuses its silence. Each call does until its deadline."""
        now = time.monotonic()
        return self.in_flight.count > 0 or any(each.deadline > now for each in self.cancelled)

    @property
    def signs_of_life(self) -> int:
        return self.connection.answers + self._probes_answered

    def held_by(self, user: User, *, in_background: bool) -> int:
        return self._calls[in_background][user] + self.cancelled_by(user, in_background=in_background)

    def cancelled_by(self, user: User, *, in_background: bool) -> int:
        return sum(each.user == user and each.in_background == in_background for each in self.cancelled)

    def take(self, call: Call) -> None:
        self.in_flight.up()
        self._calls[bool(call.target.background)][call.caller.tenant, call.caller.user] += 1

    def release(self, call: Call) -> None:
        self.in_flight.down()
        calls, user = self._calls[bool(call.target.background)], (call.caller.tenant, call.caller.user)
        calls[user] -= 1
        if not calls[user]:
            del calls[user]

    async def start(self) -> Manifest:
        """Waits for the first good Describe."""
        try:
            await (self._start(self.process) if self.process else self.describe(self._config.start_timeout))
        except DescribeFailed as error:
            hint = _HINTS.get(error.status)
            raise StartFailed(
                f"is not serving at {self.address}: {error}" + (f"; {hint}" if hint else ""), error.quoted
            ) from None
        return self.manifest

    async def describe(self, timeout: float) -> None:
        self.manifest = await self.connection.describe(timeout)
        self._probes_answered += 1

    def suspect(self) -> None:
        self.responsive = False
        self.probe_soon()

    def probe_soon(self) -> None:
        self._probe_wanted.set()

    async def until_probe(self, interval: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._probe_wanted.wait(), interval)
        self._probe_wanted.clear()

    async def retire(self) -> None:
        """Closes once its calls have ended, or it is cut off."""
        drained = asyncio.create_task(self.in_flight.drained())
        try:
            await asyncio.wait([drained, self._cut_off], return_when=asyncio.FIRST_COMPLETED)
        finally:
            drained.cancel()
            await self.close()

    def cut_off(self) -> None:
        if not self._cut_off.done():
            self._cut_off.set_result(None)

    def last_output(self) -> str:
        """The end of what it printed, to follow the report of a failure."""
        lines = self.process.output.tail() if self.process else []
        return f"; its last output: {' | '.join(lines)}" if lines else ""

    async def close(self) -> None:
        try:
            await self.connection.close()
        finally:
            if self.process:
                await self.process.stop()

    async def _start(self, process: PluginProcess) -> None:
        """The plugin gets its time again if the bridge was paused meanwhile."""
        while True:
            began = time.monotonic()
            try:
                return await self._await_first_describe(process)
            except StartFailed:
                if process.exited.done() or not pauses.since(began):
                    raise

    async def _await_first_describe(self, process: PluginProcess) -> None:
        problem = "it never listened at $PLUGBRIDGE_ADDRESS" + self._mcp_hint()
        try:
            async with asyncio.timeout(self._config.start_timeout):
                while not process.exited.done():
                    if process.is_listening():
                        problem = "it listens, but does not answer Describe"
                        try:
                            return await self.describe(self._config.start_timeout)
                        except DescribeFailed as error:
                            if error.status not in (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED):
                                raise
                    await asyncio.wait([process.exited], timeout=START_POLL)
        except TimeoutError:
            raise StartFailed(
                f"was not ready within {self._config.start_timeout:g} s (start_timeout): {problem}"
            ) from None
        hint = self._python_hint(process)
        # Most SDKs end a server with code 0 when its stdin ends, but some count that as an error.
        if process.succeeded or _is_named_for_mcp(self._config):
            hint += self._mcp_hint()
        raise StartFailed(f"{process.ending} before it was ready{hint}")

    def _mcp_hint(self) -> str:
        """An MCP server finds its stdin empty, so it exits or idles without a word.

        Only a request on stdin could tell it from a broken plugin, and plugins are promised the null device.
        """
        if isinstance(self._config, McpPlugin):
            return self._config.start_hint(None)
        if isinstance(self._config, CommandPlugin):
            return "; if it is an MCP server on stdio, write mcp = [...] in place of command"
        if isinstance(self._config, ScriptPlugin):
            return '; if it is an MCP server on stdio, write mcp = ["python", "FILE"] in place of python'
        return ""

    def _python_hint(self, process: PluginProcess) -> str:
        if not isinstance(self._config, ScriptPlugin):
            return ""
        if process.succeeded:
            return "; it may lack a call of plugin.run()"
        for file in sorted(self._config.python.parent.glob("*.py")):
            if file.stem in sys.stdlib_module_names:
                return f"; {file} hides Python's own {file.stem} module, so rename that file"
        return ""


def _is_named_for_mcp(config: PluginConfig) -> bool:
    if not isinstance(config, CommandPlugin):
        return isinstance(config, McpPlugin)
    return any("mcp" in Path(word).name.lower() for word in config.command)


async def _launch(plugin: str, config: LaunchedPlugin) -> PluginProcess:
    command = config.launch_command
    try:
        if is_private(config.cwd):
            make_private(config.cwd)  # It may have been removed since the configuration was read.
        if isinstance(config, ScriptPlugin):
            python = await interpreter_for(plugin, config)
            command = python, *command[1:]
            if python != sys.executable:
                # The script can then run the programs that its dependencies bring.
                path = [str(Path(python).parent), plugin_environment(config).get("PATH") or os.defpath]
                config = structs.replace(config, env=config.env | {"PATH": os.pathsep.join(path)})
        return PluginProcess(plugin, config, command)
    except InstallFailed as failure:
        raise StartFailed(failure.reason, failure.quoted) from None
    except OSError as error:
        raise StartFailed(
            f"could not be launched: {error.filename or command[0]}: {error.strerror}"
        ) from None
