"""The HTTP transport: what it tolerates, and what it bounds."""

import json
import random
import select
import socket
import struct
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil
import pytest

from harness import ERAS, LEGACY, MODERN, WAIT
from harness.bridge import bearer, plugin, token
from harness.programs import eventually
from harness.rpc import HttpClient
from harness.startup import run_at_startup
from plugbridge.mcp_edge.transports.http import round_trip

APP = "https://app.example"
CRLF = "\r\n"
BATCHING = "2025-03-26"
ADA, BOB = bearer("ada-s3cret"), bearer("bob-s3cret")
TEAM = token("ada-s3cret") + token("bob-s3cret")


@pytest.fixture(scope="module")
def bridge(serve_for_module):
    settings = (
        f'[http]\nallowed_origins = ["{APP}"]\npublic_url = "https://mcp.example/mcp"\nbatch_size = 3\n'
    )
    settings += 'in_flight_size = "4MB"\n[limits]\nrequest_size = "1MB"\n'
    return serve_for_module(plugin("good") + settings + TEAM)


@pytest.fixture(scope="module")
def impatient(serve_for_module):
    limits = "".join(f'{name}_timeout = "500ms"\n' for name in ("header", "body", "send"))
    return serve_for_module(plugin("good") + f"[http]\n{limits}")


def connect(bridge):
    url = urlsplit(bridge.url)
    return socket.create_connection((url.hostname, url.port), WAIT)


def call(client, tool, id=None, **arguments):
    message = client.message("tools/call", {"name": f"good__{tool}", "arguments": arguments})
    return message if id is None else message | {"id": id}


def raw(client, message, length=None):
    """The bytes of a POST."""
    body = json.dumps(message).encode()
    headers = {
        "Host": "localhost",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "Content-Length": length or len(body),
        "Mcp-Protocol-Version": client.era,
        "Mcp-Method": message["method"],
        "Mcp-Name": message["params"]["name"],
        **client.headers,
    }
    return (
        f"POST /mcp HTTP/1.1\r\n{''.join(f'{k}: {v}{CRLF}' for k, v in headers.items())}\r\n".encode() + body
    )


def answers(response):
    body = response.read()
    if "event-stream" in response.getheader("Content-Type"):
        events = (json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: "))
        return [event for event in events if "method" not in event]
    parsed = json.loads(body)
    return parsed if isinstance(parsed, list) else [parsed]


def text_of(answer):
    return answer["result"]["content"][0]["text"]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("accept", "form"),
    [
        ("application/json", "application/json"),
        ("text/event-stream", "text/event-stream"),
        ("", "application/json"),
        ("text/event-stream;q=0, application/*", "application/json"),
    ],
)
def test_the_answer_comes_in_the_form_that_was_asked_for(bridge, era, accept, form):
    client = bridge.client(era, ADA)
    response = client.exchange(
        "POST", call(client, "same", text="a"), headers={"Accept": accept}
    ).getresponse()
    assert (response.status, response.getheader("Content-Type")) == (200, form)
    assert list(map(text_of, answers(response))) == ["a"]


def test_an_accept_that_allows_neither_form_is_refused(bridge):
    client = bridge.client(MODERN, ADA)
    assert (
        client.exchange("POST", call(client, "scarce"), headers={"Accept": "text/html"}).getresponse().status
        == 406
    )


def test_a_trailing_slash_is_served_and_so_is_a_request_that_omits_its_session(bridge):
    client = HttpClient(bridge.url + "/", LEGACY, headers=ADA)
    assert client.call("good__same", text="a").value() == "a"
    assert "Mcp-Session-Id" not in client.headers


def test_a_stateless_request_without_its_version_header_is_not_taken_for_an_older_one(bridge):
    client = bridge.client(MODERN, ADA)
    message = raw(client, call(client, "scarce")).replace(b"Mcp-Protocol-Version", b"X-Dropped")
    with connect(bridge) as connection:
        connection.sendall(message)
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_cors_is_for_exactly_the_allowed_origins(bridge):
    def ask(method, origin):
        wants = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        return (
            HttpClient(bridge.url, LEGACY).exchange(method, headers={"Origin": origin, **wants}).getresponse()
        )

    preflight, challenge = ask("OPTIONS", APP), ask("POST", APP)
    assert (preflight.status, preflight.getheader("Access-Control-Allow-Origin")) == (200, APP)
    assert preflight.getheader("Access-Control-Allow-Headers") == "authorization"
    assert (challenge.status, challenge.getheader("Access-Control-Allow-Origin")) == (401, APP)
    assert {"Mcp-Session-Id", "WWW-Authenticate"} <= set(
        challenge.getheader("Access-Control-Expose-Headers").split(", ")
    )
    for other in (APP + ".evil.example", "http://localhost:3000"):
        assert ask("OPTIONS", other).getheader("Access-Control-Allow-Origin") is None


