"""A real bridge in the test's own process. Of the harness, only this module knows how a bridge is built.

It serves real HTTP on loopback. Each `python = ` plugin is served in this process too, and other kinds start
as usual. A test of a crash, a signal, stdio or a process's environment needs the `serve` fixture instead.

All these bridges share one event loop, on a thread. gRPC's asyncio API reports spurious errors when two loops
use it at once, so an async test must not run while one of them is open.
"""

import asyncio
import contextlib
import contextvars
import functools
import logging
import os
import socket
import subprocess
import threading
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest
import uvloop
from click.testing import CliRunner

from harness import WAIT, scripts
from harness.bridge import BridgeUnderTest
from harness.programs import Feed
from plugbridge.bridge import Bridge
from plugbridge.cli import main
from plugbridge.config import load
from plugbridge.core import secrets
from plugbridge.http_app import serve_http
from plugbridge.plugins import replica
from plugbridge.plugins.runners import Endpoint, StartFailed
from plugbridge.plugins.runners.local import LocalRunner
from plugbridge.plugins.runners.withheld import Withheld
from plugbridge.reload.reloader import Reloader
from plugbridge.telemetry import log


class _Run:
    """What belongs to one bridge or one command, although they share a process."""

    def __init__(self, level):
        self.level = level
        self.log = Feed()
        self.tasks = weakref.WeakSet()

    def context(self):
        context = contextvars.Context()
        context.run(_current.set, self)
        return context


_current = contextvars.ContextVar("run", default=None)


class InProcessBridge(BridgeUnderTest):
    def __init__(self, folder, config, watch=False):
        super().__init__(folder, config)
        self._run = _Run(logging.INFO)
        self.log = self._run.log
        self._watch = watch
        self._serving = None

    def __enter__(self):
        config = load(self.sources)
        self._reloader = Reloader(config, lambda: load(self.sources), watch=self._watch)
        self._stopping = asyncio.Event()
        _hooks.acquire()
        self._serving = self._run.context().run(
            asyncio.run_coroutine_threadsafe, self._serve(config), _shared_loop()
        )
        return self

    def __exit__(self, *exception):
        self.stop()

    def request_reload(self):
        _shared_loop().call_soon_threadsafe(self._reloader.request)

    def stop(self):
        serving, self._serving = self._serving, None
        if serving:
            self.close_clients()
            _shared_loop().call_soon_threadsafe(self._stopping.set)
            try:
                serving.result(WAIT)
            finally:
                _hooks.release()

    async def _serve(self, config):
        """The steps of `plugbridge serve`, less what would tune or signal the whole process."""
        finish = asyncio.Event()
        try:
            with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
                bridge = Bridge(config, port=listener.getsockname()[1])
                async with bridge, asyncio.TaskGroup() as tasks:
                    tasks.create_task(serve_http(bridge, listener, "off", finish))
                    reloading = tasks.create_task(self._reloader.run(bridge))
                    await self._stopping.wait()
                    reloading.cancel()
                    await bridge.drain()
                    await bridge.stop()
                    finish.set()
        except Exception:
            log.log.exception("the bridge failed")
            raise
        finally:
            for task in set(self._run.tasks) - {asyncio.current_task()}:
                task.cancel()
            _forget_secrets()


def _forget_secrets():
    """There is one filter for the whole process. What it hid for one test, it must not hide for the next."""
    secrets._ended.clear()
    with secrets.hiding(()):  # This makes it read its lists again.
        pass


def command(*arguments, env=None, cwd="."):
    """As `harness.bridge.plugbridge`, for a test that needs only what a command such as `list` reports."""
    run, arguments = _Run(logging.WARNING), list(map(str, arguments))
    _hooks.acquire()
    try:
        # A command may switch these loggers off, for what it takes to be the rest of its process.
        with (
            mock.patch.object(log.log, "disabled", False),
            mock.patch.object(log.output, "disabled", False),
            contextlib.chdir(cwd),
        ):
            done = run.context().run(
                CliRunner().invoke, main, arguments, env=env, catch_exceptions=False, prog_name="plugbridge"
            )
    finally:
        _hooks.release()
    logged = "".join(f"{line}\n" for line in run.log.items)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, logged + done.stderr)


