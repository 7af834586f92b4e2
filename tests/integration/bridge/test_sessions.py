"""Older clients' sessions, in one bridge and across two that share a store."""

import asyncio
import json
import signal

import pytest
import redis
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from msgspec import Raw

from harness import LEGACY
from harness.bridge import Bridge, bearer, plugin, token
from harness.programs import eventually
from harness.rpc import HttpClient
from plugbridge.mcp_edge.transports.http.session_archive import Archive
from plugbridge.mcp_edge.transports.http.session_ids import new_id, record_in
from plugbridge.state.sessions import Record

ADA, BOB = bearer("ada-s3cret"), bearer("bob-s3cret")
CONFIG = plugin("good") + token("ada-s3cret") + token("bob-s3cret") + "[http]\nsessions_per_user = 3\n"
STATS = "plugbridge://plugins/good/stats"


@pytest.fixture(scope="module")
def pair(valkey, tmp_path_factory):
    with (
        Bridge(tmp_path_factory.mktemp("first"), CONFIG + valkey.config) as first,
        Bridge(tmp_path_factory.mktemp("second"), CONFIG + valkey.config) as second,
    ):
        yield first, second


def at(bridge, client, **headers):
    """The same session, as it reaches another bridge."""
    return HttpClient(bridge.url, LEGACY, headers=client.headers | headers)


def status(client):
    return client.request("ping").response().get("status", 200)


@pytest.mark.parametrize("shared", [False, True])
def test_past_the_cap_a_users_least_recent_session_is_forgotten_and_nobody_elses(host, pair, valkey, shared):
    first, second = pair if shared else [host(CONFIG)] * 2
    bob, kept, dropped = first.client(LEGACY, BOB), first.client(LEGACY, ADA), first.client(LEGACY, ADA)
    second.client(LEGACY, ADA)
    assert status(kept) == 200
    second.client(LEGACY, ADA)
    if shared:
        assert [redis.from_url(valkey.url).exists(key_of(each)) for each in (dropped, kept, bob)] == [0, 1, 1]
    assert [status(each) for each in (dropped, at(second, dropped), kept, bob)] == [200] * 4
    if not shared:
        assert json.loads(first.get("/status", **ADA)[1])["sessions"] == 3 + 1


@pytest.mark.parametrize("shared", [False, True])
def test_an_idle_session_is_forgotten_until_its_next_request_but_one_with_a_stream_lasts(
    serve, valkey, shared
):
    bridge = serve(CONFIG + 'session_timeout = "1s"\n' + valkey.config * shared)

    def state():
        return json.loads(bridge.get("/status", **ADA)[1])

    listening = bridge.client(LEGACY, BOB).listen()
    listening.tools()
    before = state()["debug"]["tasks"]
    idle = [bridge.client(LEGACY, ADA) for _ in range(3)]
    idle[-1].request("logging/setLevel", {"level": "error"}).result()
    eventually(lambda: state()["debug"]["tasks"] <= before)
    eventually(lambda: state()["sessions"] == 1)
    eventually(lambda: not shared or not redis.from_url(valkey.url).exists(key_of(idle[-1])))
    assert [status(at(bridge, idle[-1], **BOB)), status(idle[0]), status(listening)] == [404, 200, 200]
    assert levels_heard(idle[-1]) == ["error"]


def levels_heard(client):
    client.call("good__chatter").value()
    return [each["level"] for each in client.heard("notifications/message")]


def test_a_session_outlasts_a_lone_bridge_with_its_capabilities_and_settings(host):
    old = host(CONFIG)
    plain = old.client(LEGACY, ADA, {"elicitation": {}})
    assert not list(old.folder.rglob("records.sqlite"))
    busy = old.client(LEGACY, ADA, {"elicitation": {}, "experimental": {"x": {}}})
    busy.request("logging/setLevel", {"level": "error"}).result()
    busy.request("resources/subscribe", {"uri": STATS}).result()
    old.stop()
    new = host(CONFIG, folder=old.folder)
    assert [status(at(new, each, **BOB)) for each in (plain, busy)] == [404, 404]
    plain, busy = at(new, plain), at(new, busy).listen()
    for kind in ("tools", "prompts", "resources"):
        busy.hear(f"notifications/{kind}/list_changed")
    plain.call("good__erase", what="it")
    assert plain.hear("elicitation/create")["params"]["message"] == "Erase it?"
    assert levels_heard(busy) == ["error"]
    busy.call("good__touch", uris=["stats"]).value()
    assert busy.hear("notifications/resources/updated")["params"] == {"uri": STATS}
    assert busy.exchange("DELETE").getresponse().status == 200
    assert status(busy) == 404


def test_a_request_that_is_opening_a_session_again_does_not_undo_its_end(host, monkeypatch):
    bridge, read = host(CONFIG), Archive.read
    id = new_id(Record("default", "ada", LEGACY, Raw(b"{}")))
    client = HttpClient(bridge.url, LEGACY, headers=ADA | {"Mcp-Session-Id": id})

    async def read_while_it_is_ended(*arguments):
        monkeypatch.setattr(Archive, "read", read)
        await asyncio.to_thread(lambda: client.exchange("DELETE").getresponse())
        return await read(*arguments)

    monkeypatch.setattr(Archive, "read", read_while_it_is_ended)
    assert [status(client), status(client)] == [404, 404]


