"""`plugbridge serve`."""

import asyncio
import os
import signal
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from plugbridge.bridge import Bridge
from plugbridge.cli.lifecycle import BadUsage, check_toolset, load_for_calls, run
from plugbridge.config import Config, is_loopback
from plugbridge.config import load as load_config
from plugbridge.core.pipes import claim_stdio
from plugbridge.core.tuning import schedule_in_batches, settle_heap
from plugbridge.reload.reloader import Reloader

if TYPE_CHECKING:
    from plugbridge.http_app import Console

# Connections that may wait to be accepted while the bridge is busy or still loading.
BACKLOG = 2048


class _Stdio(NamedTuple):
    stdin: int
    stdout: int
    toolset: str | None


class _Http(NamedTuple):
    listener: socket.socket
    console: "Console"


Transport = _Http | _Stdio


def serve(
    sources: Sequence[str], http: str | None, watch: bool, toolset: str | None, console: "Console"
) -> None:
    config = load_for_calls(sources, serving=True)
    check_toolset(config, toolset)
    if http is not None:
        schedule_in_batches()
        run(_serve(config, _Http(_listen(http, config), console), watch))
    with claim_stdio() as (stdin, stdout):
        run(_serve(config, _Stdio(stdin, stdout, toolset), watch))


async def _serve(config: Config, transport: Transport, watch: bool) -> int:
    reloader = Reloader(config, lambda: load_config([str(file) for file in config.sources]), watch=watch)
    loop = asyncio.get_running_loop()
    told_to_stop, hurry, finish = loop.create_future(), loop.create_future(), asyncio.Event()

    def stop(number: int) -> None:
        if not told_to_stop.done():
            told_to_stop.set_result(None)
        elif number == signal.SIGINT and not hurry.done():  # Supervisors may send TERM twice; people, Ctrl-C.
            hurry.set_result(None)

    loop.add_signal_handler(signal.SIGHUP, reloader.request)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop, number)

    async with Bridge(config) as bridge, asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(_transport(bridge, transport, finish))
        reloading = tasks.create_task(reloader.run(bridge))
        await asyncio.wait([serving, told_to_stop], return_when=asyncio.FIRST_COMPLETED)
        reloading.cancel()
        draining = tasks.create_task(bridge.drain())
        await asyncio.wait([serving, draining, hurry], return_when=asyncio.FIRST_COMPLETED)
        draining.cancel()
        # While the transport is still up, so that calls which are cut off get their answers.
        await bridge.stop()
        finish.set()
    return 0


async def _transport(bridge: Bridge, transport: Transport, finish: asyncio.Event) -> None:
    # Importing the MCP SDK takes most of a second, which the plugins spend starting.
    if isinstance(transport, _Http):
        from plugbridge.http_app import serve_http

        serving = serve_http(bridge, *transport, finish)
    else:
        from plugbridge.mcp_edge.transports.stdio import serve_stdio

        serving = serve_stdio(bridge, *transport, finish)
    settle_heap()
    await serving


def _listen(address: str, config: Config) -> socket.socket:
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise BadUsage(f"--http takes [HOST:]PORT, such as 8000 or 127.0.0.1:8000, not {address!r}.")
    if config.auth is None and not is_loopback(host):
        raise BadUsage(
            f"--http {address}: with no [auth] table, the bridge serves only on loopback (127.0.0.1)."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, int(port)), family=family, backlog=BACKLOG)
    except OSError as error:
        raise BadUsage(
            f"--http {address}: {os.strerror(error.errno or 0)}. Choose another address."
        ) from None