@pytest.mark.parametrize("accept", ["application/json", "application/json, text/event-stream"])
def test_a_batch_is_served_in_the_version_that_has_them_and_within_the_limit(bridge, accept):
    def post(client, count):
        batch = [call(client, "same", text=str(number)) for number in range(count)]
        return client.exchange("POST", json.dumps(batch), headers={"Accept": accept}).getresponse()

    client = bridge.client(BATCHING, ADA)
    assert sorted(map(text_of, answers(post(client, 3)))) == ["0", "1", "2"]
    assert "http.batch_size" in answers(post(client, 4))[0]["error"]["message"]
    assert post(bridge.client(LEGACY, ADA), 1).status == 400


def test_ids_that_only_look_alike_get_their_own_answers_and_a_true_duplicate_is_refused(bridge):
    client = bridge.client(LEGACY, ADA)
    number = client.exchange("POST", call(client, "wait", 8, tag="number"))
    bridge.line_with("number started")
    assert (
        text_of(*answers(client.exchange("POST", call(client, "same", "8", text="string")).getresponse()))
        == "string"
    )
    duplicate = client.exchange("POST", call(client, "same", 8, text="again")).getresponse()
    assert (duplicate.status, answers(duplicate)[0]["id"]) == (400, 8)
    client.cancel(8)
    assert answers(number.getresponse()) == []


def test_a_stream_that_is_not_read_slows_only_its_own_call_and_is_then_closed(impatient):
    client = impatient.client(LEGACY)
    with connect(impatient) as unread:
        unread.sendall(raw(client, call(client, "stream", pieces=["x" * 50_000], repeat=400)))
        assert client.call("good__same", text="beside").value() == "beside"
        impatient.line_with("http.send_timeout")


@pytest.mark.parametrize("together", [True, False])
def test_a_close_cancels_the_call_even_with_a_request_pipelined_behind_it(bridge, together):
    client, tag = bridge.client(MODERN, ADA), f"piped-{together}"
    first, second = raw(client, call(client, "wait", tag=tag)), raw(client, call(client, "scarce"))
    with connect(bridge) as connection:
        connection.sendall(first + second * together)
        bridge.line_with(f"{tag} started")
        connection.sendall(second)
    bridge.line_with(f"{tag} stopped", within=5)


def test_pipelined_requests_are_answered_in_order(bridge):
    client = bridge.client(MODERN, ADA)
    with connect(bridge) as connection:
        connection.sendall(raw(client, call(client, "wait", tag="earlier", seconds=0.3)))
        bridge.line_with("earlier started")
        connection.sendall(raw(client, call(client, "same", text="later")))
        received = b""
        while b"later" not in received:
            received += connection.recv(65536) or pytest.fail("the connection closed")
    assert received.index(b"earlier") < received.index(b"later")


@pytest.mark.parametrize(("sent", "limit"), [(40, "header"), (-5, "body")])
def test_a_request_that_never_finishes_is_refused_in_time(impatient, sent, limit):
    client = impatient.client(MODERN)
    with connect(impatient) as connection:
        connection.sendall(raw(client, call(client, "scarce"))[:sent])
        refusal = connection.recv(1000)
    assert refusal.startswith(b"HTTP/1.1 408")
    assert f"http.{limit}_timeout".encode() in refusal


def test_a_connection_that_says_nothing_is_closed_without_a_word(impatient):
    with connect(impatient) as connection:
        assert connection.recv(1000) == b""


@pytest.mark.parametrize("start", [b"\r\n", b"\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"])
def test_endless_headers_and_trailers_are_cut_off(bridge, start):
    head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += f"Authorization: {ADA['Authorization']}"
    with connect(bridge) as connection, pytest.raises(ConnectionError):
        connection.sendall(head.encode() + start)
        connection.sendall(b"X-Padding: %b\r\n" % (b"x" * 10_000) * 3000)


def test_a_refusal_reaches_a_client_that_is_still_sending_and_asked_to_close(bridge):
    client = bridge.client(MODERN, ADA | {"Connection": "close"})
    assert client.call("good__same", text="x" * 20_000_000).response()["status"] == 413


def test_a_question_is_withdrawn_when_its_call_is_cancelled(bridge):
    client = bridge.client(LEGACY, ADA, {"elicitation": {}})
    asking = client.call("good__erase", what="it")
    question = client.hear("elicitation/create")
    asking.cancel()
    assert client.hear("notifications/cancelled")["params"]["requestId"] == question["id"]


