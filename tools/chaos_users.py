"""The chaos run's two users, on two bridges that share a Valkey.

Ada's work goes through a jump of the clock and two restarts of the store. Then she stops reading, and her
token is revoked. Bob calls the same plugin throughout, and must notice nothing but the store's outages.
"""

import asyncio
import math
import operator
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from chaos_tasks import ending_of, result_of, task_id
from harness import ERAS, MODERN, WAIT
from harness.bridge import Bridge, bearer, plugin, token
from harness.chaos import Chaos
from harness.clock import Clock
from harness.driver import HttpDriver
from harness.rpc import ERROR, HttpClient
from harness.valkey import Valkey
from plugbridge.state.valkey.server import TIMEOUT as STORE_TIMEOUT

PRICED_TOOLS = ("quick", "pay", "job")
PRICE_MICROS = 1000
SETTINGS = """
cwd = "."
max_concurrency = 16
tools.pay.approve = "admin"
tools.stream.timeout = "6s"
""" + "".join(f"tools.{tool}.cost = {PRICE_MICROS / 1e6}\n" for tool in PRICED_TOOLS)
# One user's share of those 16 places, for background calls.
SHARE = 9
CONFIG = f"""
[tasks]
wait = "50ms"
running_per_user = 100

[http]
in_flight_size = "2MB"

[budget]
per_user = {{ cost = 1000 }}

{plugin("witness", settings=SETTINGS)}
{token("root", scopes=["mcp", "plugbridge:admin"])}
{token("bob", tenant="acme")}
"""
ADA = token("ada", tenant="acme")
TYPO = "\n[limits]\nqueue_cals = 1\n"
NIGHT = 8 * 3600
QUEUED_CALLS = 6
# More than the faults that open a breaker, and each larger than the kernel's buffers.
UNREAD_CALLS, UNREAD_MEGABYTES = 6, 7
# Each report of progress raises a task's revision, so a snapshot's falls this far behind.
REPORTS_AFTER_SNAPSHOT = 3
BOBS_CALLS_AFTER_BLOW = 30
POLL_INTERVAL = 0.05


