"""The chaos run's tasks: one bridge's plugins take blows, and a second bridge on its store is killed."""

import asyncio
import time
from collections import Counter

from harness import LEGACY, MODERN, WAIT
from harness.bridge import Bridge, is_gone
from harness.chaos import EXPECTED_ERRORS, MEMORY_SLACK, TOOLS, Chaos
from harness.driver import HttpDriver
from harness.rpc import ERROR
from plugbridge.tasks.background import LEASE_SECONDS

CONFIG = """
[tasks]
wait = "30ms"
running_per_user = 1000

[plugins.work]
python = "unruly.py"
replicas = 2
timeout = "3s"
probe_interval = "300ms"
breaker.cooldown = "200ms"
""" + "".join(f"tools.{tool}.background = true\n" for tool in TOOLS)
EXTENSION = {
    "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}}
}
# Each client's era, and the `_meta` of its calls.
WAYS = [(LEGACY, {}), (MODERN, {}), (MODERN, EXTENSION)]
WORKERS = 24
CANCELLED_SHARE = 0.1
# One ends within the wait, one just about then, and the longest has to renew its lease.
SECONDS = (0, 0.02, 0.1, 0.3, 1.2)
POLL_INTERVAL = 0.2
WARM_UP_CALLS = 100
# The second bridge's clients have made this many calls when it is killed.
CALLS_BEFORE_KILL = 60


class TaskChaos(Chaos):
    def __init__(self, bridge, seed):
        super().__init__(bridge, seed)
        self.tasks = {}
        """By tag: the id of each call that became a task."""
        self.lost = []
        """When each task was seen to have lost its bridge."""

    async def load(self, bridge, is_enough):
        """Calls go to `bridge`, and their tasks are always followed on the one that survives."""

        async def work(era, meta):
            caller = await HttpDriver(bridge.url, era).open()
            follower = await HttpDriver(self.bridge.url, era).open()
            while not is_enough():
                await self.one_call(caller, follower, meta)
            caller.close()
            await follower.end()
            if bridge is self.bridge:
                await caller.end()

        await asyncio.gather(*(work(*WAYS[number % len(WAYS)]) for number in range(WORKERS)))

    async def one_call(self, caller, follower, meta):
        tag, tool = f"task-{len(self.calls)}", self.random.choice(TOOLS)
        self.calls[tag] = tool, "cut off"
        arguments = {"tag": tag, "seconds": self.random.choice(SECONDS)}
        cancel = self.random.random() < CANCELLED_SHARE
        try:
            call = caller.call(f"work__{tool}", arguments, {**meta, "plugbridge/correlationId": tag})
            result = await result_of(call)
        except (ConnectionError, asyncio.IncompleteReadError, ValueError):
            if caller.headers["Host"] == follower.headers["Host"]:
                raise
            return  # Its bridge was killed before it gave an id.
        id = task_id(result)
        if id:
            self.tasks[tag] = id
            if cancel:
                await self.cancel(follower, id, meta)
            result = await self.follow(follower, id, meta)
        if result is None:
            self.problems.append(f"{tag} stayed working")
            return
        self.calls[tag] = tool, ending_of(result)
        error = result.get("_meta", {}).get(ERROR)
        owner = error["correlation_id"] if error else result["structuredContent"]["tag"]
        expected = {"ok", *EXPECTED_ERRORS, *(["cancelled"] if cancel else [])}
        if owner != tag or ending_of(result) not in expected:
            self.problems.append(f"{tag} got {result}")
        if error and not error["may_have_run"]:
            self.never_ran.add(tag)
        if error and "bridge that ran this task" in error["error"]:
            self.lost.append(time.monotonic())
            if caller.headers["Host"] == follower.headers["Host"]:
                self.problems.append(f"{tag} was taken to be lost, though its bridge lives")

    async def cancel(self, client, id, meta):
        if meta:
            await result_of(client.request("tasks/cancel", {"taskId": id}, meta))
        else:
            await result_of(client.call("plugbridge__cancel_task", {"task_id": id}))

    async def follow(self, client, id, meta):
        """The tool's result, or None if the task does not end."""
        deadline = time.monotonic() + LEASE_SECONDS + WAIT
        while meta and time.monotonic() < deadline:
            task = await result_of(client.request("tasks/get", {"taskId": id}, meta))
            if task["status"] != "working":
                break
            await asyncio.sleep(POLL_INTERVAL)
        # The extension has no error object for a cancelled task, so every outcome is read with the tool.
        while time.monotonic() < deadline:
            result = await result_of(client.call("plugbridge__get_task", {"task_id": id}))
            if not task_id(result):
                return result
        return None

    async def kill_bridge(self, doomed):
        """In the middle of its load. Returns the time, the load that follows its tasks, and its plugins."""
        plugins, first = doomed.descendants(), len(self.calls)
        load = asyncio.create_task(self.load(doomed, lambda: doomed.process.poll() is not None))
        while len(self.calls) < first + CALLS_BEFORE_KILL and not load.done():
            await asyncio.sleep(0.01)
        doomed.process.kill()
        doomed.process.wait(WAIT)
        return time.monotonic(), load, plugins

    async def read_again(self):
        """An ending stands, whatever came after it."""
        client = HttpDriver(self.bridge.url, MODERN)
        for tag, id in self.tasks.items():
            result = await result_of(client.call("plugbridge__get_task", {"task_id": id, "wait_seconds": 0}))
            if task_id(result) or ending_of(result) != self.calls[tag][1]:
                self.problems.append(f"{tag} ended {self.calls[tag][1]}, and later gave {result}")
        client.close()


