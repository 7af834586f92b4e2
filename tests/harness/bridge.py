"""A real bridge process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

from harness import LEGACY, PLUGINS, WAIT
from harness.programs import Program, environment
from harness.rpc import HttpClient, StdioClient

COMMAND = [sys.executable, "-m", "plugbridge"]


def plugin(id, script=None, settings=""):
    """The configuration of one of the test plugins."""
    return f"[plugins.{id}]\npython = {json.dumps(str(PLUGINS / f'{script or id}.py'))}\n{settings}\n"


def plugbridge(*arguments, env=None, timeout=2 * WAIT, **options):
    """Runs a command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, env=environment(env), capture_output=True, text=True, timeout=timeout, **options
    )


def shell(command, folder, timeout=2 * WAIT):
    """The output of a line as a user would type it, with plugbridge on the PATH. It must succeed."""
    env = environment({"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"})
    done = subprocess.run(
        command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Bridge(Program):
    def __init__(self, folder, config, transport="http", env=None, flags=()):
        self.folder = folder
        self.config = folder / "plugbridge.toml"
        self.config.write_text(config)
        self.transport = transport
        self._clients = []
        command = [*COMMAND, "serve", str(self.config), *flags]
        if transport == "stdio":
            super().__init__(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        else:
            super().__init__(command if "--http" in flags else [*command, "--http", "0"], env)

    @property
    def url(self):
        return re.search(r"http://\S+", self.line_with("listening on"))[0]

    def client(self, era=LEGACY, headers=None, capabilities=None):
        """On stdio, only one."""
        if self.transport == "stdio":
            client = StdioClient(self.process, era, capabilities)
        else:
            client = HttpClient(self.url, era, capabilities, headers)
        self._clients.append(client)
        return client.open()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        for client in self._clients:
            client.close()
        return super().stop()


def is_gone(process):
    """A zombie counts, since a container may have nothing that reaps orphans."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