class UserChaos(Chaos):
    def __init__(self, bridges, valkey, clock, seed):
        super().__init__(bridges[0], seed)
        self.bridges, self.valkey, self.clock = bridges, valkey, clock
        self.ada = [HttpDriver(each.url, MODERN, bearer("ada")) for each in bridges]
        self.ids = {}
        """By tag: the id of each of Ada's tasks."""
        self.forgotten = set()
        """The calls whose charges a restart took from the store."""
        self.expired = set()
        """The tasks that had ended when the clock jumped past `tasks.keep`."""
        self.down_until = -math.inf
        """When the store's last outage ended."""

    def new_tag(self, user, tool):
        tag = f"{user}-{len(self.calls):05}"
        self.calls[tag] = tool, "unanswered"
        return tag

    def noted(self, file):
        return (self.bridge.folder / file).read_text().split()

    def answered(self):
        return {tag for tag, (_, ending) in self.calls.items() if ending != "unanswered"}

    def check(self, holds, problem):
        if not holds:
            self.problems.append(problem)

    async def until(self, test, problem):
        deadline = time.monotonic() + WAIT
        while not test() and time.monotonic() < deadline:
            await asyncio.sleep(POLL_INTERVAL)
        self.check(test(), problem)

    async def call(self, client, tag, **arguments):
        tool, meta = f"witness__{self.calls[tag][0]}", {"plugbridge/correlationId": tag}
        return await result_of(client.call(tool, {"tag": tag, **arguments}, meta))

    def record(self, tag, result, *expected):
        ending = ending_of(result)
        self.calls[tag] = self.calls[tag][0], ending
        if error := result.get("_meta", {}).get(ERROR):
            is_own = error["correlation_id"] == tag or tag in self.expired
            if not error["may_have_run"]:
                self.never_ran.add(tag)
        else:
            is_own = [block["text"] for block in result["content"]] == [tag]
        self.check(is_own and ending in expected, f"{tag} should end {' or '.join(expected)}, not {result}")

    async def despite_outage(self, request):
        """The first result of `request()` that is not the store's outage."""
        async with asyncio.timeout(WAIT):
            while True:
                began, result = time.monotonic(), await request()
                if not is_outage(result):
                    return result
                self.check(self.was_down_since(began), f"the store was up, and a call got {result}")
                await asyncio.sleep(POLL_INTERVAL)

    def was_down_since(self, moment):
        # A request that was sent to the old server may mark the store as down until it times out.
        return moment < self.down_until + STORE_TIMEOUT

    async def follow(self, client, tag, id):
        """The task's ending, which may itself be the store's outage."""
        async with asyncio.timeout(2 * WAIT):
            while True:
                began = time.monotonic()
                result = await result_of(
                    client.call("plugbridge__get_task", {"task_id": id, "wait_seconds": 1})
                )
                if is_outage(result) and result["_meta"][ERROR]["correlation_id"] != tag:
                    self.check(self.was_down_since(began), f"the store was up, and {tag} gave {result}")
                    await asyncio.sleep(POLL_INTERVAL)
                elif not task_id(result):
                    return result

    # Bob

    async def bob(self, era, near, far, calm):
        """He calls one bridge, and follows his tasks on the other."""
        caller, follower = [await HttpDriver(each.url, era, bearer("bob")).open() for each in (near, far)]
        with closing(caller), closing(follower):
            while not calm.is_set():
                tool = self.random.choice(("quick", "quick", "stream", "stream", "job"))
                tag, began = self.new_tag("bob", tool), time.monotonic()
                arguments = {"seconds": self.random.choice((0, 0.2, 0.6))} if tool == "job" else {}
                result = await self.call(caller, tag, **arguments)
                if id := task_id(result):
                    result = await self.follow(follower, tag, id)
                expected = ["ok"]
                if is_outage(result) and self.was_down_since(began):
                    expected.append("unavailable")
                if tag in self.expired:
                    expected.append("not_found")
                self.record(tag, result, *expected)
                await asyncio.sleep(POLL_INTERVAL)

    async def let_bob_call(self):
        enough = len(self.calls) + BOBS_CALLS_AFTER_BLOW
        await self.until(lambda: len(self.calls) >= enough, "bob's calls have stalled")

    # Ada

    async def submit(self, client, gate):
        tag = self.new_tag("ada", "job")
        result = await self.despite_outage(lambda: self.call(client, tag, gate=gate))
        assert task_id(result), f"{tag} did not become a task: {result}"
        self.ids[tag] = task_id(result)
        return tag

    async def start(self, gate, clients=None):
        """A task on each bridge, which runs until `gate` is opened."""
        tags = [await self.submit(client, gate) for client in clients or self.ada]
        await self.until(lambda: set(tags) <= set(self.noted("journal")), f"{tags} did not all start")
        return tags

    def open_gate(self, gate):
        (self.bridge.folder / gate).touch()

    async def expect(self, tags, ending):
        for tag in tags:
            for client in self.ada:
                self.record(tag, await self.follow(client, tag, self.ids[tag]), ending)

    async def cancel(self, tags, client):
        for tag in tags:
            arguments = {"task_id": self.ids[tag]}
            await self.despite_outage(
                lambda arguments=arguments: result_of(client.call("plugbridge__cancel_task", arguments))
            )
        await self.until(lambda: set(tags) <= set(self.noted("stopped")), f"a cancel did not stop {tags}")

    async def await_reports(self, tag):
        seen, arguments = [], {"task_id": self.ids[tag], "wait_seconds": 0}
        async with asyncio.timeout(WAIT):
            while len(seen) <= REPORTS_AFTER_SNAPSHOT:
                result = await result_of(self.ada[0].call("plugbridge__get_task", arguments))
                if (progress := result.get("structuredContent", {}).get("progress")) not in seen:
                    seen.append(progress)
                await asyncio.sleep(4 * POLL_INTERVAL)

    async def get_approval(self):
        tag = self.new_tag("ada", "pay")
        asked = await self.despite_outage(lambda: self.call(self.ada[0], tag))
        path = f"/admin/approvals/{asked['_meta'][ERROR]['details']['approval_id']}/grant"
        root = HttpClient(self.bridges[1].url, MODERN, headers=bearer("root"))
        with closing(root.exchange("POST", b"", path)) as connection:
            status = (await asyncio.to_thread(connection.getresponse)).status
        assert status == 200, f"a grant got the status {status}"
        return tag

    async def spend_approval(self, tag, runs):
        """Both bridges get the approved call at once."""
        results = await asyncio.gather(
            *(self.despite_outage(lambda client=client: self.call(client, tag)) for client in self.ada)
        )
        endings = Counter(map(ending_of, results))
        expected = Counter(ok=runs, approval_required=len(results) - runs)
        self.check(endings == expected, f"the approval of {tag} had {runs} uses left, and gave {endings}")
        self.calls[tag] = "pay", "ok"

    async def outlast(self, name, forget):
        """Tasks end before `forget` and after it, and have started before a snapshot and after it."""
        early, late, never = f"before-{name}", f"after-{name}", "never"
        finished, running = await self.start(early), await self.start(late)
        cancelled, to_cancel = await self.start(never), await self.start(never)
        approved = await self.get_approval()
        await asyncio.to_thread(self.valkey.snapshot)
        in_snapshot = set(self.calls) - {approved}

        await self.spend_approval(approved, runs=1)
        self.open_gate(early)
        await self.cancel(cancelled, self.ada[1])
        await self.expect(finished, "ok")
        await self.expect(cancelled, "cancelled")
        running += await self.start(late)
        await self.await_reports(to_cancel[0])

        await forget(in_snapshot)
        await self.cancel(to_cancel, self.ada[1])
        await self.spend_approval(approved, runs=0)
        await self.let_bob_call()
        self.open_gate(late)
        await self.expect(running, "ok")
        await self.expect(to_cancel, "cancelled")

    async def restart(self, restart, kept):
        self.forgotten |= self.answered() - kept
        self.down_until = math.inf
        try:
            await asyncio.to_thread(restart)
            for each in self.bridges:
                with closing(HttpDriver(each.url, MODERN, bearer("root"))) as root:
                    await self.despite_outage(
                        lambda root=root: self.call(root, self.new_tag("root", "quick"))
                    )
        finally:
            self.down_until = time.monotonic()

    async def clock_jumps(self):
        async def forget(_):
            self.clock.jump(NIGHT)
            self.valkey.age(NIGHT)
            self.expired = set(self.noted("stopped"))

        await self.outlast("jump", forget)

    async def store_restarts_empty(self):
        await self.outlast("empty", lambda _: self.restart(self.valkey.restart_empty, set()))

    async def store_restarts_from_snapshot(self):
        await self.outlast("snapshot", lambda kept: self.restart(self.valkey.restart_from_snapshot, kept))

    async def client_stops_reading(self):
        task = await self.start("never", self.ada[:1])
        client = HttpClient(self.bridge.url, MODERN, headers=bearer("ada"))
        tags = [self.new_tag("ada", "stream") for _ in range(UNREAD_CALLS)]
        with ExitStack() as unread:
            for tag in tags:
                params = {"name": "witness__stream", "arguments": {"tag": tag, "megabytes": UNREAD_MEGABYTES}}
                message = client.message("tools/call", params, {"plugbridge/correlationId": tag})
                unread.enter_context(closing(client.exchange("POST", message)))
            await self.until_logged(tags)
            timed_out = self.bridge.lines_with("outcome=deadline_exceeded", "correlation_id=ada-")
            self.check(timed_out, "no call waited for its client to read")
            await self.cancel(task, self.ada[0])
            await self.let_bob_call()
        await self.expect(task, "cancelled")

    async def token_is_revoked(self):
        running = await self.start("revoked", self.ada * SHARE)
        queued = {await self.submit(client, "revoked") for client in self.ada * QUEUED_CALLS}
        await self.let_bob_call()
        early = queued & set(self.noted("journal"))
        self.check(not early, f"{sorted(early)} ran beyond ada's share of the plugin")

        for bridge in self.bridges:
            verdict = await asyncio.to_thread(bridge.reload, CONFIG + self.valkey.config + TYPO)
            assert "not reloaded" in verdict, verdict
            status, _ = await asyncio.to_thread(bridge.get, "/status", **bearer("ada"))
            self.check(status == 401, f"a revoked token got the status {status}")
        self.open_gate("revoked")
        await self.until_logged(queued)
        late = (queued - early) & set(self.noted("journal"))
        self.check(not late, f"{sorted(late)} started after their token was revoked")
        await self.let_bob_call()

        # With her token back, she can read how they ended.
        for bridge in self.bridges:
            await asyncio.to_thread(bridge.reload, CONFIG + self.valkey.config + ADA)
        await self.expect(running, "ok")
        await self.expect(queued, "permission_denied")

    async def until_logged(self, tags):
        def has_ended(tag):
            return any(each.lines_with("outcome=", f"correlation_id={tag}") for each in self.bridges)

        for tag in tags:
            await self.until(lambda tag=tag: has_ended(tag), f"{tag} did not end")

    # The audit

    async def read_again(self):
        """An ending stands, whatever came after it."""
        for tag in sorted((self.ids.keys() & self.answered()) - self.expired):
            await self.expect([tag], self.calls[tag][1])

    async def audit_spending(self, user, is_right):
        """`is_right` compares what the store has with one price for each run that it cannot have lost."""
        deadline = time.monotonic() + WAIT
        while True:
            _, spent = await asyncio.to_thread(self.bridge.spent, "acme", user)
            runs = [
                tag for tag in self.noted("journal") if tag.startswith(user) and tag not in self.forgotten
            ]
            due = PRICE_MICROS * sum(self.calls[tag][0] in PRICED_TOOLS for tag in runs)
            if is_right(spent, due) or time.monotonic() > deadline:
                break
            await asyncio.sleep(4 * POLL_INTERVAL)
        self.check(is_right(spent, due), f"{user} was charged {spent} micros for runs that cost {due}")


