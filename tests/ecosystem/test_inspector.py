"""The MCP Inspector, against a bridge that knows nothing of it."""

import json

import pytest

from harness import PLUGINS
from harness.bridge import COMMAND, plugin
from harness.conformance import run
from harness.programs import environment

pytestmark = pytest.mark.timeout(600)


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
