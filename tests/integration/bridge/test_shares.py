"""Whatever one user holds on the client's side, there is room left for others, and for their own cancels."""

import json
import select
import socket
from contextlib import ExitStack, closing

import pytest

from harness import ERAS, LEGACY, MODERN, WAIT
from harness.bridge import bearer, plugin, token
from harness.programs import eventually
from harness.startup import run_at_startup

GET, CANCEL = "plugbridge__get_task", "plugbridge__cancel_task"
EXTENSION = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
ADA, BOB, EVE = bearer("ada"), bearer("bob"), bearer("eve")
USERS = token("ada") + token("bob") + token("eve", tenant="other")
BRIEFLY = {"plugbridge/timeoutMs": 300}
# More than the kernel's buffers take, and than a user's share.
LARGE = 7_000_000
CONFIG = plugin("good", settings="max_concurrency = 4") + plugin("jobs")
CONFIG += '[tasks]\nwait = "50ms"\n[http]\nin_flight_size = "12MB"\n'
SMALL_CAPS = """
import resource
from unittest.mock import patch
from plugbridge.core import unread
from plugbridge.mcp_edge.protocol import questions, session, subscriptions
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
patch.object(unread, "ROOM_WAIT", 3.0).start()
patch.object(subscriptions, "MAX_STREAMS", 8).start()
patch.object(session, "MAX_WATCHED_BYTES_IN_ALL", 40_000).start()
patch.object(questions, "MAX_WAITING_BYTES", 150_000).start()
"""


@pytest.fixture(scope="module")
def small_caps(tmp_path_factory):
    return run_at_startup(tmp_path_factory.mktemp("caps"), SMALL_CAPS, only_in="serve")


@pytest.fixture(scope="module")
def bridge(serve_for_module, small_caps):
    return serve_for_module(CONFIG + USERS, env=small_caps)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def call(client, tool, **arguments):
    return client.message("tools/call", {"name": tool, "arguments": arguments}, {"progressToken": None})


def post(stack, client, message, **headers):
    """Sends it, and reads nothing."""
    return stack.enter_context(closing(client.exchange("POST", message, headers=headers)))


def answer(connection):
    body = connection.getresponse().read()
    if body.startswith(b"{"):
        return json.loads(body)
    return json.loads(body.rpartition(b"data: ")[2])


def is_held_back(client):
    result = client.call("good__same", BRIEFLY, text="hello").result()
    return "http.in_flight_size" in str(result) and result["_meta"]["plugbridge/error"]


@pytest.mark.parametrize("era", ERAS)
def test_an_unread_answer_holds_back_only_its_own_user_who_can_still_cancel(bridge, stack, era):
    ada, bob = bridge.client(era, ADA), bridge.client(era, BOB)
    task = ada.call("jobs__build", tag=f"task-{era}").value()["task_id"]
    running = ada.call("good__wait", tag=f"call-{era}")
    bridge.line_with(f"call-{era} started")
    unread = post(stack, ada, call(ada, "good__text", size=LARGE))

    error = eventually(lambda: is_held_back(ada))
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("overloaded", True, False)
    assert len(bob.call("good__text", size=LARGE).value()) == LARGE
    assert ada.call(CANCEL, task_id=task).value()["status"] == "cancelled"
    running.cancel()
    bridge.line_with(f"call-{era} stopped")

    waiting = ada.call("good__same", text="next")
    assert len(answer(unread)["result"]["content"][0]["text"]) == LARGE
    assert waiting.value() == "next"


@pytest.mark.parametrize("form", ["event", "batch", "json batch"])
def test_other_forms_of_answer_count_until_their_connection_closes(bridge, form):
    ada = bridge.client("2025-03-26", ADA)
    message, headers = call(ada, "good__text", size=LARGE), {}
    slow = call(ada, "good__wait", tag="batched")
    if form == "event":
        message = ada.message(
            "tools/call", {"name": "good__stream", "arguments": {"pieces": [["x" * LARGE]]}}
        )
    elif form == "batch":
        message = json.dumps([message])
    else:
        message = json.dumps([message, slow])
        headers = {"Accept": "application/json"}
    with ExitStack() as stack:
        post(stack, ada, message, **headers)
        eventually(lambda: is_held_back(ada))
        if form == "event":
            assert "http.in_flight_size" in ada.request("tools/list").response()["error"]["message"]
    ada.cancel(slow["id"])
    eventually(lambda: not is_held_back(ada))


@pytest.mark.parametrize("form", ["get_task", "tasks/get", "notification"])
def test_a_burst_of_reads_of_one_large_result_loads_it_only_as_often_as_there_is_room(bridge, form):
    ada = bridge.client(MODERN, ADA, EXTENSION)
    task = ada.call("jobs__build", tag=form, pad=1_500_000).result()["taskId"]
    ada.call("jobs__finish", tag=form).value()
    eventually(lambda: ada.request("tasks/get", {"taskId": task}).result()["status"] == "completed")
    message = {
        "get_task": call(ada, GET, task_id=task),
        "tasks/get": ada.message("tasks/get", {"taskId": task}),
        "notification": ada.message("subscriptions/listen", {"notifications": {"taskIds": [task]}}),
    }[form]

    def has_result(connection):
        return connection.sock.recv(16 * 1024, socket.MSG_PEEK).count("é".encode()) > 100

    with ExitStack() as stack:
        burst = [post(stack, ada, message) for _ in range(4)]
        eventually(lambda: is_held_back(ada))
        answered = select.select([each.sock for each in burst], [], [], 0)[0]
        assert sum(has_result(each) for each in burst if each.sock in answered) == 1
    eventually(lambda: not is_held_back(ada))


