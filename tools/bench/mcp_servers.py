"""What it costs to put an existing MCP server behind the bridge."""

import json
import statistics
import sys
from contextlib import AsyncExitStack

from bench.contenders import MCP_CONTENDERS, PROXY, SDK, SERVERS, Bridged, serving
from bench.load import Figures, race
from bench.report import number
from bench.speed import MODES
from harness import MODERN

BRIDGED = "bridge"
ADDED_SERVERS = 10


async def mcp(report, options):
    """The SDK's echo is called directly, and on stdio behind the bridge and behind FastMCP's proxy."""
    names = SDK, BRIDGED, PROXY
    report.table(
        "An MCP server, 100 B: calls a second / p50 ms / CPU ms a call in all processes",
        "",
        *names,
        "calls ÷ FastMCP's (least to most)",
    )
    config = launching("echo", "sdk.py")
    medians = []
    contenders = [Bridged(BRIDGED, config), *(each for each in MCP_CONTENDERS if each.name in names)]
    for mode in ("stdio", "sse"):
        async with AsyncExitStack() as stack:
            running = [await stack.enter_async_context(serving(each, mode, MODERN)) for each in contenders]
            for in_flight in (1, 32):
                rounds = await race(running, options, in_flight, 100)
                pairs = zip(rounds[BRIDGED], rounds[PROXY], strict=True)
                ratios = [ours.rate / theirs.rate for ours, theirs in pairs]
                medians.append(statistics.median(ratios))
                spread = (
                    f"{number(statistics.median(ratios))} ({number(min(ratios))} to {number(max(ratios))})"
                )
                cells = [rate_latency_cpu(rounds[name]) for name in names]
                report.row(f"{MODES[mode]}, {in_flight} in flight", *cells, spread)
            sizes = {each.name: each.megabytes()[1] for each in running}
            report.row(f"{MODES[mode]}, resident MB", *(sizes[name] for name in names), "")
    report.target("Calls through `mcp =` ÷ through FastMCP's proxy", medians, at_least=1)
    added = (await _overhead(1 + ADDED_SERVERS) - await _overhead(1)) / ADDED_SERVERS
    report.target("What a server on stdio adds, beside its own process", [added], at_most=3, unit=" MiB")


def launching(id, script):
    return f"[plugins.{id}]\nmcp = {json.dumps([sys.executable, str(SERVERS / script)])}\n"


async def _overhead(count):
    """The resident MiB of every process but the servers, once each has answered a list."""
    config = "".join(launching(f"s{n}", "bulky.py") for n in range(count))
    async with serving(Bridged(BRIDGED, config, tool=f"s{count - 1}__list"), "sse", MODERN) as running:
        others = [each for each in running.processes() if str(SERVERS / "bulky.py") not in each.cmdline()]
        assert len(running.processes()) - len(others) == count
        return sum(each.memory_info().rss for each in others) / 2**20


def rate_latency_cpu(results):
    medians = Figures(*map(statistics.median, zip(*results, strict=True)))
    return " / ".join(map(number, (medians.rate, medians.p50_ms, medians.cpu_ms)))