class _Loop(uvloop.Loop):
    def run_in_executor(self, executor, function, *arguments):
        """Passes the context on, so that what the thread logs reaches its own bridge's log."""
        return super().run_in_executor(executor, contextvars.copy_context().run, function, *arguments)


@functools.cache
def _shared_loop():
    def make_task(loop, work, **options):
        task = asyncio.Task(work, loop=loop, **options)
        if run := _current.get():
            run.tasks.add(task)
        return task

    loop = _Loop()
    loop.set_task_factory(make_task)
    return loop


@contextlib.contextmanager
def _running_shared_loop():
    """Between bridges the loop stands still, or it would take gRPC's events from later async tests."""
    loop = _shared_loop()
    thread = threading.Thread(target=loop.run_forever, name="bridges", daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(WAIT)


class _ScriptRunner:
    """Serves a script in this process."""

    def __init__(self, plugin, config):
        self._plugin, self._config = plugin, config
        self._stack = contextlib.AsyncExitStack()
        self.process = SimpleNamespace(
            pid=None,
            exited=asyncio.Future(),
            output=SimpleNamespace(tail=list, mask=None),
            withheld=Withheld(plugin, os.environ),
        )

    async def start(self):
        def say(text):
            log.relay(self._plugin, secrets.redact(text).splitlines())

        env = dict(self._config.env)
        if settings := self._config.given_settings:
            env |= settings.environment
        serving = scripts.serving(self._config.script, env, say)
        try:
            self.endpoint = Endpoint(await self._stack.enter_async_context(serving))
        except SystemExit as error:
            raise StartFailed(f"exited with code {error.code} before it was ready") from None

    async def stop(self):
        await self._stack.aclose()


def _serve_scripts_here():
    def runner(plugin, config, users_part):
        if _current.get() and config.script:
            return _ScriptRunner(plugin, config)
        return LocalRunner(plugin, config, users_part)

    return mock.patch.object(replica, "LocalRunner", runner)


def _write_log(text):
    if run := _current.get():
        for line in text.removesuffix("\n").split("\n"):
            run.log.add(line)


class _LogHandler(logging.Handler):
    def emit(self, record):
        run = _current.get()
        # A command has its own loop, which races with the shared one for gRPC's events. The loser logs this.
        is_spurious = record.exc_info and record.exc_info[0] is BlockingIOError
        if run and record.levelno >= run.level and not is_spurious:
            _write_log(self.format(record))


class _Hooks:
    """The changes to the whole process. They last only while a bridge or a command runs in it."""

    def __init__(self):
        self._users = 0
        self._undo = contextlib.ExitStack()

    def acquire(self):
        self._users += 1
        if self._users > 1:
            return
        handler = _LogHandler()
        handler.setFormatter(log._Formatter("%(asctime)s %(levelname)s %(message)s", log._TIME_FORMAT))
        logging.root.addHandler(handler)
        self._undo.callback(logging.root.removeHandler, handler)
        self._undo.callback(log.log.setLevel, log.log.level)
        log.log.setLevel(logging.INFO)
        # Not mock.patch.dict, which restores the whole environment, and so what a test had set for itself.
        variables = self._undo.enter_context(pytest.MonkeyPatch.context())
        for name in ("no_proxy", "NO_PROXY"):
            variables.setenv(name, "127.0.0.1,localhost")
        for change in (
            mock.patch.object(log._stderr, "write", _write_log),
            mock.patch.object(log, "configure", lambda level: None),
            _serve_scripts_here(),
            _running_shared_loop(),
        ):
            self._undo.enter_context(change)

    def release(self):
        self._users -= 1
        if not self._users:
            self._undo.close()


_hooks = _Hooks()
