"""What the bridge does when Valkey or its SQLite file fails."""

import asyncio
import gc
import os
import signal
import sqlite3
import subprocess
import weakref
from contextlib import closing

import pytest
import redis

from harness import WAIT
from harness.books import CALLER, PRICE, code_of, codes_of, configuration, open_books, state_at
from harness.bridge import COMMAND
from harness.programs import environment, needs
from harness.valkey import MovableAddress, Valkey
from plugbridge.core.target import Amount
from plugbridge.quotas import budget as budget_module
from plugbridge.state import check_state
from plugbridge.state.peers import Described
from plugbridge.state.sqlite import database as sqlite_module
from plugbridge.state.valkey import peers as peers_module
from plugbridge.state.valkey import server as store_module

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(store_module, "TIMEOUT", 1.0)
    monkeypatch.setattr(sqlite_module, "LOCK_TIMEOUT", 0.5)
    monkeypatch.setattr(peers_module, "CHECK_INTERVAL", 0.5)
    monkeypatch.setattr(budget_module, "RETRY_INTERVAL", 0.05)


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path) as valkey:
        yield valkey
        valkey.program.process.send_signal(signal.SIGCONT)


async def until(test):
    async with asyncio.timeout(WAIT):
        while not test():
            await asyncio.sleep(0.02)


def fail(valkey, blow):
    valkey.program.process.send_signal(blow)
    if blow == signal.SIGKILL:
        valkey.program.wait()


def recover(valkey, blow):
    if blow == signal.SIGKILL:
        valkey.start()
    else:
        valkey.program.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["refusing", "hanging"])
async def test_an_outage_leaves_no_task_per_call_and_loses_no_spending(valkey, tmp_path, blow, monkeypatch):
    async with open_books(tmp_path, valkey.url) as books:
        await books.priced()
        tasks = len(asyncio.all_tasks())
        async with books.budget.spend(CALLER, Amount(0, 1000)) as tab:
            tab.spent = Amount(0, 100)
            fail(valkey, blow)
            assert await codes_of(books.priced, 3200) == {"unavailable"}
        assert len(asyncio.all_tasks()) <= tasks + 2, "one that catches up, and one probe"
        assert len(books.budget._unsettled) <= store_module.MAX_CONNECTIONS + 1

        with monkeypatch.context() as patch:
            # A refusal that waited for the store's timeout would now never come.
            patch.setattr(store_module, "TIMEOUT", 10 * WAIT)
            async with asyncio.timeout(WAIT):
                assert await codes_of(books.priced, 100) == {"unavailable"}
                assert await codes_of(books.limited, 100) == {"unavailable"}

        recover(valkey, blow)
        await books.comes_to(107)
        await until(lambda: len(asyncio.all_tasks()) <= tasks)
        await books.limited()
        await books.comes_to(107)


async def test_settlements_beyond_the_limit_are_logged_and_not_kept(valkey, tmp_path, monkeypatch):
    logged = []
    monkeypatch.setattr(budget_module, "MAX_UNSETTLED", 3)
    monkeypatch.setattr(budget_module, "_log_unrecorded", lambda hold, spent: logged.append(spent))
    async with open_books(tmp_path, valkey.url) as books:
        fail(valkey, signal.SIGKILL)
        for _ in range(5):
            async with books.budget.spend(CALLER, Amount()) as tab:
                tab.spent = PRICE
        valkey.start()
        await books.comes_to(21)
    assert logged == [PRICE, PRICE]


async def test_a_full_store_refuses_priced_calls_and_keeps_nothing_waiting(valkey, tmp_path):
    async with open_books(tmp_path, valkey.url) as books:
        await books.state.server.redis.config_set("maxmemory", 1)
        assert await codes_of(books.priced, 50) == {"unavailable"}
        assert not books.budget._unsettled
        await books.state.server.redis.config_set("maxmemory", 0)
        await books.priced()
        await books.comes_to(7)


def listening(url, receive):
    state = state_at(url)
    state.peers.on(Described, receive)
    state.start()
    return state


async def test_calls_and_messages_follow_a_failover(valkey, tmp_path):
    (tmp_path / "new").mkdir()
    with Valkey(tmp_path / "new") as new, MovableAddress(valkey) as address:
        async with open_books(tmp_path, address.url) as books:
            heard = []
            # The one that listens makes no request that could show it the failover.
            sender, listener = (listening(address.url, heard.append) for _ in range(2))
            with redis.Redis.from_url(valkey.url) as old_primary, redis.Redis.from_url(new.url) as primary:
                await until(lambda: old_primary.pubsub_numsub("plugbridge:2:peers")[0][1] == 2)
                sender.peers.tell(Described("before"))
                await until(lambda: heard)
                assert await codes_of(books.limited, 4) == await codes_of(books.priced, 8) == {"ok"}

                address.target = new
                old_primary.replicaof("127.0.0.1", new.port)
                assert await codes_of(books.limited, 4) == await codes_of(books.priced, 8) == {"ok"}
                await books.comes_to(56)
                await until(lambda: primary.pubsub_numsub("plugbridge:2:peers")[0][1] == 2)
            sender.peers.tell(Described("after"))
            await until(lambda: Described("after") in heard)
            for each in (sender, listener):
                await each.aclose()


