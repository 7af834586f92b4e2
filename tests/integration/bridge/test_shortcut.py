"""A tools/call gets the same answer by the shortcut as through the SDK's kernel."""

import os
import random

import pytest

from harness import ERAS
from harness.bridge import plugin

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


@pytest.fixture(scope="module")
def both(serve_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    (folder / "sitecustomize.py").write_text(
        "from plugbridge.mcp_edge.protocol import shortcut\nshortcut.applies = lambda *_: False"
    )
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return serve_for_module(plugin("good")), serve_for_module(plugin("good"), env={"PYTHONPATH": path})


@pytest.mark.parametrize("era", ERAS)
def test_both_ways_give_the_same_answer(both, era):
    clients, chance, kinds = [bridge.client(era) for bridge in both], random.Random(16), set()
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
