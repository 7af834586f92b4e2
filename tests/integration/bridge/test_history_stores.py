"""Both stores of the history: what a query finds, pruning, the stored format, and a store that fails."""

import asyncio
import itertools
import random
import shutil
import sqlite3
import time
import zlib
from contextlib import closing

import pytest

from harness import WAIT
from plugbridge.config import ConfigError
from plugbridge.config.settings import HistoryConfig
from plugbridge.core.call import Caller, Request
from plugbridge.core.errors import CallError
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Outcome
from plugbridge.history import writer
from plugbridge.history.entries import encode
from plugbridge.history.writer import History
from plugbridge.state.history import Entry, Query
from plugbridge.state.sqlite.history import SqliteHistory
from plugbridge.state.valkey.history import ValkeyHistory
from plugbridge.telemetry.records import Recorder

pytestmark = pytest.mark.anyio

DAY, MB = 86_400, 1_000_000
# As format 1 stores them. Never change these: later versions must go on reading them.
SAMPLE = (
    b'{"id":"00000000000000a1","time":1767605400.5,"tenant":"acme","user":"ada","plugin":"db","kind":"tool",'
    b'"name":"db__drop","outcome":"no_table","error":"No such table.","duration_ms":3.7,'
    b'"correlation_id":"9f2c","session_id":null,"trace_id":null,"decided_by":"root",'
    b'"arguments":"{\\"table\\":\\"t\\"}","failed":true}'
)
SAMPLE_AS_READ = SAMPLE.replace(b'"plugin"', b'"user_name":null,"plugin"')
SAMPLE_TABLES = """
CREATE TABLE calls (time REAL NOT NULL, failed INTEGER NOT NULL, tenant TEXT NOT NULL, user TEXT NOT NULL,
    name TEXT NOT NULL, id TEXT NOT NULL, entry BLOB NOT NULL);
CREATE INDEX calls_by_time ON calls (time, failed, tenant, user, name, id);
PRAGMA user_version = 1;
"""
SAMPLE_INDEX = b"\n1%08x%08x%08xdb__drop" % tuple(map(zlib.crc32, (b"ada", b"acme", b"00000000000000a1")))
SAMPLE_QUERY = Query(id="00000000000000a1", user="ada", tenant="acme", tool="db__*", failed=True, before=2e9)
numbers = itertools.count()


def entry(**changes):
    usual = {"id": str(next(numbers)), "time": time.time(), "tenant": "acme", "user": "ada", "plugin": "db"}
    usual |= {"kind": "tool", "name": "db__query", "outcome": "ok", "correlation_id": "c", "failed": False}
    return Entry(**usual | changes)


async def until(test):
    async with asyncio.timeout(WAIT):
        while not await test():
            await asyncio.sleep(0.02)


@pytest.fixture(params=["sqlite", "valkey"])
async def storage(request, tmp_path, store):
    if request.param == "valkey":
        yield ValkeyHistory(store)
        return
    storage = SqliteHistory(tmp_path)
    yield storage
    await storage.close()


async def test_a_query_finds_the_newest_entries_that_match_in_whatever_order_they_came(storage):
    chance = random.Random(0)
    names = ["db__query", "db__drop", "db__[q]?", "DB__query", "a\nb", "a b", "é.*", "db\0ry"]
    entries = [
        entry(
            time=number + chance.uniform(0, 100),
            user=chance.choice(["ada", "bob", "' OR 1 --"]),
            tenant=chance.choice(["acme", ""]),
            name=chance.choice(names),
            failed=chance.random() < 0.3,
        )
        for number in range(600)
    ]
    for start in range(0, len(entries), 10):
        await storage.write(encode(entries[start : start + 10]), 1, MB)
    entries.sort(key=lambda each: -each.time)
    patterns = [None, "db__*", "*r*y", "db__[q]?", "a\nb", "é.*", "db", "db\0*", "*" * 50 + "z"]
    filters = itertools.product([None, "' OR 1 --", "ad"], [None, ""], patterns, [False, True])
    queries = [
        Query(user=user, tenant=tenant, tool=tool, failed=failed, limit=7)
        for user, tenant, tool, failed in filters
    ]
    queries += [
        Query(id=entries[500].id),
        Query(since=entries[320].time, before=entries[300].time),
        Query(limit=999),
    ]
    for query in queries:
        assert await storage.query(query) == list(filter(query.matches, entries))[: query.limit], query


async def test_the_oldest_entries_go_by_age_and_by_size(storage, store, tmp_path):
    async def stored_bytes():
        if isinstance(storage, SqliteHistory):
            return (tmp_path / "history.sqlite").stat().st_size
        return sum([await store.redis.memory_usage(key, samples=0) or 0 for key in await store.redis.keys()])

    async def has_only(entries):
        return await storage.query(Query(limit=9999)) == entries[::-1]

    async def has_grown():
        return await stored_bytes() > 2 * MB

    async def has_shrunk():
        return await stored_bytes() <= MB * (1 if isinstance(storage, SqliteHistory) else 1.25)

    await storage.write(encode([entry(time=time.time() - 2 * DAY)]), DAY, 10 * MB)
    history = History(storage)
    history.configure(HistoryConfig(keep=DAY, size=10 * MB))
    entries = [entry(error="no " * 300) for _ in range(4000)]
    for each in entries:
        history.add(each)
    await until(lambda: has_only(entries))
    await until(has_grown)
    history.configure(HistoryConfig(keep=DAY, size=MB))
    await until(has_shrunk)
    kept = await history.query(Query(limit=9999))
    assert len(kept) > 500 and kept == entries[::-1][: len(kept)]
    await history.close()


