"""An owner's instance lives on one of two bridges, and is reached through either."""

import asyncio
import http.server
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import anyio
import httpx2
import pytest

from harness import ERAS, LEGACY, MODERN, WAIT
from harness.bridge import bearer, token
from harness.cluster import count, counting
from harness.programs import eventually, free_port
from harness.rpc import HttpClient
from plugbridge.config import ConfigError, load
from plugbridge.core.shares import Shares
from plugbridge.mcp_edge.transports.http.relay import Relay
from plugbridge.mcp_edge.transports.http.routing import Router
from plugbridge.state.valkey.server import Server
from plugbridge.web.relayed import RELAY_HEADER, OwnUrl

USERS = [f"user{number}" for number in range(50)]
_unused = iter(USERS)


def config(valkey, http=""):
    return (
        counting()
        + counting("team", 'instance_per = "tenant"')
        + counting("brief", 'idle_timeout = "200ms"')
        + counting("slow", "tools.hang.background = true")
        + '[tasks]\nwait = "10ms"\n'
        + counting("shared", 'instance_per = "bridge"\non_demand = true')
        + '[toolsets.found]\ninclude = ["*"]\nsearch = true\n'
        + f'[http]\nallowed_origins = ["https://app.example"]\ntrusted_proxies = ["127.0.0.5"]\n{http}\n'
        + '[auth]\nallow_ips = ["127.0.0.3"]\n'
        + "".join(token(user, tenant=f"of-{user}") for user in USERS)
        + token("ada", tenant="acme")
        + token("bob", tenant="acme")
        + valkey.config
        + f'seal_keys = ["{"k" * 32}"]\n'
    )


@pytest.fixture(scope="module")
def pair(valkey, host_for_module):
    return host_for_module(config(valkey)), host_for_module(config(valkey))


@pytest.fixture
def user():
    """The headers of a user who has no instance yet."""
    return bearer(next(_unused))


@pytest.fixture(params=ERAS)
def clients(request, pair, user):
    """One user's client of the bridge that holds their lease, and one of the other."""
    near, far = (bridge.client(request.param, user, {"elicitation": {}}) for bridge in pair)
    count(near)
    return near, far


def test_every_kind_of_request_reaches_the_one_instance(pair, clients, user):
    near, far = clients
    pid, _, _ = count(near)
    query = {"ref": {"type": "ref/prompt", "name": "c__count"}, "argument": {"name": "a", "value": ""}}
    searcher = HttpClient(f"{pair[1].url}/found", far.era, headers=user).open()
    answers = [
        far.call("c__count").value(),
        far.request("prompts/get", {"name": "c__count"}).result()["messages"][0]["content"]["text"],
        far.read("counting://count").result()["contents"][0]["text"],
        far.request("completion/complete", query).result()["completion"]["values"][0],
        searcher.call("plugbridge__call_tool", name="c__count").value(),
        searcher.call("plugbridge__call_tool", name="c__count", arguments={"a": [1] * 100_000}).value(),
    ]
    assert answers == [f"{pid} {calls}" for calls in range(3, 9)]
    assert count(near) == (pid, 9, False)


def test_a_batch_is_passed_on_and_one_that_spans_bridges_starts_no_second_instance(pair, user):
    pid, _, _ = count(pair[0].client(MODERN, user))
    far = pair[1].client("2025-03-26", user)
    count(far, "team__count")
    batch = [far.message("tools/call", {"name": name}) for name in ("c__count", "team__count")]
    response = far.exchange("POST", json.dumps(batch), headers={"Accept": "application/json"}).getresponse()
    own, other = (each["result"] for each in sorted(json.load(response), key=lambda each: each["id"]))
    assert own["content"][0]["text"] == f"{pid} 2"
    assert "is on another bridge" in other["content"][0]["text"]


def test_what_only_the_owners_instance_offers_is_listed_and_called_anywhere(pair, clients):
    _, far = clients
    pid, _, _ = count(far, "c__grow")
    eventually(lambda: "c__grown" in far.tools())
    assert count(far, "c__grown") == (pid, 3, False)
    assert "c__grown" not in pair[1].client(far.era, bearer("ada")).tools()


