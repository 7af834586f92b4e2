"""What is measured: how each contender is built, started and called."""

import asyncio
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import psutil

from harness import ROOT
from harness.bridge import COMMAND, shell
from harness.driver import MAX_LINE, HttpDriver, StdioDriver, encode
from harness.programs import environment, free_port
from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub

SERVERS = Path(__file__).with_name("servers")
# What is slow to build is kept here between runs.
BUILT = ROOT / ".tools/bench"
GO_PLUGIN = BUILT / "go/plugin"
FASTMCP = "fastmcp==4.2.10"
FASTMCP_ENV = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
# For a start, a stop, or a round whose calls have stalled.
MAX_WAIT = 120

KIT, GO, PROXY, SDK, FLOOR = "bridge + kit", "bridge + Go", "FastMCP proxy", "SDK in process", "bare gRPC"


def install_fastmcp():
    """It gets an environment of its own."""
    stamp = BUILT / FASTMCP
    if not stamp.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", BUILT], check=True)
        subprocess.run([BUILT / "bin/pip", "install", "--quiet", FASTMCP, "uvloop", "httptools"], check=True)
        stamp.touch()


def build():
    """The Go echo gets a project on the kit."""
    install_fastmcp()
    shutil.rmtree(BUILT / "go", ignore_errors=True)
    shell("plugbridge new go --lang go", BUILT)
    shutil.copy(SERVERS / "echo.go", BUILT / "go/main.go")
    shell("go build -o plugin .", BUILT / "go", timeout=600)


def kit_plugin(id="echo", **env):
    """`env` is what servers/echo.py reads."""
    variables = ", ".join(f'{name} = "{value}"' for name, value in env.items())
    return f"[plugins.{id}]\npython = {json.dumps(str(SERVERS / 'echo.py'))}\nenv = {{ {variables} }}\n"


def go_plugin():
    return f"[plugins.echo]\ncommand = [{json.dumps(str(GO_PLUGIN))}]\n"


@dataclass
class Bridged:
    name: str
    config: str
    env: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    tool: str = "echo__echo"

    def command(self, folder, port, mode):
        config = folder / "plugbridge.toml"
        config.write_text(self.config + ("\n[http]\njson_response = true" if mode == "json" else ""))
        return [*COMMAND, "serve", config, *(["--http", str(port)] if port else [])]


@dataclass
class Script:
    name: str
    program: list
    env: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    tool: str = "echo"

    def command(self, folder, port, mode):
        return [*self.program, *([str(port), mode] if port else [])]


MCP_CONTENDERS = [
    Bridged(KIT, kit_plugin()),
    Bridged(GO, go_plugin()),
    Script(PROXY, [BUILT / "bin/python", SERVERS / "proxy.py"], FASTMCP_ENV),
    Script(SDK, [sys.executable, SERVERS / "sdk.py"]),
]


class Running:
    """A process and those that it has started."""

    def __init__(self, name, process):
        self.name = name
        self.front = psutil.Process(process.pid)

    def processes(self):
        return [self.front, *self.front.children(recursive=True)]

    def cpu_seconds(self):
        """In the process that the client talks to, and in all."""
        times = [sum(each.cpu_times()[:2]) for each in self.processes()]
        return times[0], sum(times)

    def megabytes(self):
        """Resident, in the process that the client talks to and in all."""
        sizes = [each.memory_info().rss / 1e6 for each in self.processes()]
        return sizes[0], sum(sizes)


class RunningMcp(Running):
    def __init__(self, contender, process, driver):
        super().__init__(contender.name, process)
        self.driver = driver
        self._tool = contender.tool

    async def echo(self, text, tool=None, **others):
        (answer,) = await self.driver.call(tool or self._tool, {"text": text, **others})
        assert "result" in answer and not answer["result"].get("isError"), str(answer)[:500]
        (block,) = answer["result"]["content"]
        return block["text"]

    async def tools(self):
        names, params = [], {}
        while True:
            (answer,) = await self.driver.request("tools/list", params)
            names += [tool["name"] for tool in answer["result"]["tools"]]
            if not (cursor := answer["result"].get("nextCursor")):
                return names
            params = {"cursor": cursor}

    async def first_tools(self):
        """A bridge waits only so long for a plugin that is starting, and then lists what it has."""
        while self._tool not in (names := await self.tools()):
            await asyncio.sleep(0.05)
        return names


class RunningGrpc(Running):
    def __init__(self, process, channel):
        super().__init__(FLOOR, process)
        self._stub = PluginServiceStub(channel)

    async def echo(self, text):
        request = pb.InvokeRequest(tool=pb.ToolCall(name="echo", arguments_json=encode({"text": text})))
        return (await self._stub.Invoke(request, wait_for_ready=True)).result.content[0].text


@contextlib.asynccontextmanager
async def launched(command, env=None):
    """Its log goes to a file, as a service's would, and the end of it is shown if anything fails."""
    with tempfile.TemporaryFile() as log:
        pipe = subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, env=environment(env), stdin=pipe, stdout=pipe, stderr=log, limit=MAX_LINE
        )
        try:
            yield process
        except Exception:
            log.seek(max(log.seek(0, 2) - 2000, 0))
            print(log.read().decode(errors="replace"), file=sys.stderr)
            raise
        finally:
            process.stdin.close()
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            await asyncio.wait_for(process.wait(), MAX_WAIT)


@contextlib.asynccontextmanager
async def serving(contender, mode, era):
    """`mode` is "stdio", or for HTTP "sse" or "json". On entry it has answered its first list."""
    port = None if mode == "stdio" else free_port()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        async with launched(contender.command(Path(folder), port, mode), contender.env) as process:
            url = f"http://127.0.0.1:{port}/mcp"
            driver = HttpDriver(url, era, contender.headers) if port else StdioDriver(process, era)
            try:
                async with asyncio.timeout(MAX_WAIT):
                    if port:
                        await listening(port)
                    running = RunningMcp(contender, process, await driver.open())
                    running.url = url
                    running.first_list = await running.first_tools()
                running.start_seconds = time.perf_counter() - started
                yield running
            finally:
                driver.close()


@contextlib.asynccontextmanager
async def serving_floor():
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/floor"
        async with (
            launched([sys.executable, SERVERS / "floor.py", address]) as process,
            grpc.aio.insecure_channel(address) as channel,
        ):
            yield RunningGrpc(process, channel)


async def listening(port):
    while True:
        with contextlib.suppress(ConnectionError):
            return (await asyncio.open_connection("127.0.0.1", port))[1].close()
        await asyncio.sleep(0.005)
