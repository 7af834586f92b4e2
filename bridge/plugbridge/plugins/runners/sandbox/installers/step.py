"""Runs one step of an installation in a sandbox, which has none of the plugin's secrets or grants."""

import asyncio
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from plugbridge.config.package_caches import bridge_in_cache
from plugbridge.config.sandbox import Destination, destinations_of
from plugbridge.plugins.runners import NOT_INSTALLED
from plugbridge.plugins.runners.install_steps import finish
from plugbridge.plugins.runners.local import socket_parent
from plugbridge.plugins.runners.process import Process, Wrapper
from plugbridge.plugins.runners.sandbox.box import Box, start_in
from plugbridge.plugins.runners.sandbox.installers.request import Request
from plugbridge.plugins.runners.sandbox.machine import system_secrets
from plugbridge.plugins.runners.sandbox.mounts import Files
from plugbridge.plugins.runners.sandbox.routes import Refused, Routes, authority_of

# Each step has an empty one of its own.
HOME = Path("/tmp")

CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO")
_LOCALE = re.compile(r"PATH|LANG|LC_ALL|LC_CTYPE|TZ")


class Step(NamedTuple):
    request: Request
    routes: Routes
    files: Files
    variables: Mapping[str, str] = {}
    cwd: Path = HOME

    async def run(self, name: str, command: Sequence[object], failure: str = NOT_INSTALLED) -> None:
        """`name` is what an error calls the program. Raises StartFailed."""
        async with AsyncExitStack() as cleanup:
            await finish(await self._start(command, cleanup, pipes=False), name, failure)

    async def output(self, name: str, command: Sequence[object]) -> bytes:
        """Only for a program that runs no stranger's code, since all that it prints is kept."""
        async with AsyncExitStack() as cleanup:
            process = await self._start(command, cleanup, pipes=True)
            assert process.stdout
            reading = asyncio.ensure_future(asyncio.to_thread(process.stdout.read))
            try:
                await asyncio.wait([reading])
            finally:
                reading.cancel()
            await finish(process, name, NOT_INSTALLED)
            return bytes(reading.result())

    async def _start(self, command: Sequence[object], cleanup: AsyncExitStack, *, pipes: bool) -> Process:
        request, around = self.request, self.request.surroundings
        certificates = request.variables(CERTIFICATES)
        files = self.files._replace(
            read=[*self.files.read, *filter(Path.is_absolute, map(Path, certificates.values()))],
            own_read=[*self.files.own_read, *bridge_in_cache()],
            hidden=[*around.hidden, *system_secrets(), *self.files.hidden],
            scratch=[Path(socket_parent()), *self.files.scratch],
            untrusted=around.writable,
        )

        def launch(words: Sequence[str], environment: Mapping[str, str], wrapper: Wrapper) -> Process:
            return Process(request.plugin, words, environment, self.cwd, pipes=pipes, wrapper=wrapper)

        environment = {**request.variables(_LOCALE), **certificates, **self.variables}
        box = Box(files=files, routes=self.routes, home=HOME, cwd=self.cwd)
        return await start_in(box, list(map(str, command)), environment, launch, cleanup)


def routes_to(
    request: Request, indexes: Collection[Destination], others: Iterable[Destination] = ()
) -> Routes:
    """`indexes` are those that the operator's settings name, so they may be on this machine."""
    plugin, granted = request.plugin, request.sandbox.install_network

    def on_refused(refusal: Refused) -> None:
        fix = ""
        if refusal.remedy:
            hosts = json.dumps([*granted, str(refusal.remedy)])
            fix = f"; to allow it, set sandbox.install_network = {hosts} under [plugins.{plugin}]"
        host = f"{refusal.destination} (while installing)"
        request.surroundings.note_refusal(plugin, host, f"while installing, {refusal}", fix)

    return Routes(
        listed=[*others, *(each for host in granted for each in destinations_of(host))],
        services=indexes,
        bridge_ports=request.surroundings.listener_ports,
        bridge_hosts=request.surroundings.own_hosts,
        on_refused=on_refused,
    )


def hosts_of(urls: Iterable[str]) -> list[Destination]:
    """What is not an http or https URL is left out. The installer says so itself, if that matters."""
    found: list[Destination] = []
    for text in urls:
        with suppress(ValueError):
            if "*" not in (host := authority_of(urlsplit(text))):
                found += destinations_of(host)
    return found