def test_progress_and_a_cancel_cross_the_hop(pair, clients):
    cancels = len(pair[0].lines_with("a call was cancelled"))
    clients[1].call("c__hang").started().cancel()
    pair[0].line_with("a call was cancelled", count=cancels + 1)


def hold_back(monkeypatch, kind, method):
    """Makes requests wait at that step. Gives the events that say one has come, and let it go on."""
    has_come, may_go, step = threading.Event(), threading.Event(), getattr(kind, method)

    async def held(*arguments):
        if not has_come.is_set():
            has_come.set()
            await asyncio.to_thread(may_go.wait, WAIT)
        return await step(*arguments)

    monkeypatch.setattr(kind, method, held)
    return has_come, may_go


@pytest.mark.parametrize(("bridge", "kind", "method"), [(0, Router, "route"), (1, Relay, "_exchange")])
def test_a_cancel_that_overtakes_its_call_still_counts(pair, user, monkeypatch, bridge, kind, method):
    count(pair[0].client(LEGACY, user))
    client = pair[bridge].client(LEGACY, user)
    has_come, may_go = hold_back(monkeypatch, kind, method)
    call = client.message("tools/call", {"name": "c__hang"})
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(lambda: client.exchange("POST", call).getresponse().read())
        assert has_come.wait(WAIT)
        client.cancel(call["id"])
        may_go.set()
        assert b'"id":' not in answer.result(WAIT)
    again = call | {"params": {"name": "c__echo", "arguments": {"text": "same id"}}}
    client.cancel(call["id"])
    assert b"same id" in client.exchange("POST", again).getresponse().read()


def test_a_session_that_the_store_has_lost_still_reaches_the_holder(pair, user, valkey):
    pid, _, _ = count(pair[0].client(MODERN, user))
    far = pair[1].client(LEGACY, user)
    valkey.command("DEL", *valkey.command("KEYS", "plugbridge:session:*"))
    assert count(far) == (pid, 2, False)


def test_a_proxys_timeout_between_the_bridges_says_that_the_call_may_have_run(pair, user, monkeypatch):
    count(pair[0].client(MODERN, user))
    send = httpx2.AsyncHTTPTransport.handle_async_request

    async def times_out(transport, request):
        response = await send(transport, request)
        await response.aread()
        return httpx2.Response(408) if request.method == "POST" else response

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", times_out)
    assert pair[1].client(MODERN, user).call("c__count").error()["may_have_run"]


def test_a_question_and_its_answer_cross_the_hop(clients):
    _, far = clients
    answer = {"action": "accept", "content": {"word": "plum"}}
    call = far.call("c__ask")
    if far.era == LEGACY:
        far.send({"jsonrpc": "2.0", "id": far.hear("elicitation/create")["id"], "result": answer})
    else:
        asked = call.result()
        answers = dict.fromkeys(asked["inputRequests"], answer)
        again = {"inputResponses": answers, "requestState": asked["requestState"]}
        call = far.request("tools/call", {"name": "c__ask", "arguments": {}, **again})
    assert call.value() == "plum"


def test_a_task_runs_on_the_holder_and_is_cancelled_through_the_other_bridge(pair, user):
    count(pair[0].client(MODERN, user))
    far = pair[1].client(MODERN, user, {"extensions": {"io.modelcontextprotocol/tasks": {}}})
    task = far.call("slow__hang").result()["taskId"]
    pair[0].line_with("slow", "a call hangs")
    far.request("tasks/cancel", {"taskId": task}).result()
    pair[0].line_with("slow", "a call was cancelled")


def test_each_relayed_request_takes_two_of_its_users_connections(pair, user, monkeypatch):
    count(pair[0].client(MODERN, user))
    far = pair[1].client(MODERN, user)
    has_room = Shares.has_room

    def has_room_for_three(shares, user, more):
        return shares.held_by(user) < 3 if more == 1 else has_room(shares, user, more)

    monkeypatch.setattr(Shares, "has_room", has_room_for_three)
    far.call("c__hang").started()
    assert far.call("c__count").response()["status"] == 429


def test_large_messages_cross_unchanged(clients):
    text = "é" * 300_000
    assert clients[1].call("c__echo", text=text, times=3).value() == text * 3


