"""A child process and its group, which cannot outlive the bridge."""

import asyncio
import json
import os
import signal
import subprocess
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from plugbridge.config.placeholders import fixed_parts
from plugbridge.config.unpacked import Unpacked
from plugbridge.core.secrets import hiding
from plugbridge.core.secrets.credentials import held
from plugbridge.plugins.runners.output import Output
from plugbridge.plugins.runners.withheld import Withheld

# From TERM to KILL: time to close a database and flush telemetry.
STOP_GRACE = 3.0
# What a shell adds to a signal's number, to give it as an exit code.
_SIGNALLED = 128

# This shell leads the process group, and blocks on a pipe that only the bridge holds. When the bridge ends,
# even by SIGKILL, the pipe closes. The shell then kills the group, or the one process whose id it was sent.
_WATCHER = (
    "trap '' TERM INT HUP; read pid && read _; kill -s TERM ${pid:-0}; "
    '[ -z "$1" ] || rm -rf "$1"; sleep 1; kill -s KILL ${pid:-0}'
)


class UsersPart(NamedTuple):
    """What an environment holds of one user's credentials."""

    variables: Mapping[str, str] = {}
    """Those that hold any, as the configuration has them."""
    credentials: Collection[str] = ()

    def operators_part(self, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for name, value in environment.items():
            for part in fixed_parts(self.variables[name]) if name in self.variables else [value]:
                yield name, part


NO_USERS_PART = UsersPart()


class Wrapper(NamedTuple):
    """A program that runs the command in a session of its own, and sets its environment and folder itself."""

    command: Sequence[str]
    descriptors: Collection[int]
    """Those that it inherits."""


class Process:
    def __init__(
        self,
        plugin: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path,
        *,
        folder: str = "",
        terminal: bool = False,
        pipes: bool = False,
        users_part: UsersPart = NO_USERS_PART,
        wrapper: Wrapper | None = None,
        package: Unpacked | None = None,
    ) -> None:
        """Launches at once, and raises OSError if it cannot. What it prints is logged under the plugin's id.

        `folder` is removed if the bridge is killed. With `terminal`, it reads the bridge's stdin and writes
        to its stderr. It then stays in the bridge's own group, since only that may read the terminal.
        With `pipes`, its stdin and stdout are the caller's to use, and only its stderr is logged.
        With `package`, the command is that package's, whose variables fill the gaps in `environment`.
        """
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self.inner_group: int | None = None
        """Under a wrapper, the command's own group. TERM goes there, or the wrapper would end at once."""
        self._terminated = False
        self._terminal = terminal
        self._is_wrapped = wrapper is not None
        with ExitStack() as cleanup:
            variables = list(users_part.operators_part(environment))
            if package:  # Its words are no secrets, or it could have any word removed from others' errors.
                environment = {**package.env, **environment}
            else:
                variables.append(("command", json.dumps(list(command))))
            cleanup.enter_context(hiding(variables))
            cleanup.enter_context(held(users_part.credentials))
            watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHER, "plugbridge-watcher", folder],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                process_group=0,
            )
            # The watcher is reaped last, so until then the group's id cannot pass to a stranger.
            cleanup.enter_context(watcher)
            self._group = watcher.pid
            cleanup.callback(_signal_group, self._group, signal.SIGKILL)

            reading, writing = os.pipe()
            self.output = Output(plugin, reading)
            cleanup.callback(self.output.close)
            # A package asks for settings. It must not get the bridge to recommend passing it a secret.
            self.withheld = Withheld(plugin, os.environ if package else environment)
            self.output.watchers.append(self.withheld.read)
            with os.fdopen(writing, "wb") as pipe:
                stdin, output = (None, 2) if terminal else (subprocess.DEVNULL, pipe.fileno())
                self._child = subprocess.Popen(
                    [*wrapper.command, *command] if wrapper else command,
                    bufsize=0,
                    stdin=subprocess.PIPE if pipes else stdin,
                    stdout=subprocess.PIPE if pipes else output,
                    stderr=output,
                    cwd="/" if wrapper else cwd,
                    env={} if wrapper else environment,
                    pass_fds=wrapper.descriptors if wrapper else (),
                    process_group=None if terminal else self._group,
                )
            self.stdin, self.stdout = self._child.stdin, self._child.stdout
            for each in filter(None, (self.stdin, self.stdout)):
                cleanup.callback(each.close)
            if terminal and watcher.stdin:
                watcher.stdin.write(b"%d\n" % self._child.pid)
            self._cleanup = cleanup.pop_all()
        self.pid = self._child.pid
        threading.Thread(target=self._wait, name=f"wait-{plugin}", daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal. A wrapper reports one as a shell does, so it cannot tell 137 from KILL."""
        code = self._child.returncode
        if self._is_wrapped and code and code - _SIGNALLED in signal.valid_signals():
            return _SIGNALLED - code
        return code

    @property
    def ending(self) -> str:
        """How the process ended, to follow the plugin's name in a sentence."""
        code = self.exit_code or 0
        return (
            f"exited with code {code}"
            if code >= 0
            else f"was killed by signal {-code} ({signal.strsignal(-code)})"
        )

    async def terminate(self) -> bool:
        """Asks the group to exit, and says whether the plugin did so in time."""
        if not self._terminated:
            self._terminated = True
            self._ask(signal.SIGTERM)
            self._ask(signal.SIGCONT)
            await asyncio.wait([self.exited], timeout=STOP_GRACE)
        return self.exited.done()

    async def stop(self) -> None:
        """Ends the whole group, grandchildren included."""
        try:
            await self.terminate()
        finally:
            self._child.kill()  # It may have left the group.
            self._cleanup.close()

    def _ask(self, number: signal.Signals) -> None:
        if self.inner_group and self._child.returncode is None:
            _signal_group(self.inner_group, number)
        elif self._terminal:
            self._child.send_signal(number)
        else:
            _signal_group(self._group, number)

    def _wait(self) -> None:
        self._child.wait()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self.exited.set_result, None)


def _signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
        os.killpg(group, number)
