"""What every command does first and last: read the configuration, run the loop, stop on a signal."""

import asyncio
import signal
from collections.abc import Coroutine, Sequence
from typing import Any, NoReturn

import click
import uvloop

from plugbridge import config
from plugbridge.cli import BadUsage
from plugbridge.core.errors import CallError
from plugbridge.state import check_state
from plugbridge_kit._common import otlp

# In effect no limit: a command that a person runs waits until each plugin's own start_timeout.
UNTIL_STARTED = 24 * 3600.0


def load(sources: Sequence[str], assignments: Sequence[str] = (), preferred: str = "") -> config.Config:
    loaded = config.load(sources, assignments=assignments, preferred=preferred)
    if not loaded.plugins:
        raise no_plugin_in(loaded)
    return loaded


def no_plugin_in(loaded: config.Config) -> config.ConfigError:
    return config.ConfigError(
        f'{loaded.sources[-1]}: no plugin is enabled; add [plugins.notes] with python = "notes.py"'
    )


def load_for_calls(
    sources: Sequence[str], assignments: Sequence[str] = (), preferred: str = "", *, serving: bool = False
) -> config.Config:
    """Also checks that spending and the history can be recorded, and that the store does not evict."""
    loaded = load(sources, assignments, preferred)
    asyncio.run(check_state(loaded, serving=serving))
    return loaded


def check_toolset(loaded: config.Config, name: str | None) -> None:
    if name is not None and name not in loaded.toolsets:
        known = ", ".join(loaded.toolsets) or "none"
        raise BadUsage(f"--toolset: there is no [toolsets.{name}]. The configuration has: {known}.")


def run(work: Coroutine[Any, Any, int]) -> NoReturn:
    """Exits with the code that `work` returns. INT and TERM cancel it, once, so that it can clean up."""
    otlp.configure("plugbridge")
    try:
        raise SystemExit(uvloop.run(_until_signal(work)))
    except CallError as error:
        raise click.ClickException(error.message) from None
    finally:
        otlp.shutdown()


async def _until_signal(work: Coroutine[Any, Any, int]) -> int:
    task = asyncio.create_task(work)
    received: list[int] = []

    def stop(number: int) -> None:
        if not received:
            task.cancel()
        received.append(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    await asyncio.wait([task])
    return 128 + received[0] if task.cancelled() else task.result()
