"""Runs a plugin in a sandbox that has only what the operator granted, and what its other keys imply."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from plugbridge.config import Config
from plugbridge.config.plugins import DATA_DIR, LaunchedPlugin
from plugbridge.config.sandbox import SandboxConfig, destinations_of
from plugbridge.plugins.runners.implied import certificates, implied_hosts, own_paths
from plugbridge.plugins.runners.local import LocalRunner, socket_parent
from plugbridge.plugins.runners.process import Process, UsersPart
from plugbridge.plugins.runners.sandbox.box import Box, start_in
from plugbridge.plugins.runners.sandbox.guarded import guarded_files
from plugbridge.plugins.runners.sandbox.installers.request import Request
from plugbridge.plugins.runners.sandbox.installing import install, install_ahead
from plugbridge.plugins.runners.sandbox.machine import system_secrets
from plugbridge.plugins.runners.sandbox.missing_files import MissingFiles
from plugbridge.plugins.runners.sandbox.mounts import Guards, Mounts, no_sandbox
from plugbridge.plugins.runners.sandbox.routes import Refused, Routes
from plugbridge.plugins.runners.sandbox.runtime import (
    helper_files,
    operators_words,
    runtime_command,
    runtime_environment,
)
from plugbridge.plugins.runners.sandbox.runtime.looking import exists
from plugbridge.plugins.runners.sandbox.services import relay_services
from plugbridge.plugins.runners.sandbox.upstream import without_passwords
from plugbridge.plugins.runners.surroundings import Surroundings


class SandboxRunner(LocalRunner):
    def __init__(
        self, id: str, name: str, config: LaunchedPlugin, users_part: UsersPart, surroundings: Surroundings
    ) -> None:
        """`name` is what the log calls the instance."""
        super().__init__(name, config, users_part)
        self._id = id
        self._sandbox = config.confinement or SandboxConfig()
        self._surroundings = surroundings

    async def _request(self, environment: dict[str, str]) -> Request:
        environment = await asyncio.to_thread(runtime_environment, self._config, environment)
        users = self._users_part.variables
        return Request(self._id, self._config, environment, users, self._surroundings, self._cleanup)

    async def _install_ahead(self, environment: dict[str, str]) -> None:
        await install_ahead(await self._request(environment))

    async def _install(self, environment: dict[str, str]) -> tuple[Sequence[str], dict[str, str]]:
        self._installed = await install(await self._request(environment))
        return runtime_command(self._installed.command), self._installed.environment

    async def _spawn(self, command: Sequence[str], environment: dict[str, str], folder: str) -> Process:
        config, home = self._config, Path(environment[DATA_DIR])
        self._check_grants()
        planned_under = self._surroundings.config
        helpers = await asyncio.to_thread(helper_files, operators_words(config, command), environment)
        files = (await asyncio.to_thread(guarded_files, self._surroundings))._replace(
            read=[*self._installed.files, *helpers, *certificates(environment), *self._sandbox.read],
            write=self._sandbox.write,
            own_read=[*self._installed.own_files, *own_paths(config)],
            own_write=[home, Path(folder)] if folder else [home],
            scratch=[Path(socket_parent())],
        )
        routes = self._routes(environment)
        environment = environment | relay_services(config.services, folder, routes, self._cleanup)
        if self._sandbox.network is True:
            # No proxy of ours stands between to add the bridge's password, so only the operator gives it.
            addresses = without_passwords(environment, but=(*config.pass_env, *config.launch_env))
            self._surroundings.note_withheld(self._id, addresses)
            environment |= addresses
        on_planned = partial(self._on_planned, planned_under)
        box = Box(files, None if self._sandbox.network is True else routes, home, config.cwd, on_planned)
        if config.unpacked:
            box = box._replace(defaults=config.unpacked.env)
        process = await start_in(box, command, environment, partial(self._process, folder), self._cleanup)
        process.output.watchers.append(MissingFiles(self._id))
        return process

    def _check_grants(self) -> None:
        """They were there when the configuration was read."""
        for key, paths in (("read", self._sandbox.read), ("write", self._sandbox.write)):
            for path in paths:
                if not exists(path):
                    raise no_sandbox(
                        f"{path} no longer exists; make it again, or remove it from sandbox.{key}"
                    )

    def _on_planned(self, planned_under: Config, mounts: Mounts) -> None:
        around = self._surroundings
        if around.config is not planned_under and mounts.falls_short_of(Guards(guarded_files(around))):
            raise no_sandbox("the configuration changed as it started, so it will start again")
        around.mounts[mounts] = self._id
        self._cleanup.callback(around.mounts.pop, mounts, None)
        systems = {each.parent for each in system_secrets()}  # The operator can do nothing about these.
        around.note_limits(self._id, sorted(set(mounts.frozen) - systems), mounts.read_only)

    def _routes(self, environment: Mapping[str, str]) -> Routes:
        config, around = self._config, self._surroundings
        implied = implied_hosts(config, environment, around.gateway)
        return Routes(
            listed=[each for host in self._sandbox.hosts for each in destinations_of(host)],
            services=[
                each for host in implied if not host.startswith("unix:") for each in destinations_of(host)
            ],
            bridge_ports=around.listener_ports,
            bridge_hosts=around.own_hosts,
            gateway=around.gateway if config.llm else "",
            on_refused=self._on_refused,
        )

    def _on_refused(self, refusal: Refused) -> None:
        fix = ""
        if refusal.remedy:
            hosts = json.dumps([*self._sandbox.hosts, str(refusal.remedy)])
            fix = f"; to allow it, set sandbox.network = {hosts} under [plugins.{self._id}]"
        self._surroundings.note_refusal(self._id, str(refusal.destination), str(refusal), fix)
