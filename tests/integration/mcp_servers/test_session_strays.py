"""Servers as they really are: in their handshake, their framing and their pings."""

import asyncio
import json
import sys
import time
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest

from harness import LEGACY
from harness.bridge import bearer, token
from harness.mcp_servers import mcp_plugin
from harness.programs import eventually
from harness.stray_http import StrayServer
from plugbridge.config import Limits
from plugbridge.core.call import Caller
from plugbridge.plugins.connections.mcp import connection, exchange, handshake, http_client
from plugbridge.plugins.connections.mcp.framing import read_messages
from plugbridge.plugins.connections.mcp.roots import Roots
from plugbridge.plugins.connections.mcp.session import Session
from plugbridge.plugins.connections.reader import Reader

WAYWARD = [sys.executable, str(Path(__file__).with_name("wayward_server.py"))]
GREETERS = ["ancient", "php", "bare", "anonymous", "ignoring", "dying"]
PINGERS = ["php", "error-ping", "silent-ping"]
HABITS = dict.fromkeys(["plain", *GREETERS, *PINGERS])
OK = '"result":{"content":[{"type":"text","text":"ok"}]}'


@pytest.fixture(scope="module")
def bridge(host_for_module):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(handshake, "SILENCE_SECONDS", 0.2)
        patch.setattr(handshake, "DISCOVER_SECONDS", 600)
        settings = 'probe_interval = "0.3s"\nbreaker.failures = 100'
        plugins = "".join(mcp_plugin(each, [*WAYWARD, each], settings) for each in HABITS)
        bridge = host_for_module(plugins + token("ann-token") + token("bob-token"))
        for each in HABITS:
            bridge.line_with(f"plugin {each} is ready")
        yield bridge


@pytest.fixture(scope="module")
def client(bridge):
    return bridge.client(LEGACY, bearer("ann-token"))


@pytest.mark.parametrize("habit", GREETERS)
def test_a_server_with_an_odd_handshake_is_served(client, habit):
    assert client.call(f"{habit}__facts").value()["pid"]


@pytest.mark.parametrize("habit", ["ignoring", "dying"])
def test_a_server_that_cannot_take_discovery_is_spared_it_from_then_on(client, habit):
    assert client.call(f"{habit}__facts").value()["methods"][0] == "initialize"


@pytest.mark.parametrize("habit", [*PINGERS, "dying"])
def test_a_server_that_mishandles_pings_stays_in_service(bridge, client, habit):
    def count_probes():
        methods = client.call(f"{habit}__facts").value()["methods"]
        return methods.count("tools/list" if habit in ("silent-ping", "dying") else "ping")

    pid, before = client.call(f"{habit}__facts").value()["pid"], count_probes()
    call = client.call(f"{habit}__hang").started()
    call.cancel()
    assert eventually(lambda: not client.open_streams)
    assert eventually(lambda: count_probes() > before)
    assert client.call(f"{habit}__facts").value()["pid"] == pid


def test_a_server_that_takes_no_pings_is_replaced_when_its_calls_show_it_to_hang(bridge):
    bob = bridge.client(LEGACY, bearer("bob-token"))
    pid = bob.call("dying__facts").value()["pid"]
    bob.call("dying__freeze").started().cancel()
    bridge.line_with("plugin dying", "stopped answering: it answered neither ping nor tools/list")
    assert bob.call("dying__facts").value()["pid"] != pid


def test_a_url_is_asked_only_when_a_call_gets_no_answer_and_a_refusal_shows_it_alive(host, monkeypatch):
    monkeypatch.setattr(connection, "RELIST_SECONDS", 0.2)
    monkeypatch.setattr(handshake, "SILENCE_SECONDS", 60)  # A slow handshake would bring a ping.
    with StrayServer() as server:
        bridge = host(mcp_plugin("far", f"{server.url}/plain", 'probe_interval = "0.25s"'))
        client, state = bridge.client(), server.paths["plain"]
        session = client.call("far__run").value()["session"]
        time.sleep(0.8)  # Nothing is to happen, so there is no event to wait for.
        assert (server.count("plain", "ping"), server.count("plain", "tools/list")) == (0, 1)
        call = client.call("far__run", wait=True)
        assert eventually(lambda: len(state.ran) == 2)
        state.refusal = 429, {}
        call.cancel()
        assert eventually(lambda: server.count("plain", "ping"))
        state.refusal = None
        state.go_on.set()
        assert client.call("far__run").value()["session"] == session


@pytest.mark.parametrize(
    "line",
    [
        f'{{"jsonrpc":"2.0","id":"ID",{OK}}}',
        f'{{"jsonrpc":"2.0","id":ID.0,{OK}}}',
        f'{{"id":ID,{OK}}}',
        f'{{"jsonrpc":2.0,"id":ID,{OK}}}\r',
        f'\xef\xbb\xbf{{"jsonrpc":"2.0","id":ID,{OK}}}',
        f'[{{"jsonrpc":"2.0","method":"notifications/other"}},{{"jsonrpc":"2.0","id":ID,{OK}}}]',
        f'{{"jsonrpc":"2.0","id":ID,"method":"tools/call",{OK}}}',
        f'{{"jsonrpc":"2.0","id":ID,"error":{{"code":0,"message":""}},{OK}}}',
        f'{{"level":"info","id":ID}}\n{{"jsonrpc":"2.0","id":ID,{OK}}}',
        f'{{"jsonrpc":"2.0","id":null,"error":{{"code":-32601,"message":"?"}}}}\n{{"id":ID,{OK}}}',
    ],
)
def test_an_answer_in_an_odd_frame_arrives(client, line):
    assert client.call("plain__write", line=line).value() == "ok"


