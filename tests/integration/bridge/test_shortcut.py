"""A tools/call gets the same answer by the shortcut as when the SDK's schemas check it and its result."""

import random

import pytest

from harness import ERAS
from harness.bridge import plugin
from harness.startup import run_at_startup

CALLS = [
    ("good__same", {"text": "a"}),
    ("good__same", {"text": 5}),
    ("good__echo", {"value": {"a": None, "b": [2**70, 1.0]}}),
    ("good__echo", {"value": [[1]] * 20_000}),
    ("good__add", {"numbers": [1, 2]}),
    ("good__media", {}),
    ("good__refuse", {}),
    ("good__steps", {}),
    ("good__chatter", {}),
    ("good__stream", {"pieces": []}),
    ("good__erase", {"what": "it"}),
    ("absent", {}),
]
ODD = [None, True, 1.5, -1, "", "debug", [], {}, {"elicitation": 3}]
META_KEYS = ["progressToken", "progress_token", "plugbridge/timeoutMs", "other"]
META_KEYS += [f"io.modelcontextprotocol/{name}" for name in ("logLevel", "clientInfo", "clientCapabilities")]

# Each request that is validated in full adds a byte to the file.
COUNT_VALIDATIONS = """
from plugbridge.mcp_edge.protocol import calls

def counted(*arguments, validate=calls._validate):
    with open({file!r}, "a") as file:
        file.write(".")
    return validate(*arguments)

calls._validate = counted
"""
NO_SHORTCUT = "calls._is_plain_call = calls._is_plain_result = lambda _: False"


@pytest.fixture(scope="module")
def both(serve_for_module, tmp_path_factory):
    """A bridge with the shortcut and one without, each with the file that counts its validations."""
    bridges = []
    for code in ("", NO_SHORTCUT):
        file = tmp_path_factory.mktemp("validations") / "calls"
        file.touch()
        env = run_at_startup(file.parent, COUNT_VALIDATIONS.format(file=str(file)) + code, only_in="serve")
        bridges.append((serve_for_module(plugin("good"), env=env), file))
    return bridges


@pytest.mark.parametrize("era", ERAS)
def test_an_ordinary_call_takes_the_shortcut(both, era):
    validated = []
    for bridge, file in both:
        before = file.stat().st_size
        bridge.client(era).call("good__same", text="a").value()
        validated.append(file.stat().st_size - before)
    assert validated == [0, 1]


@pytest.mark.parametrize("era", ERAS)
def test_both_ways_give_the_same_answer(both, era):
    clients, chance, kinds = [bridge.client(era) for bridge, _ in both], random.Random(16), set()
    for _ in range(120):
        name, arguments = chance.choice(CALLS)
        params, meta = {"name": name, "arguments": arguments}, {}
        if chance.random() < 0.3:
            params[chance.choice(["arguments", "task", "requestState", "other"])] = chance.choice(ODD)
        if chance.random() < 0.5:
            meta[chance.choice(META_KEYS)] = chance.choice([each for each in ODD if each != 1.5])
        answers = []
        for client in clients:
            message = client.message("tools/call", params, {"plugbridge/correlationId": "same"})
            message["params"]["_meta"] |= meta
            client.send(message)
            answer = client.received.wait(lambda m, id=message["id"]: m.get("id") == id and "method" not in m)
            answers.append((answer, client.heard("notifications/message")))
        assert answers[0] == answers[1], (name, meta)
        kinds.add(answer.get("result", {}).get("isError"))
    assert kinds == {True, False, None}, "successes, failures and protocol errors"