def test_racing_first_calls_on_both_bridges_share_one_instance(pair, user):
    clients = [bridge.client(era, user) for bridge in pair for era in ERAS]
    calls = [client.call("c__count") for _ in range(3) for client in clients]
    pids, counts = zip(*(call.value().split() for call in calls), strict=True)
    assert len(set(pids)) == 1
    assert sorted(map(int, counts)) == list(range(1, 13))


def test_a_tenant_has_one_instance_while_its_users_are_on_different_bridges(pair):
    ada, bob = pair[0].client(MODERN, bearer("ada")), pair[1].client(MODERN, bearer("bob"))
    assert count(ada)[0] != count(bob)[0]
    pid, _, _ = count(ada, "team__count")
    assert count(bob, "team__count") == (pid, 2, False)
    assert [len(bridge.lines_with("name=c__count", "tenant=acme")) for bridge in pair] == [1, 1]


def test_a_shared_plugin_and_its_judge_run_where_the_call_lands(pair, valkey, user):
    count(pair[0].client(MODERN, user))
    pair[1].reload(config(valkey) + '[[guardrails]]\nkind = "plugin"\ntool = "c__judge"\n')
    try:
        assert pair[1].client(MODERN, user).call("shared__echo", text="here").value() == "here"
    finally:
        pair[1].reload(config(valkey))
    pair[1].line_with("name=c__judge outcome=ok")
    assert not pair[0].lines_with("name=shared__echo")


def test_the_lease_is_given_up_with_the_last_instance(pair, user, valkey):
    def free_leases():
        keys = valkey.command("KEYS", "plugbridge:records:lease:value:*")
        return sum(b'"bridge":""' in valkey.command("GET", key) for key in keys)

    before = free_leases()
    count(pair[0].client(MODERN, user), "brief__count")
    eventually(lambda: free_leases() > before)
    assert count(pair[1].client(MODERN, user), "brief__count")[1:] == (1, True)
    pair[1].line_with("name=brief__count outcome=ok")


def test_a_caller_admitted_by_address_is_relayed_and_nobody_else_gains_by_it(pair):
    def client(bridge, source, **headers):
        return HttpClient(bridge.url, MODERN, headers=headers, source=source)

    pid, _, _ = count(client(pair[0], "127.0.0.3"))
    assert count(client(pair[1], "127.0.0.3")) == (pid, 2, False)
    assert count(client(pair[1], "127.0.0.5", **{"X-Forwarded-For": "127.0.0.3"})) == (pid, 3, False)
    stranger = client(pair[1], "127.0.0.4", **{"X-Forwarded-For": "127.0.0.3"})
    assert stranger.call("c__count").response()["status"] == 401


def test_a_relayed_caller_is_authenticated_again(pair, valkey, user):
    count(pair[0].client(MODERN, user))
    name = user["Authorization"].split()[1]
    pair[0].reload(config(valkey).replace(token(name, tenant=f"of-{name}"), ""))
    try:
        assert pair[1].client(MODERN, user).call("c__count").response()["status"] == 401
    finally:
        pair[0].reload(config(valkey))


@pytest.mark.parametrize("forged", ["1", "127.0.0.3 " + "0" * 64, "unknown é"])
def test_a_client_cannot_pass_for_a_bridge(pair, user, forged):
    forger = pair[1].client(MODERN, user | {RELAY_HEADER: forged})
    assert forger.call("c__count").response()["status"] == 421


def test_a_relayed_answer_has_the_headers_of_a_direct_one(pair, user):
    def headers(bridge):
        client = bridge.client(MODERN, user | {"Origin": "https://app.example"})
        response = client.exchange("POST", client.message("tools/call", {"name": "c__count"})).getresponse()
        return sorted((name, "" if name == "date" else value) for name, value in response.getheaders())

    assert headers(pair[0]) == headers(pair[1])


