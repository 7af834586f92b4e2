"""An older stdio server's request, while it waits for a person's answer."""

import asyncio
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from harness import MODERN
from harness.bridge import bearer, is_gone, token
from harness.mcp_servers import mcp_plugin
from harness.programs import eventually
from harness.startup import run_at_startup
from plugbridge.config import Limits
from plugbridge.core.call import Caller
from plugbridge.core.outcome import Log
from plugbridge.plugins.connections.mcp.exchange import EMPTY, Exchange
from plugbridge.plugins.connections.mcp.session import Session
from plugbridge.plugins.connections.reader import Reader

pytestmark = pytest.mark.timeout(150)

SMALL = [sys.executable, str(Path(__file__).with_name("small_server.py"))]
HASTY = """
from unittest.mock import patch
patch("plugbridge.plugins.connections.mcp.waiting.EXCLUSIVE_WAIT_SECONDS", 0.2).start()
"""
TOKENS = token("ann-token") + token("bob-token")


@pytest.fixture(scope="module")
def bridge(serve_for_module):
    bridge = serve_for_module(mcp_plugin("pair", SMALL, "questions = true\nreplicas = 2") + TOKENS)
    bridge.line_with("plugin pair is ready", count=2)
    return bridge


@pytest.fixture
def ann(connect):
    return connect(MODERN, "ann", {"elicitation": {}})


def answer(client, tool, asked, n, **arguments):
    (key,) = asked["inputRequests"]
    responses = {key: {"action": "accept", "content": {"n": n}}}
    resumed = {"inputResponses": responses, "requestState": asked["requestState"]}
    return client.request("tools/call", {"name": tool, "arguments": arguments, **resumed})


def test_an_answer_goes_to_the_replica_that_holds_its_request(ann):
    for n in (1, 2):
        asked = ann.call("pair__confirm").result()
        # The other replica takes these meanwhile.
        assert len({ann.call("pair__pid").value()["pid"] for _ in range(3)}) == 1
        assert answer(ann, "pair__confirm", asked, n).value() == {"n": n}


def test_the_integers_in_a_question_and_its_answer_stay_exact(ann):
    big = 2**70 + 1
    asked = ann.call("pair__confirm", maximum=big).result()
    (question,) = asked["inputRequests"].values()
    assert answer(ann, "pair__confirm", asked, big, maximum=big).value() == {"n": big}
    assert question["params"]["requestedSchema"]["properties"]["n"]["maximum"] == big


def test_a_call_behind_a_waiting_request_is_overloaded(connect, ann):
    waiting = [ann.call("pair__confirm").result() for _ in range(2)]
    bob = connect(user="bob")
    error = bob.call("pair__pid", {"plugbridge/timeoutMs": 500}).error()
    assert (error["code"], error["retryable"]) == ("overloaded", True)
    assert [answer(ann, "pair__confirm", asked, 1).value() for asked in waiting] == [{"n": 1}] * 2
    assert bob.call("pair__pid").value()["pid"]


def test_an_unanswered_request_is_cancelled_and_the_next_caller_gets_a_new_server(serve, tmp_path):
    env = run_at_startup(tmp_path, HASTY, only_in="serve")
    bridge = serve(mcp_plugin("hasty", SMALL, "questions = true") + TOKENS, env=env)
    ann = bridge.client(MODERN, bearer("ann-token"), {"elicitation": {}})
    pid = ann.call("hasty__pid").value()["pid"]
    (server,) = [each for each in bridge.descendants() if each.pid == pid]
    asked = ann.call("hasty__confirm").result()
    bridge.line_with("[hasty]", "the request was cancelled")
    assert answer(ann, "hasty__confirm", asked, 1).error()["code"] == "unavailable"
    assert ann.call("hasty__pid").value()["pid"] == pid
    assert bridge.client(MODERN, bearer("bob-token")).call("hasty__pid").value()["pid"] != pid
    assert eventually(lambda: is_gone(server))


def test_at_most_a_megabyte_of_log_lines_waits_for_a_caller():
    async def lines_kept(exchange):
        for _ in range(100):
            exchange.offer(Log("small", "info", "x" * 30_000))
        exchange.end(EMPTY)
        count = 0
        while isinstance(await exchange.next(), Log):
            count += 1
        return count

    async def twice():
        exchange = Exchange(1, None)
        return [await lines_kept(exchange), await lines_kept(exchange)]

    assert asyncio.run(twice()) == [2**20 // 30_000] * 2


@pytest.mark.anyio
async def test_a_question_may_have_null_for_its_params():
    session = Session(Reader("small", Limits()), Mock(), Mock())
    session.takes_questions = True
    exchange = session.start("tools/call", {}, Caller(correlation_id="c", capabilities={"roots": {}}))
    await session.receive(b'{"jsonrpc": "2.0", "id": 7, "method": "roots/list", "params": null}', exchange)
    assert exchange.unanswered == {7}
