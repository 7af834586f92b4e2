"""The two compatibility promises, tested against the released commit's own code.

A plugin on the released kit serves under today's bridge, and spending that the released bridge wrote
opens whole.
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import ERAS, LEGACY, MODERN, WAIT
from harness.bridge import Bridge, bearer, plugbridge, token
from harness.programs import environment
from harness.valkey import Valkey

# The released tests' own plugin, with one more tool that says which code it runs on.
PLUGIN = """
import sys

sys.path.insert(0, {folder!r})
from good import plugin

@plugin.tool
def origins():
    return {{name: each.__file__ for name, each in sys.modules.items() if name.startswith("plugbridge")}}

plugin.run()
"""


@pytest.fixture(scope="module")
def old_plugin(released, tmp_path_factory):
    """The configuration of a plugin on the released kit and stubs."""
    script = tmp_path_factory.mktemp("plugin") / "old.py"
    script.write_text(PLUGIN.format(folder=str(released.root / "tests/plugins")))
    return f'[plugins.old]\npython = "{script}"\nenv.PYTHONPATH = "{released.kit_path}"\n'


@pytest.fixture(scope="module")
def bridge(serve_for_module, old_plugin):
    return serve_for_module(old_plugin)


@pytest.fixture(params=ERAS)
def client(request, bridge):
    return bridge.client(request.param, capabilities={"elicitation": {}})


def test_the_plugin_runs_on_the_released_kit_and_stubs(bridge, released):
    origins = bridge.client().call("old__origins").value()
    assert {"plugbridge_kit", "plugbridge_proto.v1.plugin_pb2"} <= origins.keys()
    assert [file for file in origins.values() if not Path(file).is_relative_to(released.root)] == []


def test_a_released_plugins_tool_is_listed_and_called(client):
    assert client.tools()["old__echo"]["description"] == "Give the value back."
    value = [2**53 + 1, "чай", None]
    assert client.call("old__echo", value=value).value() == {"value": value}


def test_a_released_plugin_streams(client):
    call = client.call("old__stream", pieces=["a", "b"])
    assert call.value() == "".join(each["message"] for each in call.progress()) == "ab"


def test_a_released_plugins_error_keeps_its_fields(client):
    expected = {
        "code": "no_learner",
        "error": "No learner with that id.",
        "retryable": True,
        "retry_after_ms": 2000,
        "suggestion": "Search.",
        "details": [1],
    }
    error = client.call("old__refuse").error()
    assert {key: error.get(key) for key in expected} == expected


ANSWERS = {"Erase it?": {}, "Who are you?": {"name": "Ada", "age": 36}}


def test_a_released_plugin_asks_a_client_of_the_handshake_era(bridge):
    client = bridge.client(LEGACY, capabilities={"elicitation": {}})
    call = client.call("old__erase", what="it")
    for count, (question, content) in enumerate(ANSWERS.items(), 1):
        asked = client.hear("elicitation/create", count)
        assert asked["params"]["message"] == question
        client.send({"jsonrpc": "2.0", "id": asked["id"], "result": {"action": "accept", "content": content}})
    assert call.value() == "Ada (36) erased it"


def test_a_released_plugin_asks_a_client_of_the_stateless_era(bridge):
    client = bridge.client(MODERN, capabilities={"elicitation": {}})
    params = {"name": "old__erase", "arguments": {"what": "it"}}
    for question, content in ANSWERS.items():
        result = client.request("tools/call", params).result()
        ((key, asked),) = result["inputRequests"].items()
        assert asked["params"]["message"] == question
        params["inputResponses"] = {key: {"action": "accept", "content": content}}
        params["requestState"] = result["requestState"]
    assert client.request("tools/call", params).value() == "Ada (36) erased it"


def test_a_released_plugins_resource_is_read(client):
    assert client.read("plugbridge://plugins/old/notes/tea").result()["contents"][0]["text"] == "note tea"


def test_a_released_plugins_prompt_is_filled_in(client):
    result = client.request("prompts/get", {"name": "old__review", "arguments": {"text": "it"}}).result()
    assert result["messages"][0] == {
        "role": "user",
        "content": {"type": "text", "text": "Review it 2 times."},
    }


def test_a_cancel_stops_a_released_plugins_tool(bridge, client):
    call = client.call("old__wait", tag=client.era)
    bridge.line_with(f"{client.era} started")
    call.cancel()
    bridge.line_with(f"{client.era} stopped")


def test_the_released_bridge_is_what_its_environment_imports(released):
    code = "import importlib.util; print(importlib.util.find_spec('plugbridge').origin)"
    origin = subprocess.check_output(
        [sys.executable, "-c", code], env=environment(released.bridge_env), text=True, timeout=WAIT
    )
    assert Path(origin.strip()).is_relative_to(released.root)


TEAM = (
    token("ada-s3cret", tenant="acme")
    + token("bob-s3cret", tenant="acme")
    + token("eve-s3cret", user="Ева: 1", tenant="other")
)
# Months, so that a run is unlikely to straddle two periods. A user can afford two calls, and a tenant three.
BUDGET = """tools.same.cost = 0.07
[budget]
per_tenant = { cost = 0.21, period = "month" }
per_user = { cost = 0.14, period = "month" }
"""


def team(bridge):
    return [bridge.client(MODERN, bearer(f"{who}-s3cret")) for who in ("ada", "bob", "eve")]


def usage(config):
    done = plugbridge("usage", config, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["spending"]


@pytest.mark.parametrize("store", ["sqlite", "valkey"])
def test_spending_that_the_released_bridge_wrote_opens_whole(released, old_plugin, tmp_path, store):
    with ExitStack() as stack:
        # With no [state], this also shows that the SQLite file is still looked for in the same place.
        config = old_plugin + BUDGET + TEAM
        if store == "valkey":
            config += stack.enter_context(Valkey(tmp_path)).config

        with Bridge(tmp_path, config, env=released.bridge_env) as old:
            ada, _, eve = team(old)
            for _ in range(2):
                ada.call("old__same", text="a").value()
            eve.call("old__spend", cost=0.000123, tokens=45).value()

        rows = usage(old.config)
        assert [(row["tenant"], row["user"], row["tokens"], row["cost_micros"]) for row in rows] == [
            ("acme", None, 0, 140_000),
            ("acme", "ada", 0, 140_000),
            ("other", None, 45, 123),
            ("other", "Ева: 1", 45, 123),
        ]

        ada, bob, _ = team(stack.enter_context(Bridge(tmp_path, config)))
        assert ada.call("old__same", text="a").error()["code"] == "budget_exceeded", "the user's budget"
        assert bob.call("old__same", text="a").value() == "a"
        assert bob.call("old__same", text="a").error()["code"] == "budget_exceeded", "the tenant's budget"