class Redirects(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.add((self.path, self.headers["Authorization"]))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(307)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def do_HEAD(self):
        self.do_POST()

    def log_message(self, *arguments):
        pass


def test_a_relayed_request_is_refused_by_a_bridge_that_blocks_its_user(pair, valkey, user):
    near, far = (bridge.client(MODERN, user) for bridge in pair)
    count(near)
    blocked = json.dumps([user["Authorization"].removeprefix("Bearer ")])
    pair[0].reload(config(valkey).replace("[auth]\n", f"[auth]\nblocked_users = {blocked}\n"))
    try:
        assert far.call("c__count").response()["status"] == 403
    finally:
        pair[0].reload(config(valkey))


@pytest.mark.parametrize("leads_to", ["the other bridge", "nothing", "a redirect"])
def test_a_wrong_peer_url_gives_an_error_and_no_token_or_second_instance(
    pair, valkey, user, leads_to, monkeypatch
):
    for module in ("plugins.leases", "state.roster"):
        monkeypatch.setattr(f"plugbridge.{module}.HEARTBEAT", 0.05)
    near, far = (bridge.client(MODERN, user) for bridge in pair)
    pid, _, _ = count(near)
    with http.server.HTTPServer(("127.0.0.1", 0), Redirects) as stranger:
        stranger.seen = set()
        threading.Thread(target=stranger.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{stranger.server_port}")
        monkeypatch.setattr("plugbridge.mcp_edge.transports.http.relay.WARNING_INTERVAL", 0)
        url = {
            "the other bridge": pair[1].url.removesuffix("/mcp"),
            "nothing": f"http://127.0.0.1:{free_port()}",
            "a redirect": f"http://127.0.0.1:{stranger.server_port}",
        }[leads_to]
        pair[0].reload(config(valkey, f'peer_url = "{url}"'))
        try:
            eventually(lambda: far.call("c__echo", text="").result().get("isError"))
            error = far.call("c__count").error()
        finally:
            pair[0].reload(config(valkey))
            stranger.shutdown()
    assert (error["code"], error["may_have_run"]) == ("unavailable", False)
    assert "http.peer_url" in error["suggestion"]
    pair[1].line_with("ERROR", url, "http.peer_url")
    assert stranger.seen == ({("/mcp", None)} if leads_to == "a redirect" else set())
    eventually(lambda: not far.call("c__echo", text="").result().get("isError"))
    assert count(far) == (pid, 2, False)


@pytest.mark.parametrize("url", ["10.0.0.5:8000", "http://a:b@host", "http://host/mcp", "http://host:0"])
def test_a_peer_url_is_only_an_origin(tmp_path, url):
    (tmp_path / "a.toml").write_text(f'[http]\npeer_url = "{url}"')
    with pytest.raises(ConfigError, match=r"peer_url.*a scheme, a host and a port"):
        load([str(tmp_path / "a.toml")])


@pytest.mark.parametrize("store", ["redis://127.0.0.1:6379", "unix:///run/valkey.sock"])
def test_a_wildcard_becomes_the_address_from_which_the_store_is_reached(tmp_path, store):
    (tmp_path / "a.toml").write_text(f'[state]\nurl = "{store}"')
    with socket.socket() as unbound:
        own_url = OwnUrl(unbound, lambda: load([str(tmp_path / "a.toml")]))
    assert anyio.run(own_url.find) == "http://127.0.0.1:0"


def test_a_failed_look_up_of_the_store_does_not_fix_the_address_for_good(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text('[state]\nurl = "redis://127.0.0.1:6379"')
    with socket.socket() as unbound:
        own_url = OwnUrl(unbound, lambda: load([str(tmp_path / "a.toml")]))
    with monkeypatch.context() as failing:
        failing.setattr(socket.socket, "connect", Mock(side_effect=socket.gaierror))
        assert anyio.run(own_url.find) == "http://127.0.0.1:0"
    monkeypatch.setattr(OwnUrl, "_address_toward", lambda *_: "127.0.0.9")
    assert anyio.run(own_url.find) == "http://127.0.0.9:0"


@pytest.mark.anyio
async def test_a_blocked_event_loop_is_not_taken_for_a_store_that_is_down(valkey, monkeypatch):
    monkeypatch.setattr("plugbridge.core.pauses.TICK", 0.02)
    server = Server(valkey.url)
    asyncio.get_running_loop().call_soon(time.sleep, 0.6)
    async with server.needed("a test", timeout=0.5):
        assert await server.redis.ping()
    await server.close()
