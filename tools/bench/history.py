"""What the history costs a call, and how long a query over a million records takes, in each store."""

import itertools
import json
import random
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from bench.contenders import Bridged, kit_plugin, serving
from bench.load import prose, race
from harness import MODERN
from harness.programs import Program, free_port, needs
from plugbridge.config.settings import HistoryConfig
from plugbridge.history.entries import encode
from plugbridge.history.writer import History
from plugbridge.state.history import Entry, Query
from plugbridge.state.sqlite.history import SqliteHistory
from plugbridge.state.valkey.history import ValkeyHistory
from plugbridge.state.valkey.server import Server

RECORDS = 1_000_000
BATCH = 300
# Few enough to fit in the queue.
QUEUED = 20_000
USERS, TENANTS, TOOLS = 1000, 10, 200
# The records are spread over the time that they are kept for by default.
SECONDS_APART = 2.5
# For each filter: not given, a value that many records have, and one that none has. Together, the common
# values also match nothing, since no user is in two tenants.
FILTERS = {
    "user": (None, "user-7@example.com", "nobody"),
    "tenant": (None, "tenant-3", "nowhere"),
    "tool": (None, "*__tool_1*", "*o*o*nothing*"),
    "failed": (False, True),
}


async def history(report, options):
    port = free_port()
    url = f"redis://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        command = [needs("valkey-server"), "--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
        with Program([*command, "--save", ""]) as valkey:
            valkey.line_with("Ready to accept connections")
            await _storing(report, Path(folder) / "queued", Server(url))
            await _writing(report, options, f'[state]\nurl = "{url}/1"\n')
            await _querying(report, Path(folder), Server(url))


async def _storing(report, folder, store):
    """CPU time alone, which other work on the machine disturbs much less than a rate."""
    report.table("CPU µs to queue, redact and store a record", "", "plain", "with 100 B of arguments")
    in_file = SqliteHistory(folder)
    for name, storage in (("SQLite", in_file), ("Valkey", ValkeyHistory(store))):
        costs = []
        for arguments in (None, json.dumps({"text": prose(100)})):
            entries = [
                replace(each, arguments=arguments) for each in itertools.islice(_entries(time.time()), QUEUED)
            ]
            encode(entries[:BATCH])  # Imports the detectors.
            history, started = History(storage), time.process_time()
            history.configure(HistoryConfig())
            for entry in entries:
                history.add(entry)
            await history.close()
            assert not history.lost
            costs.append((time.process_time() - started) / QUEUED * 1e6)
        report.row(name, *costs)
    await in_file.close()
    await store.redis.flushdb()
    await store.close()


async def _writing(report, options, shared):
    columns = "calls a second", "calls ÷ without", "the bridge's CPU for a call ÷ without"
    report.table("Writing the history: HTTP, 100 B, 32 in flight", "", *columns)
    speedups = []
    for store, state in (("SQLite", ""), ("Valkey", shared)):
        tables = {
            "without": "",
            store: "[history]\n",
            f"{store}, with arguments": "[history]\narguments = true\n",
        }
        async with AsyncExitStack() as stack:
            running = [
                await stack.enter_async_context(
                    serving(Bridged(name, kit_plugin() + state + table), "sse", MODERN)
                )
                for name, table in tables.items()
            ]
            rounds = await race(running, options, 32, 100)
        for name in list(tables)[1:]:
            speedups.append(rounds.speedup(name, "without"))
            cost = rounds.compared(name, "without", lambda on, off: on.front_cpu_ms / off.front_cpu_ms)
            report.row(name, rounds.median(name, lambda each: each.rate), speedups[-1], cost)
    report.target("Calls a second with the history ÷ without", speedups, at_least=0.9)


async def _querying(report, folder, store):
    storages = {"SQLite": SqliteHistory(folder), "Valkey": ValkeyHistory(store)}
    now = time.time()
    entries = _entries(now)
    while batch := encode(list(itertools.islice(entries, BATCH))):
        for storage in storages.values():
            await storage.write(batch, HistoryConfig().keep, HistoryConfig().size)
    sizes = {
        "SQLite": sum(file.stat().st_size for file in folder.glob("history.*")),
        "Valkey": (await store.redis.info("memory"))["used_memory"],
    }
    queries = [
        Query(**dict(zip(FILTERS, each, strict=True))) for each in itertools.product(*FILTERS.values())
    ]
    queries += [Query(id="none"), Query(before=now - RECORDS * SECONDS_APART * 0.99), Query(since=now - 3600)]

    columns = "MB", "median ms", "slowest ms", "most CPU ms in the asking process"
    report.table(f"{len(queries)} queries, each for the newest 100 of {RECORDS:,} records", "", *columns)
    await store.redis.config_set("slowlog-log-slower-than", 500)
    await store.redis.config_set("slowlog-max-len", 100_000)
    await store.redis.slowlog_reset()
    timings = {name: [] for name in storages}
    for query in queries:
        answers = []
        for name, storage in storages.items():
            started, cpu = time.perf_counter(), time.process_time()
            answers.append(await storage.query(query))
            timings[name].append((time.perf_counter() - started, time.process_time() - cpu))
        assert answers[0] == answers[1], query
    for name in storages:
        wall, cpu = map(sorted, zip(*timings[name], strict=True))
        report.row(name, sizes[name] / 1e6, wall[len(wall) // 2] * 1000, wall[-1] * 1000, cpu[-1] * 1000)
        report.target(f"The slowest query of the history in {name}", [wall[-1]], at_most=1, unit=" s")
    await storages["SQLite"].close()
    longest = max((each["duration"] for each in await store.redis.slowlog_get(100_000)), default=500)
    print(f"\nNo command of these queries took Valkey more than {longest / 1000:.1f} ms.")
    await store.close()


def _entries(now):
    chance = random.Random(0)
    for number in range(RECORDS):
        user, tool, failed = chance.randrange(USERS), chance.randrange(TOOLS), chance.random() < 0.05
        yield Entry(
            id=f"{number:016x}",
            time=now - (RECORDS - number) * SECONDS_APART,
            tenant=f"tenant-{user % TENANTS}",
            user=f"user-{user}@example.com",
            plugin="orders",
            kind="tool",
            name=f"orders__tool_{tool}",
            outcome="no_order" if failed else "ok",
            error="There is no order with that number." if failed else None,
            duration_ms=3.7,
            correlation_id=f"{chance.getrandbits(128):032x}",
            failed=failed,
        )