def is_outage(result):
    error = result.get("_meta", {}).get(ERROR)
    is_refusal = error and (error["code"], error["retryable"]) == ("unavailable", True)
    return is_refusal and "cannot reach its shared store" in error["error"]


async def disrupt(chaos):
    began, calm = time.monotonic(), asyncio.Event()
    ways = [(era, *pair) for era in ERAS for pair in (chaos.bridges, chaos.bridges[::-1])]
    bobs = asyncio.gather(*(chaos.bob(*way, calm) for way in ways), return_exceptions=True)
    # The jump comes first, since it expires the endings that are read again after each later blow.
    for blow in (
        chaos.clock_jumps,
        chaos.store_restarts_empty,
        chaos.store_restarts_from_snapshot,
        chaos.client_stops_reading,
        chaos.token_is_revoked,
    ):
        known = len(chaos.problems)
        try:
            await blow()
            await chaos.read_again()
            await chaos.audit_spending("ada", operator.eq)
        except (AssertionError, TimeoutError) as error:
            chaos.problems.append(f"it could not go on: {error!r}")
        chaos.problems[known:] = (f"{blow.__name__}: {each}" for each in chaos.problems[known:])
    calm.set()
    chaos.problems += [f"a client of bob's failed: {error!r}" for error in await bobs if error]
    # Which of Bob's calls a restart cut off from their charges is not known, so his is only a bound.
    await chaos.audit_spending("bob", operator.le)
    chaos.audit_journal()
    for client, bridge in zip(chaos.ada, chaos.bridges, strict=True):
        client.close()
        chaos.problems += bridge.log.matching(lambda line: "Traceback" in line and not line.startswith("["))

    print(f"two users on a store that forgets, in {time.monotonic() - began:.0f} s")
    for user in ("ada", "bob"):
        endings = Counter(ending for tag, (_, ending) in chaos.calls.items() if tag.startswith(user))
        print(f"{user}'s {endings.total():,} calls: {dict(endings)}")
    print(*chaos.problems[:20], f"{len(chaos.problems)} problems", sep="\n")
    return bool(chaos.problems)


def run(options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for file in ("journal", "stopped"):
            (folder / file).touch()
        # A slow disk must not look like an outage. Without fsync, each write still reaches the file.
        valkey, clock = stack.enter_context(Valkey(folder, "--appendfsync", "no")), Clock(folder)
        bridges = []
        for _ in range(2):
            bridges.append(stack.enter_context(Bridge(folder, CONFIG + valkey.config + ADA, env=clock.env)))
            bridges[-1].line_with("is ready")
        return asyncio.run(disrupt(UserChaos(bridges, valkey, clock, options.seed)))
