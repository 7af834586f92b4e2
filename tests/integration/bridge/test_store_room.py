"""Each user has a share of a store's room, and the room on a disk comes back."""

import asyncio
import json
import shutil
import subprocess
import sys
import time

import pytest

from harness import WAIT, small_disk
from harness.books import state_at
from harness.programs import missing
from harness.valkey import Valkey
from plugbridge import approvals
from plugbridge.config import Config
from plugbridge.core.errors import CallError
from plugbridge.core.task_state import Origin
from plugbridge.state.records import Key, Room
from plugbridge.state.sqlite.records import SqliteRecords

# Any user may mount a tmpfs in namespaces of their own, where the system allows those.
ON_SMALL_DISK = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=60m disk "$0" && exec "$@"']


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey"), "--appendfsync", "no") as valkey:
        yield valkey


@pytest.fixture(params=["sqlite", "valkey"])
async def records(request, valkey, tmp_path):
    state = state_at(valkey.url if request.param == "valkey" else None, tmp_path)
    state.start()
    yield state.records
    await state.aclose()


@pytest.mark.anyio
async def test_users_who_take_all_they_can_leave_room_for_one_who_holds_little(records):
    async def add(user, number, size):
        return await records.add(
            Key("shared", f"{user} {number}"), b"x", WAIT, Room(size, user, 2500, 10_000)
        )

    held = []
    for user in "abcdefgh":
        sizes = [size for size in (2048, 256, 128, 64, 4) if not await add(user, size, size)]
        held.append(sum(sizes))
    assert held == [2500, 2500, 2500, 260, 196, 196, 196, 132]
    assert (await add("a", "more", 1), await add("d", "more", 100)) == ("owner", "all")
    assert await add("newcomer", 0, 100) is None
    assert await records.get(Key("shared", "a 2048")) == b"x"


@pytest.mark.anyio
async def test_approvals_and_tickets_are_shared_by_the_same_rule(records, monkeypatch):
    monkeypatch.setattr(approvals, "BYTES_IN_ALL", 2 * approvals.BYTES_PER_USER)
    monkeypatch.setattr(approvals, "TICKETS_PER_USER", 50)
    monkeypatch.setattr(approvals, "TICKETS_IN_ALL", 100)
    stored = approvals.Approvals(
        records, Config().approval_timeout, lambda entry: None, lambda approval: None
    )

    async def request(origin, number):
        await stored.spend_or_request(origin, f"{origin.user} {number}", "{}")

    async def issue(origin, number):
        await stored.issue(
            approvals.Ticket(origin=origin, digest="", expires=time.time() + WAIT, decided_by="")
        )

    async def take_all(take, user):
        for number in range(100):
            await take(Origin("default", user, "jobs", "jobs__build", "c"), number)

    for take in (request, issue):
        for user in "abcd":
            with pytest.raises(CallError, match="Too many requests"):
                await take_all(take, user)
        await take(Origin("default", "newcomer", "jobs", "jobs__build", "c"), 0)


@pytest.mark.anyio
async def test_a_removed_record_gives_up_its_id_and_its_room_at_once(records):
    key, room = Key("removed", "a"), Room(5, "ada", 5, 100)
    for body in (b"a" * 600_000, b"short"):
        assert await records.add(key, b"x", WAIT, room) is None
        await records.write_body(key, body)
        assert await records.read_body(key, 0, 600_000) == body
        assert await records.remove(key)


@pytest.mark.anyio
async def test_expired_results_leave_the_file_without_a_large_log(tmp_path, monkeypatch):
    records, file = SqliteRecords(tmp_path), tmp_path / "records.sqlite"
    records.start()
    await small_disk.store(records, "old", 20 * small_disk.MB, WAIT)
    lasting = await small_disk.store(records, "lasting", 10 * small_disk.MB, 3 * WAIT)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + WAIT)
    await small_disk.store(records, "new", 0, WAIT)
    async with asyncio.timeout(WAIT):
        while file.stat().st_size > 11 * small_disk.MB:
            assert (tmp_path / "records.sqlite-wal").stat().st_size < 5 * small_disk.MB
            await records.get(Key("kept", "new"))
    assert await records.read_body(Key("kept", "lasting"), 0, len(lasting)) == lasting
    await records.close()


@pytest.mark.parametrize("situation", ["ordinary", "full", "too large"])
def test_the_room_on_a_small_disk_comes_back(tmp_path, situation):
    def run(*command):
        return subprocess.run(
            [*ON_SMALL_DISK, tmp_path, *command], capture_output=True, text=True, timeout=WAIT
        )

    if not shutil.which("unshare") or run("true").returncode:
        missing("this system does not let a user mount a tmpfs")
    done = run(sys.executable, small_disk.__file__, tmp_path, situation)
    assert done.returncode == 0, done.stderr
    refusal = {"refusal": "store_full"} if situation == "too large" else {}
    assert json.loads(done.stdout) == {"intact": [True, True], **refusal}
