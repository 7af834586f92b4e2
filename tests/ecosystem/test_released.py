"""What users wrote for a release keeps working: plugins, projects and configurations."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from harness import ERAS, LEGACY, MODERN, ROOT, WAIT
from harness.bridge import plugbridge, shell
from harness.documented_configs import configs_in, load_documented
from harness.in_process import command
from harness.programs import environment
from harness.provider import KEY, WORDS, Provider
from harness.released import DROPPED_PACKAGES, FIRST, LATEST, release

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


@pytest.fixture(scope="module", params=[FIRST, LATEST])
def released(request, tmp_path_factory):
    return release(tmp_path_factory, request.param)


@pytest.fixture
def latest(tmp_path_factory):
    return release(tmp_path_factory)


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


def test_todays_commands_reach_a_released_bridge(serve, released, old_plugin):
    url = serve(old_plugin, env=released.bridge_env).url
    done = plugbridge("call", "old__erase", '{"what": "it"}', "--url", url, input="y\nAda\n36\n")
    assert done.stdout == "Ada (36) erased it\n", done.stderr
    assert "old__erase" in command("list", "--url", url).stdout
    assert command("status", url).stdout.split("\n")[1].split()[:3] == ["old", "ready", "1/1"]


def test_the_released_bridge_is_what_its_environment_imports(released):
    code = "import importlib.util; print(importlib.util.find_spec('plugbridge').origin)"
    origin = subprocess.check_output(
        [sys.executable, "-c", code], env=environment(released.bridge_env), text=True, timeout=WAIT
    )
    assert Path(origin.strip()).is_relative_to(released.root)


def dependencies(root):
    declared = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    return {re.match(r"[\w-]+", each)[0] for each in declared}


def test_the_released_bridge_runs_without_the_packages_that_were_dropped_since(latest):
    """If this fails, add the package to DROPPED_PACKAGES or, if the release needs it, to the test group."""
    for_tests = " ".join(
        map(str, tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["test"])
    )
    dropped = {name for name in dependencies(latest.root) - dependencies(ROOT) if name not in for_tests}
    assert dropped == DROPPED_PACKAGES


def test_every_configuration_in_the_released_manual_loads(latest, tmp_path, subtests):
    configs = configs_in(latest.root)
    assert len(configs) > 30
    for name, text in configs.items():
        with subtests.test(name):
            load_documented(text, tmp_path / name)


def test_the_released_examples_run(latest, serve):
    """On today's kit, as after an upgrade. data_explorer.py installs packages, so tests/ecosystem has it."""
    sources = [str(latest.root / "examples" / name) for name in ("plugbridge.toml", "assistant.toml")]
    with Provider() as provider:
        client = serve("", flags=sources, env={"LLM_BASE_URL": provider.url, "LLM_API_KEY": KEY}).client()
        assert client.call("assistant__greet", name="Ada").value() == "".join(WORDS)
    assert client.call("bare__word_count", text="two words").value() == {"words": 2, "characters": 9}
    assert client.call("sqlite__query", sql=f"select {2**53 + 1}").value()["rows"] == [[2**53 + 1]]


def test_a_project_from_the_released_python_template_works(latest, tmp_path):
    done = plugbridge("new", "mine", "--lang", "python", cwd=tmp_path, env=latest.bridge_env)
    assert done.returncode == 0, done.stderr
    steps = re.findall("^    (.+)", done.stdout, re.MULTILINE)
    printed = shell(" && ".join([*steps, "python -m unittest"]), tmp_path)
    assert " passed, 0 failed, 0 warnings, 0 skipped" in printed
    assert '{"sum":5}' in printed
