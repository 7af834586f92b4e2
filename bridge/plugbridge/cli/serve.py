"""`plugbridge serve`."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from plugbridge.bridge import Bridge
from plugbridge.cli import BadUsage
from plugbridge.cli.lifecycle import check_toolset, load_for_calls, run
from plugbridge.config import Config, is_loopback
from plugbridge.config import load as load_config
from plugbridge.core.pipes import claim_stdio
from plugbridge.core.tuning import schedule_in_batches, settle_heap
from plugbridge.plugins.registry import Purpose
from plugbridge.reload.reloader import Reloader

if TYPE_CHECKING:
    from plugbridge.http_app import Console

# Connections that may wait to be accepted while the bridge is busy or still loading.
BACKLOG = 2048

# Serves the bridge until the event is set.
Transport = Callable[[Bridge, asyncio.Event], Coroutine[Any, Any, None]]


def serve(
    sources: Sequence[str],
    http: str | None,
    watch: bool,
    toolset: str | None,
    console: "Console",
    hangups: set[int],
    assignments: Sequence[str] = (),
) -> None:
    if toolset is not None and http is not None:
        raise click.UsageError("--toolset is for stdio. Over HTTP, each toolset is served at /mcp/NAME.")
    if console != "off" and http is None:
        raise click.UsageError("--console needs --http PORT. Or use `plugbridge dev`, which picks a port.")
    config = load_for_calls(sources, assignments, serving=True)
    load = partial(load_config, [str(file) for file in config.sources], assignments=assignments)
    check_toolset(config, toolset)
    if http is not None:
        schedule_in_batches()
        listener = _listen(http, config)
        transport = partial(_on_http, listener, console)
        run(_serve(config, load, "http", transport, watch, hangups, port=listener.getsockname()[1]))
    with claim_stdio() as (stdin, stdout):
        run(_serve(config, load, "stdio", partial(_on_stdio, stdin, stdout, toolset), watch, hangups))


async def _serve(
    config: Config,
    load: Callable[[], Config],
    purpose: Purpose,
    transport: Transport,
    watch: bool,
    hangups: set[int],
    port: int | None = None,
) -> int:
    reloader = Reloader(config, load, watch=watch)
    loop = asyncio.get_running_loop()
    told_to_stop, hurry, finish = loop.create_future(), loop.create_future(), asyncio.Event()

    def stop(number: int) -> None:
        if not told_to_stop.done():
            told_to_stop.set_result(None)
        elif number == signal.SIGINT and not hurry.done():  # Supervisors may send TERM twice; people, Ctrl-C.
            hurry.set_result(None)

    loop.add_signal_handler(signal.SIGHUP, reloader.request)
    if hangups:
        reloader.request()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop, number)

    async with Bridge(config, purpose=purpose, port=port) as bridge, asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(transport(bridge, finish))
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


# These import the MCP SDK late. It takes most of a second, which the plugins spend starting.
async def _on_http(
    listener: socket.socket, console: "Console", bridge: Bridge, finish: asyncio.Event
) -> None:
    from plugbridge.http_app import serve_http

    settle_heap()
    await serve_http(bridge, listener, console, finish)


async def _on_stdio(
    stdin: int, stdout: int, toolset: str | None, bridge: Bridge, finish: asyncio.Event
) -> None:
    from plugbridge.mcp_edge.transports.stdio import serve_stdio

    settle_heap()
    await serve_stdio(bridge, stdin, stdout, toolset, finish)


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