@pytest.mark.parametrize(
    "members",
    [
        f'"id":ID,"error":{{"code":-32000,"message":"It broke."}},{OK}',
        '"id":ID,"error":"It broke."',
        '"id":ID,"error":{"code":"E_BROKE","message":"It broke."}',
        '"id":ID,"error":{"code":1,"detail":"It broke."}',
        '"id":null,"error":{"code":-32700,"message":"It broke."}',
    ],
)
def test_an_odd_error_fails_its_call_in_the_servers_words(client, members):
    assert "It broke." in client.call("plain__write", line=f'{{"jsonrpc":"2.0",{members}}}').error()["error"]


@pytest.mark.parametrize("written", [r"caf\ud83d", r"caf\uDE00", "caf\xe9"])
def test_text_that_is_not_unicode_gets_the_replacement_character(client, written):
    line = f'{{"jsonrpc":"2.0","id":ID,{OK.replace("ok", written)}}}'
    assert client.call("plain__write", line=line).value() == "caf\ufffd"
    assert client.tools()["plain__write"]["description"] == "Cut \ufffd"


def test_only_the_halves_of_pairs_are_replaced():
    text = "\\ud83d \ud83d\U0001f600\n\ude00\\"
    (message,) = read_messages(json.dumps({"id": 1, "result": text}).encode())
    assert json.loads(bytes(message.result)) == "\\ud83d \ufffd\U0001f600\n\ufffd\\"


def new_session():
    session = Session(Reader("p", Limits()), Mock(), Mock(), is_one_users=True)
    session.version = LEGACY
    return session


def start_call(session):
    return session.start("tools/call", {}, Caller(correlation_id="c", capabilities={"sampling": {}}))


@pytest.mark.parametrize("end", ["\\", r"\u", r"\ud", r"\ud8", r"\ud83", r"\ud83d", r"\ud83d\ude"])
def test_a_line_that_is_cut_within_an_escape_is_refused_quickly(end):
    began = time.thread_time()
    with pytest.raises(ValueError):
        read_messages(f'{{"id":1,"result":"{"a" * 50_000}{end}'.encode())
    assert time.thread_time() - began < 0.1


@pytest.mark.anyio
async def test_other_work_runs_between_the_messages_of_a_batch():
    session, heard = new_session(), []
    session.on_notification = lambda method, params: heard.append(method)
    receiving = asyncio.create_task(session.receive(json.dumps([{"method": "notifications/other"}] * 3)))
    while not heard:
        await asyncio.sleep(0)
    assert len(heard) == 1
    await receiving
    assert len(heard) == 3


@pytest.mark.anyio
async def test_an_answer_on_another_calls_stream_is_not_taken_for_that_calls():
    session = new_session()
    anns, bobs = start_call(session), start_call(session)
    for _ in range(2):  # The second time, nobody waits for it.
        await session.receive(json.dumps({"id": anns.id, "result": "Ann's"}), bobs)
    assert (anns.ended, bobs.ended) == (True, False)
    await session.receive('{"id": "server-error", "error": {"code": 1, "message": "No."}}', bobs)
    assert bobs.ended


@pytest.mark.anyio
@pytest.mark.parametrize("ids", [range(100), [1] * 100])
async def test_a_call_holds_only_so_many_questions(ids):
    session = new_session()
    start_call(session)
    for id in ids:
        await session.receive(json.dumps({"id": id, "method": "sampling/createMessage"}))
    refusals = [each for each in session.transport.send.call_args_list if "error" in each.args[0]]
    assert len(refusals) == 100 - exchange.MAX_WAITING_QUESTIONS


@pytest.mark.anyio
async def test_a_session_that_expires_while_its_roots_change_does_not_fail_the_call():
    session = new_session()
    session.request = AsyncMock(side_effect=exchange.SessionExpired("no longer knows its session"))
    session.roots = Roots(session)
    await session.receive('{"id": 1, "method": "roots/list"}')
    await session.roots.follow(Mock(roots={"roots": [{"uri": "file:///a"}]}))
    session.request.assert_awaited_once()


def test_a_call_that_finds_a_url_down_is_known_not_to_have_run(host, monkeypatch):
    monkeypatch.setattr(http_client, "KEEP_ALIVE_SECONDS", 0)  # This server's connections outlive it.
    with StrayServer() as server:
        bridge = host(mcp_plugin("far", f"{server.url}/plain"))
        client = bridge.client()
        client.call("far__run").value()
    error = client.call("far__run").error()
    assert (error["code"], error["may_have_run"], error["retryable"]) == ("unavailable", False, True)
