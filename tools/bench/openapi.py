"""What it costs to serve a REST service: the start on a large document, and a call beside FastMCP's."""

import json
import statistics
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from bench.contenders import (
    BUILT,
    FASTMCP_ENV,
    MAX_WAIT,
    SERVERS,
    Bridged,
    Script,
    launched,
    listening,
    serving,
)
from bench.load import race
from bench.mcp_servers import rate_latency_cpu
from bench.overhead import high_water
from bench.rest_document import document, write_document
from bench.speed import MODES
from harness import MODERN
from harness.programs import free_port

BRIDGED, CONVERTER = "bridge", "FastMCP's from_openapi"
MEGABYTES = 3
GROWTH = 10


class Started(NamedTuple):
    tools: int
    seconds: float
    """From the bridge's launch to the last page of its first list."""
    resident_mb: float
    peak_mb: float
    """The sum of each process's own peak, which is no less than their joint one."""


class JsonEcho:
    """A contender whose echo answers with the service's JSON. The bridge puts that under `body`."""

    def __init__(self, running):
        self.name, self.cpu_seconds = running.name, running.cpu_seconds
        self._running = running

    async def echo(self, text):
        result = json.loads(await self._running.echo(text))
        return (result["body"] if self.name == BRIDGED else result)["text"]


async def openapi(report, options):
    """Linux only: it reads the processes' high-water marks."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        async with launched([sys.executable, SERVERS / "rest.py", str(port)]):
            await listening(port)
            await _starts(report, options, Path(folder), url)
            await _calls(report, options, Path(folder), url)


def _bridged(path, url):
    config = f'[plugins.echo]\nopenapi = {json.dumps(str(path))}\nbase_url = "{url}"\ninclude = ["*"]\n'
    return Bridged(BRIDGED, f'{config}start_timeout = "{MAX_WAIT}s"\n')


async def _starts(report, options, folder, url):
    report.table(
        "A generated OpenAPI document, in all processes", "", "tools", "s to be ready", "MB", "MB at most"
    )

    async def measure(megabytes, suffix, rounds, heavy=False):
        path = folder / f"{megabytes}.{suffix}"
        operations = write_document(path, megabytes * 1_000_000, heavy)
        results = [await _start(_bridged(path, url)) for _ in range(rounds)]
        assert all(each.tools == operations for each in results), f"not every operation of {path} is a tool"
        medians = Started(operations, *list(map(statistics.median, zip(*results, strict=True)))[1:])
        report.row(f"{megabytes} MB of {suffix.upper()}{', heavy requests' * heavy}", *medians)
        return medians

    small = [await measure(MEGABYTES, suffix, options.rounds) for suffix in ("json", "yaml")]
    few = max(options.rounds // 3, 1)
    heavy = await measure(MEGABYTES, "json", few, heavy=True)
    large = await measure(MEGABYTES * GROWTH, "json", few)
    for kind, starts in (("", small), (" with heavy requests", [heavy])):
        what = f"A document of {MEGABYTES} MB{kind}"
        report.target(f"{what}: ready in", [each.seconds for each in starts], at_most=5, unit=" s")
        report.target(f"{what}: memory", [each.peak_mb for each in starts], at_most=300, unit=" MB")
    ratios = [large.seconds / small[0].seconds, large.peak_mb / small[0].peak_mb]
    report.target(f"Time and memory for {GROWTH} times that ÷ for that", ratios, at_most=GROWTH)


async def _start(contender):
    async with serving(contender, "sse", MODERN) as running:
        peak = sum(high_water(Path(f"/proc/{each.pid}")) for each in running.processes())
        return Started(len(running.first_list), running.start_seconds, running.megabytes()[1], peak / 1e6)


async def _calls(report, options, folder, url):
    names = BRIDGED, CONVERTER
    report.table(
        "A REST service, 100 B: calls a second / p50 ms / CPU ms a call in all but the service",
        "",
        *names,
        "CPU ÷ FastMCP's",
        "p50 ÷ FastMCP's",
    )
    path = folder / "echo.json"
    path.write_text(json.dumps(document(resources=0)))
    converter = Script(CONVERTER, [BUILT / "bin/python", SERVERS / "converter.py", path, url], FASTMCP_ENV)
    costs, latencies = [], []
    for mode in ("stdio", "sse"):
        async with AsyncExitStack() as stack:
            running = [
                JsonEcho(await stack.enter_async_context(serving(each, mode, MODERN)))
                for each in (_bridged(path, url), converter)
            ]
            for in_flight in (1, 32):
                rounds = await race(running, options, in_flight, 100)
                costs.append(rounds.compared(*names, lambda ours, theirs: ours.cpu_ms / theirs.cpu_ms))
                latencies.append(rounds.compared(*names, lambda ours, theirs: ours.p50_ms / theirs.p50_ms))
                cells = [rate_latency_cpu(rounds[name]) for name in names]
                report.row(f"{MODES[mode]}, {in_flight} in flight", *cells, costs[-1], latencies[-1])
    report.target("CPU for a call through `openapi =` ÷ through FastMCP's converter", costs, at_most=1)
    report.target("Latency through `openapi =` ÷ through FastMCP's converter", latencies, at_most=1)