async def test_the_records_of_whoever_has_most_go_first(storage, store, tmp_path):
    """Two bridges share the store. One flood is of many records, and the other of large ones."""
    other = ValkeyHistory(store) if isinstance(storage, ValkeyHistory) else SqliteHistory(tmp_path)
    written = []
    for turn in range(30):
        batch = [entry(user="many") for _ in range(100)]
        batch += [entry(user="large", error="no " * 600) for _ in range(10)]
        batch += [entry(), entry(tenant="other\0", user="many")]
        written += batch
        await (storage, other)[turn % 2].write(encode(batch), DAY, 10 * MB)
        await asyncio.gather(storage.prune(DAY, MB), other.prune(DAY, MB))
    sizes = {}
    for tenant, user in {(each.tenant, each.user) for each in written}:
        query = Query(tenant=tenant, user=user, limit=9999)
        own, kept = list(filter(query.matches, reversed(written))), await storage.query(query)
        assert kept == own[: max(len(kept), 30)]
        sizes[tenant, user] = sum(len(each.json) for each in encode(kept))
    assert MB / 3 < sum(sizes.values()) < MB
    assert 0.5 < sizes["acme", "many"] / sizes["acme", "large"] < 2
    if isinstance(other, SqliteHistory):
        await other.close()


async def test_a_query_misses_nothing_while_room_is_made(store, monkeypatch):
    storage, reader = ValkeyHistory(store), ValkeyHistory(store)
    quiet = [entry(time=time.time() + turn) for turn in range(40)]
    for each in quiet:
        await storage.write(encode([each] + [entry(user="many", time=each.time) for _ in range(99)]), DAY, MB)
    read_indexes = reader._indexes

    async def prune_after_reading(numbers):
        indexes = await read_indexes(numbers)
        await storage.prune(DAY, MB // 5)
        return indexes

    monkeypatch.setattr(reader, "_indexes", prune_after_reading)
    assert await reader.query(Query(user="ada")) == quiet[::-1]
    assert await store.redis.zcard("plugbridge:history:segments") < 15, "what was left of each is merged"


async def test_a_flood_pushes_nobody_else_out_of_the_queue(storage, monkeypatch):
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 50_000)
    history, quiet, flood = History(storage), [], []
    history.configure(HistoryConfig())
    for number in range(1000):
        own, user = (flood, "many") if number % 100 else (quiet, "ada")
        own.insert(0, entry(user=user))
        history.add(own[0])
    await until(lambda: history.query(Query()))
    assert await history.query(Query(user="ada")) == quiet
    assert await history.query(Query(user="many")) == flood[: -history.lost]
    await history.close()


def start_call(history):
    recorder = Recorder()
    recorder.readers.append(history.record)
    recorder.start_readers.append(history.record_start)
    return recorder.start(Request("tool", "db__drop", Json({}), Caller(correlation_id="c")), None)


@pytest.mark.parametrize("others", [0, 1000])
@pytest.mark.parametrize("ending", [Outcome(), CallError("no_table", "No such table.")], ids=["ok", "failed"])
async def test_the_ending_of_a_call_replaces_the_record_of_its_start(storage, others, ending):
    history = History(storage)
    history.configure(HistoryConfig(size=10 * MB))
    recording, query = start_call(history), Query(tool="db__drop")
    for _ in range(others):
        history.add(entry())
    for _ in range(2):
        await recording.record_start()
    (started,) = await history.query(query)
    assert (started.id, started.outcome, started.failed) == (recording.id, "unfinished", True)
    history.configure(None)
    recording.finish(ending)

    async def has_ended():
        return await storage.query(query) != [started]

    await until(has_ended)
    (ended,) = await storage.query(query)
    assert (ended.id, ended.outcome) == (recording.id, getattr(ending, "code", "ok"))
    assert len(await storage.query(Query(limit=9999))) == others + 1
    await history.close()


async def test_a_call_is_refused_if_its_start_cannot_be_stored(store, monkeypatch):
    monkeypatch.setattr(writer, "START_SECONDS", 0.2)
    history = History(ValkeyHistory(store))
    history.configure(HistoryConfig())
    recording = start_call(history)
    await store.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(CallError, match="was not sent") as refusal:
            await recording.record_start()
    finally:
        await store.redis.config_set("maxmemory", 0)
    recording.finish(refusal.value)
    await history.close()
    assert [each.outcome for each in await ValkeyHistory(store).query(Query())] == ["unavailable"]