async def test_peers_log_their_own_failures_and_carry_on(valkey, monkeypatch):
    heard, logged = [], []
    monkeypatch.setattr(peers_module.log, "exception", lambda text, *values: logged.append(text % values))
    monkeypatch.setattr("plugbridge.core.concurrency.RESTART_DELAY", 0.01)

    def receive(message):
        if message.plugin == "bad":
            raise RuntimeError
        heard.append(message)

    sender, listener = (listening(valkey.url, receive) for _ in range(2))
    with redis.Redis.from_url(valkey.url) as client:
        await until(lambda: client.pubsub_numsub("plugbridge:2:peers")[0][1] == 2)
    for message in (object(), Described("bad"), Described("good")):
        sender.peers.tell(message)
    await until(lambda: heard)
    for each in (sender, listener):
        await each.aclose()
    assert heard == [Described("good")]
    assert "sending messages to other bridges failed" in logged[0]
    assert "could not act on a Described message" in logged[1]


@pytest.mark.parametrize("fault", ["spent", "locked", "refusing", "hanging", "full", "replica"])
async def test_a_refusal_frees_its_request_without_the_garbage_collector(valkey, tmp_path, fault):
    class Request:
        pass

    async def call(work, request):
        await work()

    in_file = fault in ("spent", "locked")
    async with open_books(tmp_path, None if in_file else valkey.url) as books:
        await books.priced()
        with closing(sqlite3.connect(tmp_path / "plugbridge-spending.sqlite")) as other:
            if fault == "spent":
                books.budget.settings = configuration(tmp_path, "per_user.cost = 0.00001").budget
            elif fault == "locked":
                other.execute("BEGIN IMMEDIATE")
            elif fault == "full":
                await books.state.server.redis.config_set("maxmemory", 1)
            elif fault == "replica":
                await books.state.server.redis.replicaof("127.0.0.1", valkey.port)
            else:
                fail(valkey, signal.SIGKILL if fault == "refusing" else signal.SIGSTOP)
            alive = weakref.WeakSet()

            async def refused(work):
                request = Request()
                alive.add(request)
                assert await code_of(lambda: call(work, request)) != "ok"

            gc.disable()
            try:
                for work in [books.priced] if in_file else [books.priced, books.limited]:
                    await asyncio.gather(*(refused(work) for _ in range(3)))
                await until(lambda: not alive)
            finally:
                gc.enable()
                books.budget._unsettled.clear()


def run_unprivileged(*arguments):
    """Runs a command that file permissions apply to, even if the tests run as root."""
    command = [*COMMAND, *map(str, arguments)]
    if os.geteuid() == 0:
        command = [needs("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, env=environment(), timeout=2 * WAIT, **options)


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        ("read-only folder", "make the file and its folder writable"),
        ("read-only file", "make the file and its folder writable"),
        ("missing folder", "create the folder"),
        ("not a database", "restore it"),
    ],
)
def test_a_ledger_that_cannot_be_written_stops_the_start(tmp_path, fault, fix):
    file = tmp_path / "state/spent.sqlite"
    config = configuration(tmp_path, f'[state]\nfile = "{file}"')
    if fault != "missing folder":
        file.parent.mkdir()
    if fault == "read-only folder":
        file.parent.chmod(0o555)
    elif fault == "read-only file":
        asyncio.run(check_state(config))
        file.chmod(0o444)
    elif fault == "not a database":
        file.write_text("Some notes.\n" * 100)
    done = run_unprivileged("serve", tmp_path / "plugbridge.toml")
    assert done.returncode == 2
    assert all(part in done.stderr for part in (str(file), "[state] file", fix)), done.stderr


async def test_list_and_usage_need_no_right_to_write(tmp_path):
    async with open_books(tmp_path) as books:
        await books.priced()
    (tmp_path / "plugbridge-spending.sqlite").chmod(0o444)
    tmp_path.chmod(0o555)
    assert "0.000007" in run_unprivileged("usage", tmp_path / "plugbridge.toml").stdout
    assert run_unprivileged("list", tmp_path / "plugbridge.toml").returncode == 0
