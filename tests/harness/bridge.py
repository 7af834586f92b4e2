"""A real bridge process, and the pieces of its configuration."""

import asyncio
import functools
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import psutil

from harness import LEGACY, PLUGINS, WAIT
from harness.forking import COMMAND, popen
from harness.programs import Logging, Program, environment
from harness.rpc import HttpClient, StdioClient
from plugbridge.config import load
from plugbridge.state import open_state


def plugin(id, script=None, settings=""):
    """The configuration of one of the test plugins."""
    return f"[plugins.{id}]\npython = {json.dumps(str(PLUGINS / f'{script or id}.py'))}\n{settings}\n"


def token(secret, user=None, **fields):
    """The configuration of a static token, whose user is by default named like it."""
    fields = {
        "sha256": hashlib.sha256(secret.encode()).hexdigest(),
        "user": user or secret.split("-")[0],
        **fields,
    }
    return "\n[[auth.tokens]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def bearer(secret, **others):
    return {
        "Authorization": f"Bearer {secret}",
        **{key.replace("_", "-"): value for key, value in others.items()},
    }


def plugbridge(*arguments, env=None, timeout=2 * WAIT, input=None, **options):
    """Runs a command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    if input is not None:
        options["stdin"] = subprocess.PIPE
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with popen(command, environment(env), **options) as process:
        try:
            stdout, stderr = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def shell(command, folder, timeout=2 * WAIT, env=None, python=sys.executable):
    """The output of a line as a user types it, with `python`'s plugbridge on the PATH. It must succeed."""
    env = environment({"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}", **(env or {})})
    done = subprocess.run(
        command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class BridgeUnderTest(Logging):
    """What a test does with a bridge, wherever that runs."""

    transport = "http"

    def __init__(self, folder, config):
        self.folder = folder
        self.config = folder / "plugbridge.toml"
        self.config.write_text(config)
        # Calls that a test leaves running must not hold up its end. A later source can override this.
        (folder / "defaults.toml").write_text('shutdown_grace = "100ms"')
        self.sources = [str(folder / "defaults.toml"), str(self.config)]
        self._clients = []

    @functools.cached_property
    def url(self):
        return re.search(r"http://\S+", self.line_with("listening on"))[0]

    def client(self, era=LEGACY, headers=None, capabilities=None):
        client = HttpClient(self.url, era, capabilities, headers)
        self._clients.append(client)
        return client.open()

    def get(self, path, **headers):
        response = HttpClient(self.url, LEGACY).exchange("GET", path=path, headers=headers).getresponse()
        return response.status, response.read().decode()

    def post_cancel(self, correlation_id, headers):
        client = HttpClient(self.url, LEGACY, headers={**headers, "X-Llm-Cancel": correlation_id})
        return client.exchange("POST", b"", "/cancel").getresponse().status

    def status(self, id):
        return next(each for each in json.loads(self.get("/status")[1])["plugins"] if each["id"] == id)

    def spent(self, tenant, user=""):
        """Tokens and micros, from the store itself."""

        async def read():
            async with aclosing(open_state(load([str(self.config)]))) as state:
                return await state.ledger.spending(None)

        amounts = [amount for account, amount in asyncio.run(read()).items() if account[1:] == (tenant, user)]
        return sum(each.tokens for each in amounts), sum(each.micros for each in amounts)

    def reload(self, config=None):
        """Returns when the bridge has reloaded, or has refused to."""
        if config is not None:
            self.config.write_text(config)

        def is_verdict(line):
            return line.endswith("INFO reloaded") or "ERROR not reloaded" in line

        count = len(self.log.matching(is_verdict))
        self.request_reload()
        return self.log.wait(is_verdict, count + 1)

    def close_clients(self):
        for client in self._clients:
            client.close()


class Bridge(BridgeUnderTest, Program):
    """`plugbridge serve`, as a child process."""

    def __init__(self, folder, config, transport="http", env=None, flags=()):
        super().__init__(folder, config)
        self.transport = transport
        command = [*COMMAND, "serve", *self.sources, *flags]
        if transport == "stdio":
            Program.__init__(self, command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        else:
            Program.__init__(self, command if "--http" in flags else [*command, "--http", "0"], env)

    def client(self, era=LEGACY, headers=None, capabilities=None):
        """On stdio, only one."""
        if self.transport == "http":
            return super().client(era, headers, capabilities)
        client = StdioClient(self.process, era, capabilities)
        self._clients.append(client)
        return client.open()

    def request_reload(self):
        if self.transport == "http":
            self.line_with("listening on")  # SIGHUP ends a Python that is only just starting.
        self.process.send_signal(signal.SIGHUP)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        self.close_clients()
        return super().stop()


def is_gone(process):
    """A zombie counts, since a container may have nothing that reaps orphans."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