async def test_a_full_store_gets_room_from_whoever_has_most(store):
    storage, quiet = ValkeyHistory(store), entry()
    await storage.write(encode([quiet] + [entry(user="many") for _ in range(200)]), DAY, MB)
    await store.redis.config_set("maxmemory", 1)
    try:
        await storage.prune(DAY, 10_000)
    finally:
        await store.redis.config_set("maxmemory", 0)
    kept = await storage.query(Query())
    assert len(kept) < 30 and kept[-1] == quiet


async def test_a_removed_folder_is_made_again(tmp_path, caplog):
    storage, later = SqliteHistory(tmp_path / "state"), entry()
    await storage.write(encode([entry()]), DAY, MB)
    assert await storage.query(Query())
    shutil.rmtree(tmp_path / "state")
    await storage.write(encode([later]), DAY, MB)
    assert await storage.query(Query()) == [later]
    assert "history.sqlite was removed" in caplog.text
    await storage.close()


async def test_a_file_of_format_1_keeps_its_records_and_its_users_get_shares(tmp_path):
    entries = [entry()] + [entry(user="many") for _ in range(4000)]
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as database:
        database.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;" + SAMPLE_TABLES)
        rows = [(e.time, e.failed, e.tenant, e.user, e.name, e.id, json) for e, json, _ in encode(entries)]
        database.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        database.commit()
    SqliteHistory(tmp_path).check()
    storage = SqliteHistory(tmp_path)
    assert await storage.query(Query(limit=9999)) == entries[::-1]
    await storage.prune(DAY, MB)
    kept = await storage.query(Query(limit=9999))
    assert len(kept) < 3000 and kept[-1] == entries[0]
    await storage.close()


async def test_text_that_is_not_unicode_is_escaped_and_costs_no_other_record(storage):
    history = History(storage)
    history.configure(HistoryConfig())
    history.add(entry(user="\ud800", error="\udfff"))
    history.add(entry())
    await until(lambda: history.query(Query(user="ada")))
    assert [each.error for each in await history.query(Query(user="\ud800"))] == ["\\udfff"]
    await history.close()


async def test_records_wait_for_a_store_that_refuses_and_those_past_the_bound_are_counted(
    store, monkeypatch, caplog
):
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 10_000)
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.05)

    async def has_refused():
        return "cannot be used for history" in caplog.text

    history = History(ValkeyHistory(store))
    history.configure(HistoryConfig())
    await store.redis.config_set("maxmemory", 1)
    try:
        for _ in range(100):
            history.add(entry())
        await until(has_refused)
    finally:
        await store.redis.config_set("maxmemory", 0)
    await until(lambda: history.query(Query()))
    assert 0 < history.lost == 100 - len(await history.query(Query()))
    await history.close()
    assert caplog.text.count("the history lost") == caplog.text.count(f"lost {history.lost} records") == 1


async def test_a_store_that_is_full_is_still_pruned(store):
    storage = ValkeyHistory(store)
    await storage.write(encode([entry(time=time.time() - 2 * DAY)]), DAY, MB)

    async def is_empty():
        return not await storage.query(Query())

    history = History(storage)
    await store.redis.config_set("maxmemory", 1)
    try:
        history.configure(HistoryConfig(keep=DAY))
        waiting = entry()
        history.add(waiting)
        await until(is_empty)
    finally:
        await store.redis.config_set("maxmemory", 0)
    await history.close()
    assert await storage.query(Query()) == [waiting]


async def test_a_batch_that_is_sent_again_is_stored_once(store):
    storage, batch = ValkeyHistory(store), encode([entry()])
    for _ in range(2):
        await storage.write(batch, DAY, MB)
    assert len(await storage.query(Query())) == 1


async def test_a_file_of_format_1_is_read_and_a_newer_one_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.sqlite", isolation_level=None)) as database:
        database.executescript(SAMPLE_TABLES)
        row = (1767605400.5, 1, "acme", "ada", "db__drop", "00000000000000a1", SAMPLE)
        database.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        storage = SqliteHistory(tmp_path)
        assert [each.json for each in encode(await storage.query(SAMPLE_QUERY))] == [SAMPLE_AS_READ]
        await storage.close()
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(ConfigError, match="format 2, from a newer plugbridge"):
        SqliteHistory(tmp_path).check()


async def test_keys_of_format_1_are_read_and_newer_ones_are_refused(store, caplog):
    redis, storage = store.redis, ValkeyHistory(store)
    await redis.hset("plugbridge:history:state", mapping={"format": 1, "open": 1, "size": 400})
    await redis.zadd("plugbridge:history:segments", {"1": 1767605400.5})
    await redis.hset("plugbridge:history:segment:1", mapping={"oldest": 1767605400.5, "size": 400})
    await redis.rpush("plugbridge:history:entries:1", SAMPLE)
    await redis.set("plugbridge:history:index:1", SAMPLE_INDEX)
    assert [each.json for each in encode(await storage.query(SAMPLE_QUERY))] == [SAMPLE_AS_READ]
    await redis.hset("plugbridge:history:state", "format", 2)
    for work in (storage.query(Query()), storage.write(encode([entry()]), DAY, MB), storage.prune(1, 1)):
        with pytest.raises(CallError):
            await work
    assert "format 2, from a newer plugbridge" in caplog.text
