"""The bridge's own process against the released one, and against a relay that does nothing else."""

import itertools
import json
import re
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from bench.contenders import GO_PLUGIN, SERVERS, Bridged, Script, go_plugin, kit_plugin, serving
from bench.load import prose, race
from bench.report import number
from bench.speed import MODES
from harness import ERAS
from harness.released import Released

NOW, RELEASED, RELAY = "this bridge", "the released bridge", "bare relay"
# The Python kit answers a simple tool with Invoke. The Go kit answers every tool with InvokeStream.
PLUGINS = {"Python": kit_plugin(), "Go": go_plugin()}
# Large enough to stand out from what the allocator keeps in hand.
LARGE = 4_000_000
PEAK_CALLS = {"4 MB in": (LARGE, 100), "4 MB out": (100, LARGE), "4 MB in and out": (LARGE, LARGE)}


async def overhead(report, options):
    columns = NOW, RELEASED, RELAY, "CPU ÷ released", "calls ÷ released"
    report.table("100 B, 32 in flight: calls a second / CPU ms a call in the first process", "", *columns)
    costs = []
    relay = Script(RELAY, [sys.executable, SERVERS / "relay.py", GO_PLUGIN])
    with tempfile.TemporaryDirectory() as folder:
        released = Released(folder).bridge_env
        for mode, era, language in itertools.product(("sse", "stdio"), ERAS, PLUGINS):
            contenders = [Bridged(NOW, PLUGINS[language]), Bridged(RELEASED, PLUGINS[language], released)]
            if (mode, language) == ("sse", "Go"):
                contenders.append(relay)
            async with AsyncExitStack() as stack:
                running = [await stack.enter_async_context(serving(each, mode, era)) for each in contenders]
                rounds = await race(running, options, 32, 100)
            cost = rounds.compared(NOW, RELEASED, lambda ours, old: ours.front_cpu_ms / old.front_cpu_ms)
            speedup = rounds.speedup(NOW, RELEASED)
            cells = [_cell(rounds, name) if name in rounds else "" for name in columns[:3]]
            report.row(f"{MODES[mode]}, {era}, {language}", *cells, cost, speedup)
            costs.append(cost)
    report.target("The bridge's CPU for a call ÷ the released one's", costs, at_most=1.05)


def _cell(rounds, name):
    rate = rounds.median(name, lambda each: each.rate)
    return f"{number(rate)} / {number(rounds.median(name, lambda each: each.front_cpu_ms))}"


async def peak(report, options):
    """Linux only: it reads the process's high-water mark. A call's size is the JSON that it moves."""
    report.table("The bridge's peak memory for one call, in MB", "", *ERAS)
    config = f"[plugins.echo]\npython = {json.dumps(str(SERVERS / 'sized.py'))}\n"
    figures = []
    for mode, (name, (sent, returned)) in itertools.product(("sse", "stdio"), PEAK_CALLS.items()):
        row = []
        for era in ERAS:
            async with serving(Bridged(NOW, config), mode, era) as running:
                for _ in range(20):
                    await running.echo("a", size=1)
                process = Path(f"/proc/{running.front.pid}")
                (process / "clear_refs").write_text("5")
                before = high_water(process)
                texts = [prose(sent), await running.echo(prose(sent), size=returned)]
                growth = high_water(process) - before
            assert len(texts[1]) == returned
            row.append(growth / 1e6)
            figures.append(growth / len(json.dumps(texts)))
        report.row(f"{MODES[mode]}, {name}", *row)
    report.target("A call's peak memory ÷ the size of its arguments and its result", figures, at_most=4)


def high_water(process):
    return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024
