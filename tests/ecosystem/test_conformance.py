"""The official conformance suite and the MCP Inspector, against a bridge that knows nothing of either."""

import json
import subprocess
from collections import Counter

import pytest

from harness import LEGACY, MODERN, PLUGINS
from harness.bridge import COMMAND, plugin
from harness.programs import environment, needs_node_22, node_project

NODE = "tests/ecosystem/node"
pytestmark = pytest.mark.timeout(600)


def run(program, *arguments, **options):
    command = [needs_node_22(), node_project(NODE) / "node_modules/.bin" / program, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL, **options
    )


@pytest.mark.parametrize(("era", "count"), [(MODERN, 37), (LEGACY, 30)])
def test_every_scored_scenario_passes_without_a_warning(serve, tmp_path, era, count):
    bridge = serve(plugin("conformance", settings="prefix = false\nabsolute_uris = true"))
    done = run(
        "conformance", "server", "--url", bridge.url, "--requirements", era, "-o", tmp_path, env=environment()
    )
    requirements = (
        node_project(NODE) / f"node_modules/@modelcontextprotocol/conformance/requirements/{era}.yaml"
    )
    scored = requirements.read_text().split("\nserver:")[1].split("\nclient:")[0].split()[1::2]
    assert len(scored) == count
    for scenario in scored:
        (report,) = tmp_path.glob(f"server-{scenario}-2*/checks.json")
        checks = json.loads(report.read_text())
        assert [each for each in checks if each["status"] in ("FAILURE", "WARNING")] == [], scenario
        assert Counter(each["status"] for each in checks)["SUCCESS"], scenario
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_inspector_lists_calls_reads_and_gets(serve, tmp_path, transport):
    target = (
        [serve(plugin("good")).url]
        if transport == "http"
        else [f"{COMMAND[0].rpartition('/')[0]}/plugbridge", "serve", PLUGINS / "good.py"]
    )

    def inspect(method, *arguments):
        env = environment({"HOME": str(tmp_path)})
        done = run("mcp-inspector", "--cli", *target, "--method", method, *arguments, env=env, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert "good__add" in [tool["name"] for tool in inspect("tools/list")["tools"]]
    added = inspect("tools/call", "--tool-name", "good__add", "--tool-arg", "numbers=[2,3]")
    assert added["structuredContent"] == {"result": 5}
    assert (
        inspect("resources/read", "--uri", "plugbridge://plugins/good/notes/a")["contents"][0]["text"]
        == "note a"
    )
    assert (
        len(inspect("prompts/get", "--prompt-name", "good__review", "--prompt-args", "text=a")["messages"])
        == 3
    )