def test_queued_calls_do_not_run_once_their_users_share_is_full(bridge):
    ada = bridge.client(MODERN, ADA)
    others = [bridge.client(MODERN, each) for each in (BOB, BOB, EVE, EVE)]
    blocking = []
    for number, client in enumerate(others):
        blocking.append(client.call("good__wait", tag=f"blocking-{number}"))
    with ExitStack() as stack:
        bridge.line_with("blocking-", "started", count=3)
        burst = [post(stack, ada, call(ada, "good__text", size=LARGE)) for _ in range(20)]
        for each in blocking:
            each.cancel()
        results = [each.getresponse() for each in burst]
        assert 1 <= sum(int(each.headers["Content-Length"]) > LARGE for each in results) <= 10
        for each in results:
            each.close()
    eventually(lambda: not is_held_back(ada))


def test_queued_calls_all_succeed_if_their_user_reads(bridge, stack):
    ada = bridge.client(MODERN, ADA)
    blocking = [ada.call("good__wait", tag=f"ahead-{number}") for number in range(3)]
    bridge.line_with("ahead-", "started", count=3)
    unread = post(stack, ada, call(ada, "good__text", size=LARGE))

    def until(**wanted):
        eventually(
            lambda: wanted.items() <= json.loads(bridge.get("/status", **ADA)[1])["plugins"][0].items()
        )

    until(queued=1)
    behind = ada.call("good__same", text="behind")
    until(queued=2)
    blocking[0].cancel()
    assert select.select([unread.sock], [], [], WAIT)[0]
    until(queued=0)
    assert len(answer(unread)["result"]["content"][0]["text"]) == LARGE
    assert behind.value() == "behind"
    for each in blocking[1:]:
        each.cancel()


def test_on_stdio_calls_wait_for_the_client_to_read(serve):
    bridge = serve(CONFIG, transport="stdio")
    client = bridge.client(MODERN)
    client.reading.clear()
    client.call("good__same", text="the last that is read").value()
    large = [client.call("good__text", size=LARGE) for _ in range(2)]

    def is_refused():
        client.call("good__same", BRIEFLY, text="hello")
        return bridge.lines_with("overloaded")

    eventually(is_refused)
    client.reading.set()
    assert [len(each.value()) for each in large] == [LARGE, LARGE]
    assert client.call("good__same", text="again").value() == "again"


def listens(stack, client, **wanted):
    message = client.message("subscriptions/listen", {"notifications": {"toolsListChanged": True} | wanted})
    response = stack.enter_context(post(stack, client, message).getresponse())
    return b"acknowledged" in next(line for line in response if b"{" in line)


def test_a_user_gets_half_of_the_listen_streams_and_a_tenant_three_quarters(bridge):
    ada, bob, eve = (bridge.client(MODERN, each) for each in (ADA, BOB, EVE))
    with ExitStack() as stack:
        opened = [sum(listens(stack, client) for _ in range(8)) for client in (ada, bob, eve)]
        assert opened == [4, 2, 2]
    with ExitStack() as stack:
        eventually(lambda: listens(stack, ada))


def test_a_users_sessions_and_streams_have_one_share_of_subscriptions(bridge, stack):
    uri = "good://notes/" + "x" * 1500

    def subscribes(client):
        return "result" in client.request("resources/subscribe", {"uri": uri}).response()

    sessions = [bridge.client(LEGACY, ADA) for _ in range(7)]
    assert [subscribes(each) for each in sessions] == [True] * 6 + [False]
    assert not listens(stack, bridge.client(MODERN, ADA), resourceSubscriptions=[uri])
    assert not listens(stack, bridge.client(MODERN, ADA, EXTENSION), taskIds=["task_1"])
    assert subscribes(bridge.client(LEGACY, EVE))
    for each in sessions[:-1]:
        assert each.exchange("DELETE").getresponse().status == 200
    assert subscribes(sessions[-1])


def test_a_user_has_a_share_of_the_waiting_questions(bridge):
    ada, eve = (bridge.client(LEGACY, each, {"elicitation": {}}) for each in (ADA, EVE))
    asking = [ada.call("good__erase", what="it") for _ in range(2)]
    ada.hear("elicitation/create", 2)
    assert ada.call("good__erase", what="it").error()["code"] == "overloaded"
    asking.append(eve.call("good__erase", what="it"))
    eve.hear("elicitation/create")
    for each in asking:
        each.cancel()
    ada.hear("notifications/cancelled", 2)


def test_a_user_who_holds_their_share_of_the_connections_can_still_cancel(bridge, stack):
    ada, eve, other_session = (bridge.client(LEGACY, each) for each in (ADA, EVE, ADA))
    task = ada.call("jobs__build", tag="crowded").value()["task_id"]
    running = ada.call("good__wait", tag="crowding")
    bridge.line_with("crowding started")
    sent = [post(stack, ada, call(ada, GET, task_id=task, wait_seconds=WAIT)) for _ in range(60)]
    responses = [stack.enter_context(each.getresponse()) for each in sent]
    refused = [each for each in responses if each.status != 200]
    assert len(refused) >= 60 - 48  # Half of three quarters of 128 descriptors.
    assert {(each.status, each.headers["Retry-After"]) for each in refused} == {(429, "1")}
    assert json.loads(refused[0].read())["id"] is not None
    assert other_session.exchange("GET").getresponse().status == 429
    assert eve.call("good__same", text="in").value() == "in"
    running.cancel()
    bridge.line_with("crowding stopped")
    assert ada.call(CANCEL, task_id=task).value()["status"] == "cancelled"
    eventually(lambda: "result" in ada.call("good__same", text="in").response())