def test_a_call_may_outlast_those_time_limits(impatient):
    assert impatient.client(MODERN).call("good__wait", tag="long", seconds=1.2).value() == "long"


def test_large_bodies_in_flight_are_bounded_and_one_user_cannot_take_all_the_room(bridge):
    ada, bob = bridge.client(MODERN, ADA), bridge.client(MODERN, BOB)
    large = "x" * 500_000
    with ExitStack() as stack:
        uploads = []

        def refusal_beside_an_upload():
            # If the call below overtakes the upload, the upload is what gets refused, so another begins.
            if not uploads or select.select(uploads[-1:], [], [], 0)[0]:
                uploads.append(stack.enter_context(connect(bridge)))
                uploads[-1].sendall(raw(ada, call(ada, "scarce"), length=1_900_000) + b" " * 1_800_000)
            answer = ada.call("good__same", text=large).response()
            return not select.select(uploads[-1:], [], [], 0)[0] and answer.get("error")

        refusal = eventually(refusal_beside_an_upload)
        assert "http.in_flight_size" in refusal["message"]
        assert ada.call("good__same", text="small").value() == "small"
        assert bob.call("good__same", text=large).value() == large
    eventually(lambda: "result" in ada.call("good__same", text=large).response())


@pytest.mark.parametrize(("soft", "hard"), [(256, 4096), (256, 256)])
def test_silent_connections_lock_nobody_out(serve, tmp_path, soft, hard):
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))"
    env = run_at_startup(tmp_path, limit, only_in="serve")
    bridge = serve(plugin("good") + '[http]\nheader_timeout = "1h"', env=env)
    client = bridge.client(MODERN)
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect(bridge))

        def is_healthy():
            with suppress(ConnectionError):
                return bridge.get("/healthz")[0] == 200

        eventually(is_healthy)
        assert client.call("good__same", text="in").value() == "in"
        bridge.line_with("name=good__same")  # The log has now caught up.
        assert bool(bridge.lines_with("running out of file descriptors")) == (hard == 256)


@pytest.mark.parametrize("era", ERAS)
def test_a_quiet_call_is_kept_alive(host, monkeypatch, era):
    monkeypatch.setattr(round_trip, "PING_INTERVAL", 0.02)
    client = host(plugin("good")).client(era)
    response = client.exchange("POST", call(client, "wait", tag="quiet", seconds=1)).getresponse()
    *pings, answer, _ = response.read().split(b"\r\n\r\n")
    assert response.headers["X-Accel-Buffering"] == "no"
    assert set(pings) == {b": ping"}
    assert b'"quiet"' in answer


def test_broken_split_and_abandoned_requests_leave_the_bridge_at_its_baseline(serve):
    bridge = serve(plugin("good"))
    clients, chance = [bridge.client(era) for era in ERAS], random.Random(16)
    process = psutil.Process(bridge.process.pid)

    def held():
        return json.loads(bridge.get("/status")[1])["debug"]["tasks"], process.num_fds()

    assert clients[0].call("good__same", text="up").value() == "up"
    baseline = held()
    for _ in range(400):
        client = chance.choice(clients)
        message = chance.choice(
            [
                call(client, "same", text="x" * chance.choice([1, 70_000])),
                call(client, "wait", tag="fuzzed", seconds=0.05),
                call(client, "stream", pieces=["x" * 1000], repeat=50),
            ]
        )
        if chance.random() < 0.3:
            holder = chance.choice([message, message["params"], message["params"]["_meta"]])
            key = chance.choice([key for key in holder if key != "params"])
            holder[key] = chance.choice([None, True, 1.5, -1, "", [], {}, [[]]])
        data = bytearray(raw(client, message) * chance.choice([1, 1, 1, 2]))
        for _ in range(chance.choice([0, 0, 1, 3])):
            data[chance.randrange(min(len(data), 600))] = chance.randrange(256)
        end = chance.choice([len(data), len(data), chance.randrange(len(data))])
        split = chance.randint(0, end)
        with connect(bridge) as connection, suppress(ConnectionError, TimeoutError):
            connection.sendall(data[:split])
            connection.sendall(data[split:end])
            if chance.random() < 0.3:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.settimeout(0.01)
            assert not connection.recv(100).startswith(b"HTTP/1.1 5")
    eventually(lambda: all(now <= before for now, before in zip(held(), baseline, strict=True)))
    assert [client.call("good__same", text="still").value() for client in clients] == ["still"] * 2
    assert not bridge.lines_with(" ERROR ")


def test_a_client_that_closes_its_sending_half_still_gets_a_quick_answer(bridge):
    with connect(bridge) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read().endswith(b"ok\n")