def test_a_session_that_only_an_emptied_store_had_opens_again(pair, valkey):
    id = new_id(Record("default", "ada", LEGACY, Raw(b'{"elicitation":{}}')))
    client = HttpClient(pair[0].url, LEGACY, headers=ADA | {"Mcp-Session-Id": id})
    assert status(at(pair[0], client, **BOB)) == 404
    call = client.call("good__erase", what="it")
    answer = {"id": client.hear("elicitation/create")["id"], "result": {"action": "decline"}}
    at(pair[1], client).send({"jsonrpc": "2.0", **answer})
    assert call.value() == "kept"


@pytest.mark.parametrize("version", HANDSHAKE_PROTOCOL_VERSIONS)
@pytest.mark.parametrize(
    "declared",
    [
        {},
        {"elicitation": {"url": {}}, "sampling": {}, "roots": {}},
        {
            "elicitation": {"form": {}},
            "sampling": {"tools": {}, "context": {}},
            "roots": {"listChanged": True},
        },
    ],
)
def test_an_id_tells_its_owner_alone_the_version_and_the_capabilities(version, declared):
    id = new_id(Record("acme", "ada", version, Raw(json.dumps(declared))))
    record = record_in(id, ("acme", "ada"))
    assert (record.version, json.loads(bytes(record.capabilities))) == (version, declared)
    assert record_in(id, ("acme", "bob")) is record_in(id, ("other", "ada")) is None


def test_an_id_that_a_client_holds_keeps_its_meaning():
    record = record_in("0123456789abcdef20058d195503e4e3", ("acme", "ada"))
    assert (record.version, bytes(record.capabilities)) == ("2025-06-18", b'{"elicitation":{"url":{}}}')


def key_of(client):
    return f"plugbridge:session:{client.headers['Mcp-Session-Id']}"


def test_any_bridge_serves_a_session_but_only_to_its_user(pair):
    first, second = pair
    client = first.client(LEGACY, ADA)
    client.request("logging/setLevel", {"level": "error"}).result()
    assert status(at(second, client, **BOB)) == 404
    moved = at(second, client)
    assert moved.call("good__chatter").value() == "done"
    assert [each["data"] for each in moved.heard("notifications/message")] == ["at error"]
    assert [status(at(second, client, **BOB)), status(moved)] == [404, 200]


def test_a_cancel_and_the_end_of_a_session_cross(pair):
    first, second = pair
    client = first.client(LEGACY, ADA)
    cancelled, ended = (client.call("good__wait", tag=tag) for tag in ("cancelled", "ended"))
    first.line_with("ended started"), first.line_with("cancelled started")
    at(second, client).cancel(cancelled.id)
    first.line_with("cancelled stopped")
    assert not first.lines_with("ended stopped")
    assert at(second, client).exchange("DELETE").getresponse().status == 200
    assert status(client) == 404
    first.line_with("ended stopped")
    assert ended.response()["error"]["code"] == -32800
    eventually(lambda: not client.open_streams)
    assert not client.received.matching(lambda message: message.get("id") == cancelled.id)


def test_an_answer_crosses_to_the_bridge_that_asked(pair):
    first, second = pair
    client = first.client(LEGACY, ADA, {"elicitation": {}})
    moved = at(second, client)
    call = moved.call("good__erase", what="it")
    question = moved.hear("elicitation/create")
    client.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}})
    assert call.value() == "kept"


def test_a_subscription_reaches_the_stream_wherever_it_is_and_a_newer_stream_ends_the_older(pair):
    first, second = pair
    client = first.client(LEGACY, ADA).listen()
    moved = at(second, client).listen()
    eventually(lambda: "stream" not in client.open_streams)
    client.request("resources/subscribe", {"uri": STATS}).result()
    client.call("good__touch", uris=["stats"]).value()
    assert moved.hear("notifications/resources/updated")["params"] == {"uri": STATS}


def test_a_session_in_the_first_format_opens_and_one_in_a_later_format_does_not(pair, valkey):
    def stored(id, format):
        record = {"tenant": "default", "user": "ada", "version": LEGACY, "capabilities": {}, "format": format}
        fields = {"owner": 'plugbridge:sessions:["default","ada"]', "record": json.dumps(record)}
        redis.from_url(valkey.url).hset(f"plugbridge:session:{id}", mapping=fields | {"log_level": "debug"})
        return HttpClient(pair[0].url, LEGACY, headers=ADA | {"Mcp-Session-Id": id})

    client = stored("1" * 32, 1)
    client.call("good__chatter").value()
    assert len(client.heard("notifications/message")) == 3
    assert status(stored("2" * 32, 2)) == 404


def test_known_sessions_outlast_an_outage_and_are_shared_again_after_it(pair, valkey):
    first, second = pair
    known = first.client(LEGACY, BOB)
    valkey.program.process.send_signal(signal.SIGKILL)
    valkey.program.wait()
    assert known.call("good__same", text="during").value() == "during"
    assert status(at(second, known)) == 503
    opened = first.client(LEGACY, BOB)
    valkey.start()
    redis.from_url(valkey.url).flushall()
    for client in (known, opened):
        eventually(lambda client=client: status(client) == 200 and status(at(second, client)) == 200)


@pytest.mark.parametrize("fault", ["older snapshot", "outage"])
def test_an_ended_session_stays_ended_when_the_store_has_not_kept_that(pair, valkey, fault):
    first, second = pair
    client = first.client(LEGACY, BOB)
    eventually(lambda: status(client) == 200 and status(at(second, client)) == 200)
    valkey.snapshot()
    if fault == "outage":
        valkey.program.stop()
    assert client.exchange("DELETE").getresponse().status == 200
    if fault == "outage":
        valkey.start()
    else:
        valkey.restart_from_snapshot()
    eventually(lambda: status(at(second, client)) == 404)
    assert status(client) == 404
