"""Measures the bridge against other ways to serve a tool, and against its targets. A wrong reply stops it."""

import argparse
import gc
import platform
import resource
from importlib.metadata import version

import psutil
import uvloop

from bench import (
    contenders,
    credentials,
    history,
    instances,
    mcp_servers,
    openapi,
    overhead,
    packages,
    sandbox,
    scale,
    speed,
    stalls,
    stored,
)
from bench.report import Report

PARTS = {
    part.__name__: part
    for part in (
        speed.calls,
        overhead.overhead,
        overhead.peak,
        mcp_servers.mcp,
        openapi.openapi,
        instances.instances,
        credentials.credentials,
        sandbox.sandbox,
        packages.packages,
        speed.start,
        scale.memory,
        scale.tools,
        scale.search,
        scale.payloads,
        scale.crowd,
        scale.features,
        stalls.stalls,
        stored.stored,
        history.history,
    )
}


async def main(options):
    libraries = ", ".join(f"{name} {version(name)}" for name in ("mcp", "grpcio"))
    print(
        f"{psutil.cpu_count()} cores, Python {platform.python_version()}, {libraries}, {contenders.FASTMCP}"
    )
    report = Report()
    for name in options.parts:
        await PARTS[name](report, options)
    report.close()


parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument(
    "--modes", nargs="+", choices=speed.MODES, default=list(speed.MODES), help="of the part `calls`"
)
parser.add_argument(
    "--sizes", nargs="+", choices=speed.SIZES, default=list(speed.SIZES), help="of the part `calls`"
)
parser.add_argument("--rounds", type=int, default=9, help="large payloads get a third as many")
parser.add_argument("--seconds", type=float, default=0.5, help="that each contender gets in a round")
parser.add_argument("--calls", type=int, default=200_000, help="over which memory must stay flat")
options = parser.parse_args()

# A thousand connections need more descriptors than many shells allow.
soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
if {"calls", "overhead", "start", "features", "sandbox"} & set(options.parts):
    contenders.build()
if {"mcp", "openapi"} & set(options.parts):
    contenders.install_fastmcp()
# The driver shares the machine, so its own pauses would show as the contenders'.
gc.freeze()
uvloop.run(main(options))
