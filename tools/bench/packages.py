"""The start of a fetched package, against that of the same sandboxed plugin from its folder. Linux only."""

import asyncio
import os
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from bench.contenders import SERVERS, Bridged, kit_plugin, serving
from bench.instances import SETTLING_SECONDS
from bench.load import in_rounds
from harness import MODERN
from harness.bridge import bearer, token
from harness.driver import HttpDriver
from harness.packages import package_entry, sha256_of, write_package
from plugbridge.packages import store

FOLDER, PACKAGE = "its folder", "a package"
USERS = [f"user{index}-secret" for index in range(5)]
ECHO = {
    "description": "Say it back.",
    "input_schema": {
        "type": "object",
        "properties": {"text": {"type": "string"}},
        "required": ["text"],
        "additionalProperties": False,
    },
}


class Started(NamedTuple):
    bridge_ms: float
    """From the bridge's launch to its first list."""
    instance_ms: float
    """From a user's first call to its answer."""


async def packages(report, options):
    shared = f'instance_per = "user"\n{"".join(map(token, USERS))}'
    with tempfile.TemporaryDirectory() as folder:
        env = {"XDG_STATE_HOME": f"{folder}/state", "XDG_CACHE_HOME": f"{folder}/cache"}
        pair = [
            Bridged(FOLDER, f"{kit_plugin()}sandbox = true\n{shared}", env, bearer(USERS[0])),
            Bridged(PACKAGE, _fetched_entry(Path(folder), env) + shared, env, bearer(USERS[0])),
        ]
        rounds = await in_rounds(pair, options.rounds, _start)
    report.table("A sandboxed Python plugin, from", "", FOLDER, PACKAGE)
    for what, read in (
        ("the bridge's start", lambda each: each.bridge_ms),
        ("an instance's start", lambda each: each.instance_ms),
    ):
        report.row(f"ms for {what}", *(rounds.median(name, read) for name in (FOLDER, PACKAGE)))
        added = rounds.compared(PACKAGE, FOLDER, lambda ours, plain, read=read: read(ours) - read(plain))
        report.target(f"What a package adds to {what}", [added], at_most=100, unit=" ms")


def _fetched_entry(folder, env):
    files = {"plugin.py": (SERVERS / "echo.py").read_text()}
    file = write_package(folder / "echo.zip", files, settings=None, catalog={"tools": {"echo": ECHO}})
    entry = package_entry("echo", file)
    with mock.patch.dict(os.environ, env):
        store.fetch(str(file), sha256_of(file))
    file.unlink()
    return entry


async def _start(contender):
    seconds = []
    async with serving(contender, "sse", MODERN) as bridge:
        assert contender.tool in bridge.first_list
        # The start that gave the list of tools must be over.
        await asyncio.sleep(SETTLING_SECONDS)
        for user in USERS:
            with closing(await HttpDriver(bridge.url, MODERN, bearer(user)).open()) as driver:
                began = time.perf_counter()
                (answer,) = await driver.call(contender.tool, {"text": user})
                seconds.append(time.perf_counter() - began)
            assert answer["result"]["content"][0]["text"] == user, answer
        assert any(each.name() == "bwrap" for each in bridge.processes())
        return Started(bridge.start_seconds * 1000, statistics.median(seconds) * 1000)
