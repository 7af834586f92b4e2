"""Runs a plugin as a plain child process, which only the bridge can reach."""

import functools
import os
import re
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

from plugbridge.config.plugins import DATA_DIR, LaunchedPlugin
from plugbridge.config.server_folder import is_private, make_private
from plugbridge.core.folder_lock import locked
from plugbridge.core.secrets import new_token
from plugbridge.plugins.runners import NOT_INSTALLED, Endpoint, StartFailed
from plugbridge.plugins.runners.environment import first_on_path, plugin_environment
from plugbridge.plugins.runners.process import NO_USERS_PART, Process, UsersPart, Wrapper
from plugbridge.plugins.settings.secrets import Mask

SOCKET_NAME = "plugin.sock"
_PREFIX = "plugbridge-sock-"
# A socket's path holds 104 bytes on macOS, and gRPC libraries read it as a URI, each in its own way.
_USABLE_PARENT = re.compile(r"[A-Za-z0-9_./-]{1,64}")
_FALLBACK_PARENT = "/tmp"
# A folder younger than this may be one that another bridge has made and not yet locked.
_STALE_AFTER = 60


class LocalRunner:
    process: Process
    endpoint: Endpoint

    def __init__(self, plugin: str, config: LaunchedPlugin, users_part: UsersPart = NO_USERS_PART) -> None:
        self._users_part = users_part
        self._plugin = plugin
        self._config = config
        self._cleanup = AsyncExitStack()

    async def install(self) -> None:
        try:
            await self._install_ahead(plugin_environment(self._config))
        except OSError as error:
            raise StartFailed(NOT_INSTALLED, f": {error}") from None
        finally:
            await self.stop()

    async def start(self) -> None:
        """Unless there are dependencies to install, it launches before it awaits anything."""
        config = self._config
        environment = plugin_environment(config)
        try:
            for folder in filter(is_private, {config.cwd, Path(environment.get(DATA_DIR, ""))}):
                make_private(folder)  # It may have been removed since it was chosen.
            command, environment = await self._install(environment)
            # Only now, so that no package's build sees them. An MCP server has them in its command and env.
            if (settings := config.given_settings) and not config.on_stdio:
                environment |= settings.environment
            await self._launch(command, environment)
        except OSError as error:
            await self.stop()
            reason = f"could not be launched: {error.filename or config.launch_command[0]}: {error.strerror}"
            raise StartFailed(reason) from None
        except ValueError:
            await self.stop()
            raise StartFailed("could not be launched: a variable cannot hold its owner's id") from None
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        await self._cleanup.aclose()

    async def _install_ahead(self, environment: dict[str, str]) -> None:
        await self._install(environment)

    async def _install(self, environment: dict[str, str]) -> tuple[Sequence[str], dict[str, str]]:
        """The command and its environment, once what it depends on is there."""
        command, script = self._config.launch_command, self._config.script
        users = self._users_part.variables  # No package's build may see a user's credential.
        for_uv = {name: value for name, value in environment.items() if name not in users}
        if (unpacked := self._config.unpacked) and unpacked.python and unpacked.python.are_stated():
            from plugbridge.plugins.runners.packaged.install import command_in, programs_for

            if programs := await programs_for(self._plugin, self._config, unpacked.python, for_uv):
                return command_in(programs, command), first_on_path(programs, environment)
            return command, environment
        if not (script and b"# /// script" in script.read_bytes()):
            return command, environment
        # Its libraries would delay the launch of every other script.
        from plugbridge.plugins.runners.dependencies import interpreter_for

        python = await interpreter_for(self._plugin, script, for_uv)
        if python != sys.executable:
            environment = first_on_path(Path(python).parent, environment)
        return (python, *command[1:]), environment

    async def _launch(self, command: Sequence[str], environment: dict[str, str]) -> None:
        config = self._config
        folder = address = secret = ""
        if not config.on_stdio:
            if config.transport == "unix":
                folder = self._cleanup.enter_context(socket_folder())
                address = f"unix:{folder}/{SOCKET_NAME}"
            else:
                address = f"127.0.0.1:{_free_port()}"
                secret = environment["PLUGBRIDGE_SECRET"] = new_token()
            environment["PLUGBRIDGE_ADDRESS"] = address
        self.process = await self._spawn(command, environment, folder)
        self.endpoint = Endpoint(address, secret)

    async def _spawn(self, command: Sequence[str], environment: dict[str, str], folder: str) -> Process:
        """`folder` is that of its socket, if it has one. `stop` ends the process."""
        process = self._process(folder, command, environment)
        self._cleanup.push_async_callback(process.stop)
        return process

    def _process(
        self,
        folder: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        wrapper: Wrapper | None = None,
    ) -> Process:
        config = self._config
        process = Process(
            self._plugin,
            command,
            environment,
            config.cwd,
            folder=folder,
            terminal=config.debug,
            pipes=config.on_stdio,
            users_part=self._users_part,
            wrapper=wrapper,
            package=config.unpacked,
        )
        if (settings := config.given_settings) and settings.environment:
            process.output.mask = Mask(settings)
        return process


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


@contextmanager
def socket_folder() -> Iterator[str]:
    """It is locked while in use. An unlocked one is left from a bridge that was killed with its watcher."""
    try:
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=socket_parent())
    except OSError:  # TMPDIR may have been removed since the bridge started.
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=_FALLBACK_PARENT)
    try:
        with locked(Path(folder), follow_link=False):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def socket_parent() -> str:
    """Where sockets' folders are made. The first call sweeps away stale ones."""
    parent = tempfile.gettempdir()
    parent = parent if _USABLE_PARENT.fullmatch(parent) else _FALLBACK_PARENT
    for folder in Path(parent).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            facts = folder.lstat()
            if facts.st_uid == os.getuid() and facts.st_mtime < time.time() - _STALE_AFTER:
                with locked(folder, follow_link=False):
                    for each in folder.glob("*.sock"):
                        each.unlink()
                    folder.rmdir()
    return parent
