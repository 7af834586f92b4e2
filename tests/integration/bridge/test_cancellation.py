"""Deadlines and cancels. The official clients' own cancels are in test_official_clients.py."""

import json
import uuid

import pytest

from harness import ERAS, LEGACY, MODERN
from harness.bridge import plugin


@pytest.mark.parametrize("era", ERAS)
def test_two_clients_with_the_same_request_id_do_not_cancel_each_other(shared, era):
    tags = uuid.uuid4().hex, uuid.uuid4().hex
    same = {"plugbridge/correlationId": "same"}
    first, second = (shared.client(era).call("good__wait", same, tag=tag) for tag in tags)
    assert first.id == second.id
    for tag in tags:
        shared.line_with(f"{tag} started")
    first.cancel()
    shared.line_with(f"{tags[0]} stopped")
    assert second.client.call("good__same", text="later").value() == "later"
    assert not shared.lines_with(f"{tags[1]} stopped")
    second.cancel()
    shared.line_with(f"{tags[1]} stopped")


def test_the_plugin_is_told_why(any_client):
    bridge, tag = any_client.bridge, uuid.uuid4().hex
    call = any_client.call("unruly__hang", {"plugbridge/correlationId": tag}, tag=tag)
    bridge.line_with(f"hanging {tag}")
    call.cancel()
    bridge.line_with(f"cancel CANCEL_REASON_CLIENT {tag}")
    bridge.line_with("outcome=cancelled", tag)
    any_client.call("unruly__hang", {"plugbridge/correlationId": tag, "plugbridge/timeoutMs": 100}).error()
    bridge.line_with(f"cancel CANCEL_REASON_DEADLINE {tag}")


@pytest.mark.parametrize(
    ("accept", "status"), [("application/json, text/event-stream", 200), ("application/json", 202)]
)
@pytest.mark.parametrize("in_batch", [False, True])
def test_a_request_that_its_client_cancels_gets_no_answer(shared, accept, status, in_batch):
    client, tag = shared.client("2025-03-26"), uuid.uuid4().hex
    call = client.message("tools/call", {"name": "good__wait", "arguments": {"tag": tag}})
    posted = client.exchange("POST", json.dumps([call] if in_batch else call), headers={"Accept": accept})
    shared.line_with(f"{tag} started")
    client.cancel(call["id"])
    response = posted.getresponse()
    assert (response.status, response.read()) == (status, b"")


def test_the_rest_of_a_batch_is_answered_after_a_cancel(shared):
    client, tag = shared.client("2025-03-26"), uuid.uuid4().hex
    call = client.message("tools/call", {"name": "good__wait", "arguments": {"tag": tag}})
    ping = client.message("ping")
    posted = client.exchange("POST", json.dumps([call, ping]), headers={"Accept": "application/json"})
    shared.line_with(f"{tag} started")
    client.cancel(call["id"])
    assert [each["id"] for each in json.load(posted.getresponse())] == [ping["id"]]


@pytest.mark.parametrize("era", ERAS)
def test_a_call_that_is_cancelled_from_outside_is_answered(shared, era):
    tag = uuid.uuid4().hex
    call = shared.client(era).call("good__wait", {"plugbridge/correlationId": tag}, tag=tag)
    shared.line_with(f"{tag} started")
    assert shared.post_cancel(tag, {}) == 202
    assert call.error()["code"] == "cancelled"


def test_ending_a_session_cancels_its_calls(shared):
    client, tag = shared.client(LEGACY), uuid.uuid4().hex
    client.call("good__wait", tag=tag)
    shared.line_with(f"{tag} started")
    assert client.exchange("DELETE").getresponse().status == 200
    shared.line_with(f"{tag} stopped")


@pytest.fixture(scope="module")
def timed(serve_for_module):
    settings = 'timeout = "30s"\ntools.whoami.timeout = "10s"'
    config = plugin("good", settings=settings) + plugin("plain", "good", "timeout = 30")
    client = serve_for_module(config, "stdio").client()
    client.tools()
    return client


def remaining(client, tool, milliseconds=None):
    return client.call(tool, {"plugbridge/timeoutMs": milliseconds}).value()["time_remaining"]


def test_the_deadline_is_the_tools_timeout_or_else_the_plugins(timed):
    assert 25 < remaining(timed, "plain__whoami") <= 30.5
    assert 5 < remaining(timed, "good__whoami") <= 10.5


def test_a_client_can_only_shorten_the_deadline(timed):
    assert 5 < remaining(timed, "good__whoami", 10**400) <= 10.5
    assert remaining(timed, "good__whoami", 4000) <= 4.5


def test_a_clients_timeout_must_be_a_number(timed):
    assert timed.call("good__whoami", {"plugbridge/timeoutMs": "soon"}).error()["code"] == "invalid_argument"


def test_the_clients_timeout_covers_the_wait_for_a_starting_plugin(serve):
    client = serve(plugin("unruly", settings='env.MODE = "never-listen"'), "stdio").client(MODERN)
    error = client.call("unruly__inspect", {"plugbridge/timeoutMs": 50}).error()
    assert (error["code"], error["may_have_run"]) == ("deadline_exceeded", False)