async def result_of(request):
    (answer,) = await asyncio.wait_for(request, WAIT)
    assert "result" in answer, answer
    return answer["result"]


def task_id(result):
    return result.get("taskId") or result.get("structuredContent", {}).get("task_id")


def ending_of(result):
    return result.get("_meta", {}).get(ERROR, {"code": "ok"})["code"]


async def disrupt(bridge, doomed, options):
    chaos = TaskChaos(bridge, options.seed)
    await chaos.load(bridge, lambda: len(chaos.calls) >= WARM_UP_CALLS)
    before, memory_before = await chaos.at_rest()
    warm_up = set(chaos.calls)

    doomed.line_with("is ready", count=2)
    began, calm = time.monotonic(), asyncio.Event()
    killed, orphans, plugins = await chaos.kill_bridge(doomed)
    striking = asyncio.create_task(chaos.strike(calm, chaos.kill, chaos.freeze, chaos.pause, chaos.reload))
    load = asyncio.create_task(chaos.load(bridge, striking.done))
    await asyncio.sleep(options.task_seconds)
    calm.set()
    await asyncio.gather(striking, load, orphans)
    seconds = time.monotonic() - began
    await chaos.read_again()
    after, memory_after = await chaos.at_rest(before)

    repeated = chaos.audit_journal()
    if after != before or memory_after > memory_before * MEMORY_SLACK:
        chaos.problems.append("the bridge did not return to its baseline")
    if not chaos.lost:
        chaos.problems.append("no task ended for the loss of its bridge")
    if not all(map(is_gone, plugins)):
        chaos.problems.append("a plugin outlived the bridge that was killed")
    for each in (bridge, doomed):
        chaos.problems += each.log.matching(lambda line: "Traceback" in line and not line.startswith("["))
    endings = Counter(ending for tag, (_, ending) in chaos.calls.items() if tag not in warm_up)
    tasks = len(chaos.tasks.keys() - warm_up)
    print(f"{endings.total():,} background calls in {seconds:.0f} s, {tasks:,} as tasks: {dict(endings)}")
    print(f"blows: {dict(chaos.blows)}; safe calls that ran twice: {repeated}")
    last = max(chaos.lost, default=killed) - killed
    print(f"a killed bridge's {len(chaos.lost)} running tasks had ended {last:.1f} s later")
    print(f"at rest before: {before}, {memory_before} MiB\nat rest after:  {after}, {memory_after} MiB")
    print(*chaos.problems[:20], f"{len(chaos.problems)} problems", sep="\n")
    return bool(chaos.problems)


def run(folder, options):
    """Bridges in one folder share its store, and their plugins its journal."""
    with Bridge(folder, CONFIG) as bridge:
        bridge.line_with("is ready", count=2)
        with Bridge(folder, CONFIG) as doomed:
            return asyncio.run(disrupt(bridge, doomed, options))
